package server

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
)

var completionFormat = format{idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion", choice: completionChoice}

var unsupportedInCompletions = []unsupported{
	{"suffix", []string{`""`}},
}

func (s *server) complete(x *exchange) error { return s.generate(x, "prompt", s.readCompletion) }

func (s *server) readCompletion(f *fields) *job {
	j := s.newJob(f)
	j.format = completionFormat
	o := &j.options
	f.refuse(unsupportedInCompletions)
	if best := 0; f.integer("best_of", &best, 1, math.MaxInt32) && best != o.Samples {
		f.record(badField("unsupported_parameter", "best_of", "a best_of other than n is not supported; leave it out"))
	}
	o.LogProbs = f.integer("logprobs", &o.TopLogProbs, 0, maxTopLogProbs)
	if content := s.newCompilation(f, j).readResponseFormat(); content != nil {
		j.hold(f, content)
	}
	echo := f.flag("echo")
	if echo && o.LogProbs {
		o.PromptLogProbs = s.Engine.ContextLength()
	}
	for _, item := range splitPrompts(f) {
		if *f.err != nil {
			break
		}
		var text string
		var ids []int32
		var err error
		if isString(item) && json.Unmarshal(item, &text) == nil {
			if ids, err = s.Tokenizer.EncodePrompt(text); err != nil {
				f.fail("prompt", "cannot be tokenized: %v", err)
			}
		} else if ids = readIDs(item); len(ids) == 0 {
			f.fail("prompt", "must be %s", promptKinds)
		}
		j.prompts = append(j.prompts, ids)
		if echo && len(ids) <= s.Engine.ContextLength() { // a longer one is refused later
			s.addEcho(j, ids, text, isString(item))
		}
	}
	return j
}

const promptKinds = "a string, a list of token ids, or a list of either, and no list may be empty"

func splitPrompts(f *fields) []json.RawMessage {
	if !f.require("prompt") {
		return nil
	}
	raw := f.values["prompt"]
	if first := bytes.TrimSpace(raw[1:]); raw[0] == '[' && (first[0] == '"' || first[0] == '[') {
		return f.list("prompt", promptKinds, maxChoices)
	}
	return []json.RawMessage{raw}
}

// readIDs returns nil unless raw is a list of integers.
func readIDs(raw json.RawMessage) (ids []int32) {
	// The decoder would read null as 0.
	if bytes.Contains(raw, []byte("null")) || json.Unmarshal(raw, &ids) != nil {
		return nil
	}
	return ids
}

// addEcho notes what the tokenizer put before a prompt, such as BOS or a space, to keep that out of its echo.
func (s *server) addEcho(j *job, ids []int32, text string, isText bool) {
	added := 0
	if j.echoBytes += s.spelledBytes(ids); j.echoBytes <= maxRequestBytes { // more is refused later
		if !isText {
			text, _ = s.Tokenizer.Decode(ids)
		}
		if spelled := s.spell(ids); strings.HasSuffix(spelled, text) && (isText || text != "") {
			added = len(spelled) - len(text)
		}
	}
	j.echo = append(j.echo, added)
}

func (s *server) spelledBytes(ids []int32) (size int64) {
	for _, id := range ids {
		piece, _ := s.Tokenizer.Token(id)
		size += int64(len(piece))
	}
	return size
}

type completionLogProbs struct {
	Tokens   []string             `json:"tokens"`
	LogProbs []*float64           `json:"token_logprobs"`
	Top      []map[string]float64 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func completionChoice(p progress, _ bool) any {
	choice := object{"index": p.index, "text": p.text, "logprobs": nil, "finish_reason": p.finish}
	if p.tokens == nil {
		return choice
	}
	n := len(p.tokens)
	scores := completionLogProbs{make([]string, n), make([]*float64, n), make([]map[string]float64, n), make([]int, n)}
	for i, token := range p.tokens {
		scores.Tokens[i], scores.Offsets[i] = tokenName(token.bytes, "bytes:"), token.offset
		if token.unscored {
			continue
		}
		scores.LogProbs[i], scores.Top[i] = new(token.logProb), map[string]float64{}
		// The token itself is always there. Of two with one spelling, the likelier comes first and stays.
		for _, c := range append(token.top, token.candidate) {
			name := tokenName(c.bytes, "bytes:")
			if _, taken := scores.Top[i][name]; !taken {
				scores.Top[i][name] = c.logProb
			}
		}
	}
	choice["logprobs"] = scores
	return choice
}
