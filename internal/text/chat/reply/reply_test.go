package reply

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

var tools = []Tool{{"f", grammar.AnyObject()}}

// parse gives the reasoning, the content and each call's arguments, between bars.
func parse(layout Layout, pieces ...string) string {
	p := NewParser(layout)
	var reasoning, content, calls string
	for i, piece := range pieces {
		parts := p.Add(piece, i == len(pieces)-1)
		reasoning, content = reasoning+parts.Reasoning, content+parts.Content
		for _, call := range parts.Calls {
			calls += "|" + call.Arguments
		}
	}
	return reasoning + "|" + content + calls
}

func TestParser(t *testing.T) {
	const call, bare = "<tool_call>\n" + `{"name": "f", "arguments": {"a": 1}}` + "\n</tool_call>", `{"name": "f", "parameters": {"a": 1}}`
	hermes, llama := Layout{Tools: tools}, Layout{Tools: tools, Form: chat.Llama}
	const same = "as content"
	for _, c := range []struct {
		layout     Layout
		text, want string
	}{
		{Layout{}, " \n<b> " + call + " \n", same},
		{Layout{}, "<thin", same},
		{Layout{}, "a<think>b</think>", same},
		{Layout{}, "\n<think>\na < b\n\nc\n</think>\n\nd</think> ", "a < b\n\nc|d</think> "},
		{Layout{}, "<think>a</thi", "a</thi|"},
		{Layout{Thinking: chat.MustThink}, "a\n</think>\n\nb", "a|b"},
		{hermes, " a <tool \n", same},
		{hermes, "<think>" + call + "</think>a", call + "|a"},
		{hermes, "\n" + call + "\n" + call + "\n", `||{"a": 1}|{"a": 1}`},
		{hermes, "a\n" + call + "\n\nb\n", "|a\nb" + `|{"a": 1}`},
		{Layout{Tools: tools, OneCall: true}, call + call, `||{"a": 1}`},
		{hermes, `<tool_call>{"arguments":{"a":"}\\\"</tool_call>\\"},"name":"f"}</tool_call>`, `||{"a":"}\\\"</tool_call>\\"}`},
		{hermes, `<tool_call>{"name": "f"} </tool`, "||{}"},
		{hermes, `<tool_call>{"name": "f", "arguments": "{\"a\": 1}"}`, `||{"a": 1}`},
		{hermes, `<tool_call>{"name": "f", "args": {"a": 1}}</tool_call>`, same},
		{hermes, `<tool_call>{"name": "g", "arguments": {}}</tool_call>`, same},
		{hermes, `<tool_call>{"name": "f", "arguments": [1]}</tool_call>`, same},
		{hermes, `<tool_call>{"name": "f", "arguments": {},}</tool_call>`, same},
		{hermes, `<tool_call>{"name": "f"} or not`, same},
		{hermes, `<tool_call>{"name": "f", "arguments": {"a`, same},
		{hermes, "<tool_call>{" + call, `|<tool_call>{|{"a": 1}`},
		{llama, " " + bare + "\n", `||{"a": 1}`},
		{llama, pythonTag + bare + "; " + bare, `||{"a": 1}|{"a": 1}`},
		{llama, "Use " + bare, same},
		{llama, `{"name": "f"}`, same},
		{llama, bare[:20], same},
		{llama, call, same},
	} {
		if c.want == same {
			c.want = "|" + c.text
		}
		for _, pieces := range [][]string{{c.text}, append(strings.Split(c.text, ""), "")} {
			if got := parse(c.layout, pieces...); got != c.want {
				t.Errorf("%q in %d pieces gave %q", c.text, len(pieces), got)
			}
		}
	}
}

func TestABrokenCallHoldsNothingBack(t *testing.T) {
	const text = "<tool_call>{oh well"
	if got := NewParser(Layout{Tools: tools}).Add(text, false).Content; got != text {
		t.Errorf("got %q", got)
	}
}

var fragments = []string{
	chat.ThinkOpen, chat.ThinkClose, chat.CallOpen, chat.CallClose, pythonTag, `{"name": "f", "arguments": {}}`, `{"name": "f", "parameters": {"a": "é"}}`,
	"<tool_call>\n{\"name\": \"f\", \"arguments\":", `{"name": "f", "parameters":`, "}\n</tool_call>", "{}", "<tool", "<", "{", "}", `"`, `\`, ";", " ", "\n", "a", "é",
}

func TestCutsChangeNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		layout := Layout{chat.Thinking(random.IntN(3)), chat.CallForm(random.IntN(2)), tools[:min(1, random.IntN(5))], random.IntN(4) == 0}
		pieces := []string{""}
		for range random.IntN(10) {
			for _, char := range fragments[random.IntN(len(fragments))] {
				if pieces[len(pieces)-1] += string(char); random.IntN(4) == 0 {
					pieces = append(pieces, "")
				}
			}
		}
		if got, want := parse(layout, pieces...), parse(layout, strings.Join(pieces, "")); got != want {
			t.Fatalf("%q under %+v gave %q, but whole %q", pieces, layout, got, want)
		}
	}
}

// Whatever path a model takes through the grammar, the parser must find only valid calls, and one if it is required.
func TestTheParserReadsWhatTheGrammarAllows(t *testing.T) {
	tokens := append([]string{""}, fragments...)
	for b := range 128 {
		tokens = append(tokens, string(rune(b)))
	}
	vocabulary, random := grammar.NewVocabulary(tokens, nil, []int32{0}), rand.New(rand.NewPCG(3, 4))
	arguments, err := grammar.FromSchema([]byte(`{"const": {"z": "</tool_call>"}}`))
	if err != nil {
		t.Fatal(err)
	}
	free := 0
	for i := range 600 {
		layout, required := Layout{chat.Thinking(i % 3), chat.CallForm(i / 3 % 2), []Tool{{"f", arguments}}, i/6%2 == 0}, i/12%2 == 0
		text := ""
		for m, id := vocabulary.Start(layout.Grammar(nil, required)), -1; id != 0; {
			if id = random.IntN(len(tokens)); random.IntN(2) == 0 {
				id %= len(fragments) + 1
			}
			var ok bool
			if m, ok = m.Next(int32(id)); ok {
				text += tokens[id]
			} else {
				id = -1
			}
		}
		parts := NewParser(layout).Add(text, true)
		if required && (len(parts.Calls) == 0 || parts.Content != "") || layout.Form == chat.Hermes && strings.Contains(parts.Content, chat.CallOpen) {
			t.Errorf("%q under %+v gave %+v", text, layout, parts)
		}
		for _, call := range parts.Calls {
			var got map[string]string
			if json.Unmarshal([]byte(call.Arguments), &got) != nil || len(got) != 1 || got["z"] != chat.CallClose {
				t.Errorf("%q gave the arguments %q", text, call.Arguments)
			}
		}
		if len(parts.Calls) == 0 && parts.Content != "" {
			free++
		}
	}
	if free < 50 {
		t.Errorf("only %d replies were free text", free)
	}
}
