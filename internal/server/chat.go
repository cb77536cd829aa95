package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/chat/reply"
	"github.com/minigpt-go/minigpt/tokenizer"
)

var chatFormat = format{idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk", choice: chatChoice, opensEmpty: true}

var unsupportedInChat = []unsupported{
	{"function_call", []string{`"none"`, `"auto"`}},
	{"modalities", []string{`["text"]`}},
	{"reasoning_effort", []string{`"none"`}},
	{"verbosity", []string{`"medium"`}},
	{"store", []string{`false`}},
	{"audio", nil},
	{"moderation", nil},
	{"web_search_options", nil},
}

// chatTemplate is the model's template, or the reason why chat is refused.
type chatTemplate struct {
	*chat.Template
	err          error
	hasDeveloper bool
}

func openChatTemplate(tok *tokenizer.Tokenizer) (t chatTemplate) {
	if t.Template, t.err = chat.Open((*bpe.Tokenizer)(tok)); errors.Is(t.err, chat.ErrNoTemplate) {
		t.err = fmt.Errorf("%w; use /v1/completions, or serve an instruct model", t.err)
	}
	source, _ := tokenizerfiles.ChatTemplate((*bpe.Tokenizer)(tok).Companions())
	t.hasDeveloper = strings.Contains(source, `'developer'`) || strings.Contains(source, `"developer"`)
	return t
}

func (s *server) chat(x *exchange) error { return s.generate(x, "messages", s.readChat) }

func (s *server) readChat(f *fields) *job {
	j := s.newJob(f)
	j.format = chatFormat
	o := &j.options
	f.refuse(unsupportedInChat)
	o.IsReply = func(int) bool { return true }
	if !j.hasMaxTokens {
		o.MaxTokens = math.MaxInt32
	}
	o.LogProbs = f.flag("logprobs")
	if f.integer("top_logprobs", &o.TopLogProbs, 0, maxTopLogProbs); o.TopLogProbs > 0 && !o.LogProbs {
		f.fail("top_logprobs", "needs logprobs; set that to true")
	}
	offer := readOffer(f)
	opening := s.readConversation(f, offer)
	j.prompts = [][]int32{opening.IDs}
	// Forced to call, a model that never learnt to tends to repeat its call rather than stop.
	oneCall := offer.oneCall || offer.callRequired && !offer.manyCalls && !opening.OwnCallForm
	j.layout = &reply.Layout{Thinking: opening.Thinking, Form: opening.CallForm, OneCall: oneCall}
	s.holdReply(f, j, offer)
	return j
}

// holdReply gives the job its tools, and a grammar if the request promises anything of the reply.
func (s *server) holdReply(f *fields, j *job, offer offer) {
	c := s.newCompilation(f, j)
	content := c.readResponseFormat()
	held := content != nil || offer.callRequired || slices.ContainsFunc(offer.callable, func(t tool) bool { return t.strict })
	for _, t := range offer.callable {
		callable := reply.Tool{Name: t.name}
		if held {
			callable.Arguments = c.readParameters(t, offer.callRequired)
		}
		j.layout.Tools = append(j.layout.Tools, callable)
	}
	if held && *f.err == nil {
		j.hold(f, j.layout.Grammar(content, offer.callRequired))
	}
}

type chatLogProb struct {
	Token   string        `json:"token"`
	LogProb float64       `json:"logprob"`
	Bytes   []int         `json:"bytes"`
	Top     []chatLogProb `json:"top_logprobs,omitzero"`
}

func newChatLogProb(bytes string, logProb float64) chatLogProb {
	entry := chatLogProb{Token: tokenName(bytes, ""), LogProb: logProb, Bytes: make([]int, len(bytes))}
	for i := range len(bytes) {
		entry.Bytes[i] = int(bytes[i])
	}
	return entry
}

func chatChoice(p progress, streamed bool) any {
	choice := object{"index": p.index, "logprobs": nil, "finish_reason": p.finish}
	message := object{}
	if p.first {
		message["role"] = chat.Assistant
	}
	switch noCalls := p.finish != nil && p.earlierCalls+len(p.calls) == 0; {
	case p.text != "", p.first && !p.mayCall, p.mayCall && noCalls:
		message["content"] = p.text
	case p.first: // as it stays if the reply is only calls
		message["content"] = nil
	}
	if p.reasoning != "" {
		message["reasoning_content"] = p.reasoning
	}
	if len(p.calls) > 0 {
		message["tool_calls"] = describeCalls(p, streamed)
	}
	if streamed {
		choice["delta"] = message
	} else {
		choice["message"], message["refusal"] = message, nil
	}
	if p.tokens != nil {
		content := make([]chatLogProb, len(p.tokens))
		for i, token := range p.tokens {
			content[i] = newChatLogProb(token.shown, token.logProb)
			content[i].Top = make([]chatLogProb, len(token.top))
			for k, top := range token.top {
				content[i].Top[k] = newChatLogProb(top.bytes, top.logProb)
			}
		}
		choice["logprobs"] = object{"content": content, "refusal": nil}
	}
	return choice
}

func describeCalls(p progress, streamed bool) []object {
	calls := make([]object, len(p.calls))
	for i, call := range p.calls {
		calls[i] = object{"id": "call_" + rand.Text(), "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}}
		if streamed {
			calls[i]["index"] = p.earlierCalls + i
		}
	}
	return calls
}
