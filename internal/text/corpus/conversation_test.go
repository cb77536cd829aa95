package corpus

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

const plainChat = `{"messages": [{"role": "user", "content": "a\nb"}, {"role": "assistant", "content": "c"}]}` + "\n"

func readChats(t *testing.T, name, content string) (gathered, error) {
	dir := writeFiles(t, map[string]string{name: content})
	return readAll(t.Context(), []string{filepath.Join(dir, name)}, Options{Shapes: records.Shapes{PreferMessages: true}})
}

func TestMessyConversationsReadAsTheCleanOne(t *testing.T) {
	want := [][]chat.Message{{{Role: "user", Content: "a\nb"}, {Role: "assistant", Content: "c"}}}
	for name, content := range map[string]string{
		"plain.jsonl": plainChat, "plain.json": plainChat, "packed.jsonl.gz": gzipped("\ufeff\r\n" + plainChat + "\r\n"),
		"parts.jsonl": `{"text": "x", "messages": [{"role": "user", "content": [{"type": "text", "text": "a\r\n"}, {"type": "text", "text": "b"}]},
			{"role": "assistant", "content": "c", "tool_calls": [], "function_call": null, "weight": 1}]}`,
		"array.json": "[\n" + plainChat + "]", "rotated.JSONL.1": plainChat, "pipe": "[" + plainChat + "][]",
		"sharegpt.json": `[{"conversations": [{"from": "human", "value": "a\nb"}, {"from": "GPT", "value": "c"}]}]`,
		"alpaca.json":   `{"instruction": "a\nb", "input": null, "output": "c", "history": []}`,
		"pair.ndjson":   `{"Prompt": "a\nb", "Response": "c"} {"prompt": "", "completion": ""}`,
		"trl.jsonl":     `{"prompt": [{"role": "user", "content": "a\nb"}], "completion": [{"role": "assistant", "content": "c"}]}`,
		"alpaca.csv":    "instruction,input,output\n\"a\nb\",,c\n",
		"excel.CSV":     "\ufeffMy questions;;\r\n;;\r\nID; Question ; Answer\r\n1; \"a\r\nb\"; c\r\n  \r\n;;\r\nID; Question ; Answer\r\n",
		"tabs.csv.gz":   gzipped("sep=\t\nanswer\tquestion\t\nc\t\"a\nb\"\t"),
		"messages.csv":  ",messages\n0,\"" + strings.ReplaceAll(strings.TrimSuffix(plainChat[13:], "}\n"), `"`, `""`) + "\"\n",
		"table":         "prompt,completion\n\"a\nb\",c\n",
	} {
		if got, err := readChats(t, name, content); err != nil || !reflect.DeepEqual(got.Chats, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEveryRoleOfChatIsRead(t *testing.T) {
	for _, role := range chat.Roles {
		got, err := readChats(t, "a.jsonl", strings.Replace(plainChat, "user", role, 1))
		if err != nil || got.Chats[0][0].Role != role {
			t.Errorf("%s: got %+v, %v", role, got, err)
		}
	}
}

func TestWrongConversationsNameTheirLine(t *testing.T) {
	for record, want := range map[string]string{
		`{"messages": "hi"}`:               "not a list of objects",
		`{"messages": []}`:                 "empty list",
		`{"messages": null}`:               "has no messages",
		`{"conversations": []}`:            "empty list",
		`{"messages": [null]}`:             `no "role"`,
		`{"messages": [{"role": "cat"}]}`:  `role "cat" is none of`,
		`{"messages": [{"role": "user"}]}`: `"content" is missing`,
		`{"messages": [{"role": "user", "content": [{"type": "image"}]}]}`:                         "is not text",
		`{"messages": [{"role": "assistant", "tool_calls": [{}]}]}`:                                "tool_calls",
		`{"messages": [{"role": "assistant", "content": "", "weight": 0}]}`:                        "weight",
		`{"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "[1]"}]}]}`: "a JSON object",
		`{"messages": [{"role": "assistant", "content": "", "reasoning_content": 1}]}`:             "reasoning_content",
		`{"messages": [{"role": "user", "content": ""}], "tools": "a saw"}`:                        `"tools"`,
		`{"messages": [`: "not valid JSON",
		`{"text": "a"}`:  "mixes text",
	} {
		_, err := readChats(t, "a.jsonl", plainChat+"\n"+record)
		for _, part := range []string{"a.jsonl", "line 3", want} {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%s: got %v, want %q", record, err, part)
			}
		}
	}
}

func TestFingerprintSeesRolesAndBoundaries(t *testing.T) {
	const a, b = `{"role": "user", "content": "a"}`, `{"role": "assistant", "content": "a"}`
	seen := map[string]bool{}
	for _, messages := range []string{a + "," + b, b + "," + a, a + `]} {"messages": [` + b, a + `, {"role": "assistant", "content": "b"}`} {
		got, err := readChats(t, "a.jsonl", `{"messages": [`+messages+`]}`)
		if err != nil {
			t.Fatal(err)
		}
		seen[got.Fingerprint] = true
	}
	if len(seen) != 4 {
		t.Errorf("%d fingerprints, want 4", len(seen))
	}
}

func TestPartsOfARecordAreJoined(t *testing.T) {
	for record, want := range map[string]string{
		`{"instruction": "a", "input": "b", "system": "s", "output": "c"}`:                      "[{system s} {user a\n\nb} {assistant c}]",
		`{"instruction": "", "context": "b", "response": 42}`:                                   "[{user b} {assistant 42}]",
		`{"instruction": "a", "output": "b", "history": [["x", "y"]]}`:                          "[{user x} {assistant y} {user a} {assistant b}]",
		`{"question": "a", "answer": null}`:                                                     "[{user a}]",
		`{"system": "s", "messages": null, "conversations": [{"from": "human", "value": "a"}]}`: "[{system s} {user a}]",
	} {
		if got, err := readChats(t, "a.jsonl", record); err != nil || fmt.Sprint(got.Chats[0]) != want {
			t.Errorf("%s: got %v, %v", record, got.Chats, err)
		}
	}
}
