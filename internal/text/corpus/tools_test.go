package corpus

import (
	"reflect"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/text/chat"
)

const toolChat = `{"tools": [{"name": "f", "description": "é"}], "messages": [{"role": "user", "content": "a"},
	{"role": "assistant", "content": null, "reasoning_content": "r", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"z": 1, "a": 2.0}}}]},
	{"role": "tool", "tool_call_id": "c", "name": "f", "content": "b"}]}`

func TestToolConversations(t *testing.T) {
	want := []chat.Conversation{{Tools: []string{`{"name": "f", "description": "é"}`}, Turns: []chat.Turn{
		{Message: chat.Message{Role: "user", Content: "a"}},
		{Message: chat.Message{Role: "assistant"}, Reasoning: "r", Calls: []chat.Call{{ID: "c", Name: "f", Arguments: `{"z": 1, "a": 2.0}`}}},
		{Message: chat.Message{Role: "tool", Content: "b"}, CallID: "c", Name: "f"},
	}}}
	fingerprints := map[string]bool{}
	for _, change := range [][]string{
		{},
		{`{"z": 1, "a": 2.0}`, `"{\"z\":1,\"a\":2.0}"`, `"content": null,`, ``},
		{`[{"name": "f", "description": "é"}]`, `"[{\"name\":\"f\",\"description\":\"\\u00e9\"}]"`},
		{`"function": {"name"`, `"name"`, `}}}]`, `}}]`},
		{`"function": {"name"`, `"name"`, `}}}]`, `}, "type": "tool_call"}]`, `"arguments"`, `"args"`},
		{`"arguments"`, `"input"`}, {`"arguments"`, `"arguments": "", "parameters"`},
		{`, "arguments"`, `}, "arguments"`, `}}}]`, `}}]`},
		{`"reasoning_content"`, `"reasoning"`}, {`"reasoning_content"`, `"reasoning": false, "thinking"`},
		{`"tool_calls"`, `"toolCalls"`}, {`"role": "tool"`, `"role": "observation"`},
		{`"assistant", "content": null`, `"function_call"`, `"tool_calls"`, `"value"`},
	} {
		got, err := readChats(t, "a.jsonl", strings.NewReplacer(change...).Replace(toolChat))
		if fingerprints[got.Fingerprint] = true; err != nil || !reflect.DeepEqual(got.Whole, want) || len(fingerprints) > 1 {
			t.Errorf("with %q: got %+v, %v", change, got.Whole, err)
		}
	}
	for _, part := range []string{`"é"`, `"r"`, `"z"`, `"c"`} {
		got, _ := readChats(t, "a.jsonl", strings.Replace(toolChat, part, `"other"`, 1))
		if fingerprints[got.Fingerprint] {
			t.Errorf("the fingerprint does not follow %s", part)
		}
	}
}

func TestToolsInOtherLayouts(t *testing.T) {
	const system = `{"role": "system", "content": "s", "tools": "[{\"name\": \"f\"}]"}`
	for messages, want := range map[string]string{
		system: `s|{"name": "f"}`,
		system + `, {"role": "system", "content": "", "functions": [{}]}`:                      "two lists",
		`{"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"a\": 1}}"}`:   `|||||f|{"a": 1}`,
		`{"from": "function_call", "value": "f(1)"}`:                                           "is not JSON",
		`{"role": "assistant", "tool_calls": [{"name": "f", "type": "function", "index": 0}]}`: "|||||f|{}",
		`{"role": "assistant", "tool_calls": [{"name": "f", "params": {"a": 1}}]}`:             `and "arguments"`,
		`{"role": "assistant", "tool_calls": [{"function": {"name": "f"}, "kwargs": {}}]}`:     `and "arguments"`,
		`{"role": "tool", "content": {"z":1,"a":"\u00e9"}}`:                                    `{"z": 1, "a": "é"}`,
		`{"role": "tool", "content": 42}, {"role": "tool", "content": []}`:                     "42|[]",
		`{"role": "tool", "content": [{"type": "cafe"}, 1]}`:                                   `[{"type": "cafe"}, 1]`,
		`{"role": "tool", "content": [{"type": "text", "text": "a"}]}`:                         "a",
		`{"role": "tool", "content": [{"type": "image"}]}`:                                     "is not text",
	} {
		got, err := readChats(t, "a.jsonl", `{"messages": [`+messages+`]}`)
		if err != nil && (len(want) < 9 || !strings.Contains(err.Error(), want)) || err == nil && strings.Join(got.Whole[0].Texts(), "|") != want {
			t.Errorf("%s: got %+v, %v", messages, got.Whole, err)
		}
	}
}

func TestUnreadKeysOfMessagesAreListed(t *testing.T) {
	got, err := readChats(t, "a.jsonl", toolChat+`{"messages": [{"role": "assistant", "content": "a", "thoughts": "t", "reasoning": {}, "refusal": null}]}`)
	if err != nil || !strings.HasSuffix(got.Understood[0], `leaving out the messages' ["reasoning" "thoughts"]`) {
		t.Errorf("got %q, %v", got.Understood, err)
	}
}

func TestToolsInParquetReadAsInJSON(t *testing.T) {
	want, err1 := readAll(t.Context(), []string{"testdata/tools.jsonl"}, Options{})
	got, err2 := readAll(t.Context(), []string{"testdata/tools.parquet"}, Options{})
	if err1 != nil || err2 != nil || len(got.Whole) != 2 || !reflect.DeepEqual(got.Whole, want.Whole) {
		t.Errorf("got %+v, %v\nwant %+v, %v", got.Whole, err2, want.Whole, err1)
	}
}

// Those runs saw only roles and contents, and resume only if the fingerprint is the same.
func TestVersion1IgnoresToolsAndReasoning(t *testing.T) {
	fingerprint := func(content string, version1 bool) string {
		text, err := readAll(t.Context(), []string{writeFiles(t, map[string]string{"a.jsonl": content})}, Options{Version1: version1})
		if err != nil {
			t.Fatal(err)
		}
		return text.Fingerprint
	}
	const plain = `{"messages": [{"role": "tool", "content": "a"}, {"role": "assistant", "content": "b"}]}`
	const full = `{"tools": [{}], "messages": [{"role": "tool", "content": "a", "name": "f"}, {"role": "assistant", "content": "b", "reasoning_content": "r", "thinking": "r"}]}`
	if fingerprint(full, true) != fingerprint(plain, false) || fingerprint(full, false) == fingerprint(plain, false) {
		t.Error("the fields count for an old run, or not for a new one")
	}
}
