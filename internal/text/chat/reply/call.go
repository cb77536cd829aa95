package reply

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

// callScanner finds the end of a JSON object that comes in pieces. It gives up at the first byte
// that JSON cannot have, so that a call which goes wrong does not hold back the rest of the reply.
type callScanner struct {
	// The object lies from start to end, after white space, and at is the next byte to look at.
	start, end, at            int
	depth                     int
	inString, escaped, broken bool
}

// scan reports whether the object has ended, and then goes past the white space after it.
func (s *callScanner) scan(text []byte) bool {
	for ; s.at < len(text) && !s.broken; s.at++ {
		switch b := text[s.at]; {
		case s.inString:
			s.broken = b < ' '
			s.inString, s.escaped = s.escaped || b != '"', !s.escaped && b == '\\'
		case strings.IndexByte(space, b) >= 0:
		case s.end > 0:
			return true
		case b == '{':
			s.depth++
		case s.depth == 0:
			s.broken = true
		case b == '"':
			s.inString = true
		case b == '}':
			if s.depth--; s.depth == 0 {
				s.end = s.at + 1
			}
		default:
			s.broken = strings.IndexByte("[]:,+-.0123456789Etruefalsn", b) < 0
		}
	}
	return s.end > 0
}

// decodeCall refuses a call of a tool that was not offered.
func (p *Parser) decodeCall(text []byte) (call chat.Call, ok bool) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) != nil || json.Unmarshal(fields["name"], &call.Name) != nil {
		return call, false
	}
	tool := slices.IndexFunc(p.Tools, func(t Tool) bool { return t.Name == call.Name })
	if tool < 0 {
		return call, false
	}
	call.Arguments = cmp.Or(string(fields["arguments"]), string(fields["parameters"]))
	switch {
	case call.Arguments == "" && len(fields) == 1 && p.Form == chat.Hermes:
		call.Arguments = "{}"
	case strings.HasPrefix(call.Arguments, `"`): // as models learn from data in OpenAI's form
		_ = json.Unmarshal([]byte(call.Arguments), &call.Arguments)
	}
	// Llama's calls have no marker, so JSON that the grammar let through as content can look like one.
	if held := p.Tools[tool].Arguments; held != nil && p.Form == chat.Llama && !matches(held, call.Arguments) {
		return call, false
	}
	return call, strings.HasPrefix(call.Arguments, "{") && json.Valid([]byte(call.Arguments))
}

// matches reports whether text is one of g's.
func matches(g *grammar.Grammar, text string) bool {
	const eos = 256
	tokens := make([]string, eos+1)
	for b := range eos {
		tokens[b] = string([]byte{byte(b)})
	}
	m, ok := grammar.NewVocabulary(tokens, nil, []int32{eos}).Start(g), true
	for i := 0; ok && i < len(text); i++ {
		m, ok = m.Next(int32(text[i]))
	}
	_, complete := m.Next(eos)
	return ok && complete
}
