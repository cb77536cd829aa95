package chat

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

// shown has each example's text, with what is learnt in ⟦⟧.
func shown(template *Template, examples []Example) (texts []string) {
	for _, e := range examples {
		var text strings.Builder
		for i, learnt := range e.Assistant {
			token := show(template, e.IDs[i:i+1])
			if learnt {
				token = "⟦" + token + "⟧"
			}
			text.WriteString(token)
		}
		texts = append(texts, strings.ReplaceAll(text.String(), "⟧⟦", ""))
	}
	return texts
}

func TestExamples(t *testing.T) {
	const (
		each   = `{% for m in messages %}`
		ended  = each + `{{ m.content }}<|end|>{% endfor %}`
		forget = each + `{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|end|>{% endfor %}`
		strip  = each + `{{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}{% if add_generation_prompt %}`
	)
	plain, reasoned := turns("q", "a", "r", "b"), turns("q", "a", "r", "<think>\nx</think>b", "s", "c")
	for _, c := range []struct {
		source   string
		messages []Message
		want     []string
	}{
		{ChatML, plain[:2], []string{"«<|im_start|>»user\nq«<|im_end|>»\n«<|im_start|>»assistant\n⟦a«<|im_end|>»⟧\n"}},
		{ended, plain[:1], []string{"q«<|end|>»"}},
		{forget, reasoned, []string{"q«<|end|>»a«<|end|>»r«<|end|>»⟦<think>\nx</think>b«<|end|>»⟧", "q«<|end|>»⟦a«<|end|>»⟧r«<|end|>»b«<|end|>»s«<|end|>»⟦c«<|end|>»⟧"}},
		{strip + "{{ '<think>\n' }}{% endif %}", reasoned[:4], []string{
			"q«<|end|>»<think>\n⟦\n</think>\n\na«<|end|>»⟧", "q«<|end|>»a«<|end|>»r«<|end|>»<think>\n⟦x</think>b«<|end|>»⟧",
		}},
		{strip + "<think></think>{% endif %}", reasoned[2:4], []string{"r«<|end|>»<think></think>⟦b«<|end|>»⟧"}},
		{each + "{{ m.content }};\n{% endfor %}", plain, []string{"q;\n⟦a«<|end|>»⟧", "q;\na;\nr;\n⟦b«<|end|>»⟧"}},
		{`{{ messages[-1].content }}`, plain, []string{"q⟦a«<|end|>»⟧", "r⟦b«<|end|>»⟧"}},
		// The EOS closes the conversation, and another token the turn.
		{each + `{{ m.content }}<|im_end|>{% endfor %}{{ eos_token if not add_generation_prompt }}`, plain[:2], []string{"q«<|im_end|>»⟦a«<|im_end|>»⟧«<|end|>»"}},
		{each + `{{ m.content }}<s>x<|im_end|>{% endfor %}{{ ':' if add_generation_prompt and messages|length is even }}`, plain[:2], []string{"q«<s>»x«<|im_end|>»⟦a«<s>»x«<|im_end|>»⟧"}},
		// The next turn is always opened.
		{each + `<s>{{ m.content }}<|im_end|>{% endfor %}<s>`, plain[:2], []string{"«<s>»q«<|im_end|>»«<s>»⟦a«<|im_end|>»⟧«<s>»"}},
	} {
		template := must(open(folder(t, c.source)))
		if got := shown(template, must(template.Examples(Plain(c.messages), ExampleOptions{}))); !slices.Equal(got, c.want) {
			t.Errorf("%s gave %q, want %q", c.source, got, c.want)
		}
	}
	if _, err := must(open(folder(t, `{{ messages[0].content }}`))).Examples(Plain(plain), ExampleOptions{}); err == nil {
		t.Error("a template without answers gave examples")
	}
}

func TestExampleOptions(t *testing.T) {
	template := must(open(folder(t, `{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content.split('<s>')[0] }}<|end|>{% endfor %}`)))
	o := ExampleOptions{Now: time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), ParseSpecial: true}
	got := shown(template, must(template.Examples(Plain(turns("q<s>r", "a<|end|>b")), o)))
	if !slices.Equal(got, []string{"1999q«<|end|>»⟦a«<|end|>»b«<|end|>»⟧"}) || !template.UsesDate() || must(open(folder(t, ChatML))).UsesDate() {
		t.Errorf("got %q", got)
	}
}

// checkAnswers demands that each answer is learnt once, after its own prompt.
func checkAnswers(t *testing.T, template *Template, messages []Message) []Example {
	t.Helper()
	examples := must(template.Examples(Plain(messages), ExampleOptions{Now: time.Now()}))
	learnt := map[string]string{} // by prompt
	for _, e := range examples {
		for start := 1; start < len(e.IDs); start++ {
			if e.Assistant[start] && !e.Assistant[start-1] {
				end := start + slices.Index(append(e.Assistant[start:], false), false)
				if learnt[fmt.Sprint(e.IDs[:start])] += show(template, e.IDs[start:end]); !template.specials.ids[e.IDs[end-1]] {
					t.Errorf("%q does not stop", show(template, e.IDs[start:end]))
				}
			}
		}
	}
	for i, message := range messages {
		if message.Role == Assistant {
			prompt := fmt.Sprint(must(template.Prompt(messages[:i])))
			if answer := message.Content[strings.LastIndex(message.Content, "\n")+1:]; strings.Count(learnt[prompt], answer) != 1 {
				t.Errorf("message %d is learnt as %q", i+1, learnt[prompt])
			}
			delete(learnt, prompt)
		}
	}
	if len(learnt) > 0 {
		t.Errorf("%d more answers are learnt", len(learnt))
	}
	return examples
}

func TestLongConversations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	messages := []Message{{System, "s"}}
	for i := range 40 {
		messages = append(messages, turns("q", fmt.Sprint("a", i))...)
		if random.IntN(3) == 0 {
			messages = append(messages, Message{"tool", "t"})
		}
	}
	for source, count := range map[string]int{
		ChatML:        1,
		plainTemplate: 1,
		`{% for m in messages %}{{ loop.index }}:{{ m.content }}<|end|>{% endfor %}{{ (messages|length + 1) ~ ':' if add_generation_prompt }}`: 1,
		`{{ messages|length > 50 }}` + ChatML: 2,
	} {
		if got := checkAnswers(t, must(open(folder(t, source))), messages); len(got) != count {
			t.Errorf("%s gave %d examples, want %d", source, len(got), count)
		}
	}
}

func TestExamplesAllocateInProportion(t *testing.T) {
	template := must(open(folder(t, ChatML)))
	allocations := func(count int) float64 {
		messages := turns(slices.Repeat([]string{"word"}, count)...)
		return testing.AllocsPerRun(1, func() { must(template.Examples(Plain(messages), ExampleOptions{})) })
	}
	if few, many := allocations(200), allocations(2000); many > 12*few {
		t.Errorf("%v allocations, then %v", few, many)
	}
}

// TestReasoningTemplates gives Qwen's tokenizer the templates of models that drop earlier reasoning.
func TestReasoningTemplates(t *testing.T) {
	templates := filepath.Join(testenv.LlamaCPP(t), "models", "templates")
	messages := turns("One?", "<think>\nHm.\n</think>\n\nUno.", "Two?", "Dos.", "Three?", "<think>\nWell.\n</think>\n\nTres.")
	var folders []string
	for _, name := range []string{"Qwen-Qwen3-0.6B", "Qwen-QwQ-32B", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"} {
		dir := t.TempDir()
		if err := os.CopyFS(dir, os.DirFS(filepath.Join(testenv.Data(t), "qwen2.5-0.5b-instruct"))); err != nil {
			t.Fatal(err)
		}
		source := string(must(os.ReadFile(filepath.Join(templates, name+".jinja"))))
		write(t, dir, templateFile, strings.ReplaceAll(source, "<｜end▁of▁sentence｜>", "<|im_end|>"))
		template := must(open(dir))
		t.Logf("%s: %q", name, shown(template, checkAnswers(t, template, messages)))
		folders = append(folders, dir)
	}
	compareWithTransformers(t, folders, messages[:1], messages[:3], messages[:5])
}

func BenchmarkExamples(b *testing.B) {
	template := must(open(filepath.Join(testenv.Models(b), "smollm2")))
	for _, count := range []int{2, 10, 200, 2000} {
		messages := turns(slices.Repeat([]string{strings.Repeat("Some words. ", 10)}, count)...)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				must(template.Examples(Plain(messages), ExampleOptions{}))
			}
		})
	}
}
