package server

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/tokenizer"
)

var chatFormat = format{idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk", choice: chatChoice}

var (
	// These would change the prompt.
	unsupportedInConversations = []unsupported{
		{"tools", []string{`[]`}},
		{"functions", []string{`[]`}},
		{"chat_template_kwargs", []string{`{}`}},
	}
	unsupportedInChat = []unsupported{
		{"response_format", []string{`{"type":"text"}`}},
		{"tool_choice", []string{`"none"`, `"auto"`}},
		{"function_call", []string{`"none"`, `"auto"`}},
		{"modalities", []string{`["text"]`}},
		{"reasoning_effort", []string{`"none"`}},
		{"verbosity", []string{`"medium"`}},
		{"store", []string{`false`}},
		{"audio", nil},
		{"moderation", nil},
		{"web_search_options", nil},
	}
	unsupportedInMessages = []unsupported{
		{"tool_calls", []string{`[]`}},
		{"reasoning_content", []string{`""`}},
		{"function_call", nil},
		{"audio", nil},
	}
)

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
	j.prompts = [][]int32{s.readConversation(f)}
	return j
}

// readConversation returns the prompt that a request's messages make.
func (s *server) readConversation(f *fields) []int32 {
	f.refuse(unsupportedInConversations)
	f.require("messages")
	var messages []chat.Message
	for i, item := range f.list("messages", "a list of messages", maxMessages) {
		messages = append(messages, s.readMessage(f.object(fmt.Sprintf("messages[%d]", i), item)))
	}
	if *f.err != nil {
		return nil
	}
	var ids []int32
	err := s.template.err
	if err == nil {
		ids, err = s.template.Prompt(messages)
	}
	if err != nil {
		f.record(badValue("messages", "%v", err))
	}
	return ids
}

func (s *server) readMessage(f *fields) chat.Message {
	f.refuse(unsupportedInMessages)
	f.require("role")
	message := chat.Message{Role: f.text("role")}
	if message.Role == "developer" && !s.template.hasDeveloper {
		message.Role = chat.System
	}
	if f.require("content"); isString(f.values["content"]) {
		message.Content = f.text("content")
		return message
	}
	var texts []string
	for i, item := range f.list("content", "a string or a list of text parts", maxParts) {
		part := f.object(fmt.Sprintf("content[%d]", i), item)
		if kind := part.text("type"); kind != "text" {
			part.fail("type", `must be "text", not %.40q; the model reads only text`, kind)
		}
		part.require("text")
		texts = append(texts, part.text("text"))
	}
	message.Content = strings.Join(texts, "\n")
	return message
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
	switch {
	case !streamed:
		choice["message"] = object{"role": chat.Assistant, "content": p.text, "refusal": nil}
	case p.first:
		choice["delta"] = object{"role": chat.Assistant, "content": p.text}
	case p.text != "":
		choice["delta"] = object{"content": p.text}
	default:
		choice["delta"] = object{}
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
