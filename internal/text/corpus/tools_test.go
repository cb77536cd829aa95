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
	const full = `{"tools": [{}], "messages": [{"role": "tool", "content": "a", "name": "f"}, {"role": "assistant", "content": "b", "reasoning_content": "r"}]}`
	if fingerprint(full, true) != fingerprint(plain, false) || fingerprint(full, false) == fingerprint(plain, false) {
		t.Error("the fields count for an old run, or not for a new one")
	}
}
