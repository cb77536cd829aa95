package chat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, dir, name string, content any) {
	t.Helper()
	text, ok := content.(string)
	if !ok {
		text = string(must(json.Marshal(content)))
	}
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func read[T any](t *testing.T, dir, name string) (value T) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, name))), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func added(id int, content string) object {
	return object{"id": id, "content": content, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}
}

// folder has a tokenizer of single bytes and a few special tokens, with this chat_template.
func folder(t *testing.T, template any) string {
	t.Helper()
	dir := t.TempDir()
	if err := testmodel.WriteTokenizer(dir); err != nil {
		t.Fatal(err)
	}
	var tokens []object
	for i, content := range []string{"<|endoftext|>", "<s>", "<|end|>", "<|user|>", "<|assistant|>", "<strip>", "<|im_start|>", "<|im_end|>"} {
		tokens = append(tokens, added(testmodel.EOS+i, content))
	}
	tokens[5]["lstrip"], tokens[5]["rstrip"] = true, true
	file := read[object](t, dir, "tokenizer.json")
	file["added_tokens"] = tokens
	write(t, dir, "tokenizer.json", file)
	write(t, dir, "tokenizer_config.json", object{
		"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template,
		"bos_token": "<s>", "eos_token": "<|end|>", "pad_token": "<|endoftext|>",
	})
	return dir
}

func open(dir string) (*Template, error) { return Open(must(bpe.Open(dir))) }

// show decodes ids, with special tokens in «».
func show(template *Template, ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		token, _ := template.tokenizer.Token(id)
		if template.tokenizer.IsAdded(id) {
			token = fmt.Sprintf("«%s»", token)
		}
		text.WriteString(token)
	}
	return text.String()
}

// trained shows each run of ids that the assistant must produce.
func trained(t *testing.T, template *Template, messages []Message) (runs []string) {
	t.Helper()
	examples, err := template.Examples(Plain(messages), ExampleOptions{})
	if err != nil || len(examples) != 1 {
		t.Fatalf("%d examples, %v", len(examples), err)
	}
	ids, assistant := examples[0].IDs, examples[0].Assistant
	for i := range ids {
		if assistant[i] && (i == 0 || !assistant[i-1]) {
			runs = append(runs, "")
		}
		if assistant[i] {
			runs[len(runs)-1] += show(template, ids[i:i+1])
		}
	}
	return runs
}

// turns alternate between the user and the assistant.
func turns(contents ...string) (messages []Message) {
	for i, content := range contents {
		messages = append(messages, Message{[]string{User, Assistant}[i%2], content})
	}
	return messages
}
