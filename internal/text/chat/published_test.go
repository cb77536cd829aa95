package chat

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

func applyWithTransformers(t *testing.T, folders []string, conversations any) (wants [][]struct{ Prompt, Example []int32 }) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Python(t), "../../../scripts/reference/chat_reference.py")
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(must(json.Marshal(object{"folders": folders, "conversations": conversations}))), &stderr
	output, err := cmd.Output()
	if err != nil || json.Unmarshal(output, &wants) != nil {
		t.Fatalf("%v: %s%s", err, output, &stderr)
	}
	return wants
}

func compareWithTransformers(t *testing.T, folders []string, conversations ...[]Message) {
	t.Helper()
	wants := applyWithTransformers(t, folders, conversations)
	for f, dir := range folders {
		template := must(open(dir))
		for i, messages := range conversations {
			c := must(template.begin(Plain(messages), ExampleOptions{Now: time.Now()}))
			example, err := c.encode(c.marking, must(c.render(c.values, false)), nil)
			if len(folders) == 1 { // a published model, whose one example is the whole conversation
				example = must(template.Examples(Plain(messages), c.ExampleOptions))[0].IDs
			}
			want, prompt := wants[f][i], must(template.Prompt(messages))
			if err != nil || !slices.Equal(prompt, want.Prompt) || !slices.Equal(example, want.Example) {
				t.Errorf("got %q, %v; want %q", show(template, prompt), err, show(template, want.Prompt))
			}
		}
	}
}

func TestJinjaAgreesWithTransformers(t *testing.T) {
	var folders []string
	for source := range jinjaCases {
		folders = append(folders, folder(t, source))
	}
	compareWithTransformers(t, folders, jinjaConversation)
}

// llamaFolder puts a tokenizer.json together from the published vocabulary.
func llamaFolder(t *testing.T) string {
	source, dir := filepath.Join(testenv.Data(t), "llama-3.2-1b-instruct"), t.TempDir()
	config := read[struct {
		Added map[int]struct{ Content string } `json:"added_tokens_decoder"`
	}](t, source, "tokenizer_config.json")
	var tokens []object
	for _, id := range slices.Sorted(maps.Keys(config.Added)) {
		tokens = append(tokens, added(id, config.Added[id].Content))
	}
	const pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	const bos = "<|begin_of_text|>"
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false}
	layout := []object{{"SpecialToken": object{"id": bos, "type_id": 0}}, {"Sequence": object{"id": "A", "type_id": 0}}}
	write(t, dir, "tokenizer.json", object{
		"version": "1.0", "added_tokens": tokens, "decoder": byteLevel,
		"pre_tokenizer": object{"type": "Sequence", "pretokenizers": []object{
			{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated", "invert": false}, byteLevel,
		}},
		"post_processor": object{
			"type": "TemplateProcessing", "single": layout, "pair": layout,
			"special_tokens": object{bos: object{"id": bos, "ids": []int{128000}, "tokens": []string{bos}}},
		},
		"model": object{
			"type": "BPE", "ignore_merges": true, "vocab": read[json.RawMessage](t, source, "encoder.json"),
			"merges": strings.Split(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(source, "vocab.bpe"))))), "\n"),
		},
	})
	write(t, dir, "tokenizer_config.json", read[json.RawMessage](t, source, "tokenizer_config.json"))
	return dir
}

func TestPublishedTemplates(t *testing.T) {
	for name, c := range map[string]struct {
		folder     func(*testing.T) string
		first, end string
		firsts     int
	}{
		"smollm2": {func(t *testing.T) string { return filepath.Join(testenv.Models(t), "smollm2") }, "<|im_start|>", "<|im_end|>", 3},
		"qwen2.5": {func(t *testing.T) string { return filepath.Join(testenv.Data(t), "qwen2.5-0.5b-instruct") }, "<|im_start|>", "<|im_end|>", 3},
		"llama3":  {llamaFolder, "<|begin_of_text|>", "<|eot_id|>", 1},
	} {
		t.Run(name, func(t *testing.T) {
			dir := c.folder(t)
			template := must(open(dir))
			text := show(template, must(template.Prompt(turns(c.first+c.end))))
			if !strings.Contains(text, "\n"+c.first+c.end+"«"+c.end+"»") || strings.Count(text, "«"+c.first+"»") != c.firsts {
				t.Errorf("a message of special tokens gave %q", text)
			}
			want := []string{"Paris.«" + c.end + "»", "你好 🦙«" + c.end + "»"}
			if got := trained(t, template, turns("Capital?", "Paris.", "cafe\u0301", "你好 🦙")); !slices.Equal(got, want) {
				t.Errorf("the replies are %q", got)
			}
			long := turns(slices.Repeat([]string{strings.Repeat("Some words. ", 100)}, maxMessages)...)
			if _, err := template.Prompt(long); err != nil {
				t.Error(err)
			}
			compareWithTransformers(t, []string{dir},
				turns("What is the capital of France?"),
				turns("", "", " ", "\n"),
				append([]Message{{System, " Be brief.\n"}}, turns("\n\n  padded \u00a0\x1c", "\n\nreply  ", "1234567 we'll")...),
				append([]Message{{System, ""}}, turns("cafe\u0301 Việt 你好 🦙\r\n", "{{ 1 }} {% if %} \\n \U000f0000\U000f0001")...),
				append(turns("<tool_call>", "```go\n\tx := `<a>`\n```"), Message{"tool", "{\"a\": \"<é>\"}\n"}, Message{System, "late"}),
			)
		})
	}
}

func TestSentencePieceTemplatesAgreeWithTransformers(t *testing.T) {
	const (
		inst   = `{{ bos_token }}{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else ' ' + m.content + eos_token }}{% endfor %}`
		zephyr = `{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + eos_token + '\n' }}{% endfor %}{{ '<|assistant|>\n' if add_generation_prompt }}`
	)
	tok := must(bpe.Open(filepath.Join(testenv.LlamaCPP(t), "models", "ggml-vocab-llama-spm.gguf")))
	messages := turns("Capital?", "Paris.", "  and 你好 🦙", "Two\n\nlines")
	var folders []string
	for _, source := range []string{inst, zephyr} {
		for _, config := range []object{{"tokenizer_class": "PreTrainedTokenizerFast"}, {"legacy": false}, {"legacy": true}, {"add_prefix_space": false}} {
			dir, whole := t.TempDir(), object{"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "chat_template": source}
			maps.Copy(whole, config)
			write(t, dir, "tokenizer.json", json.RawMessage(tok.Definition()))
			write(t, dir, "tokenizer_config.json", whole)
			want := []string{"Paris.«</s>»", "Two\n\nlines«</s>»"}
			if source == inst {
				want = []string{" " + want[0], " " + want[1]}
			}
			if got := trained(t, must(open(dir)), messages); !slices.Equal(got, want) {
				t.Errorf("with %v the replies are %q", config, got)
			}
			folders = append(folders, dir)
		}
	}
	compareWithTransformers(t, folders, messages, turns("", " ", "a"))
}
