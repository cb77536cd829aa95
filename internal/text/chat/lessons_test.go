package chat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// hermesTemplate writes tools, calls and results as Qwen's do.
const hermesTemplate = `{{ tools|tojson if tools }}{% for m in messages %}{{ '<tool_response>\n' + m.content + '\n</tool_response>' if m.role == 'tool' else m.content }}` +
	`{% for c in m.tool_calls %}<tool_call>{{ c.function|tojson }}</tool_call>{% endfor %}<|end|>{% endfor %}`

// examplesOf gives their text, or the error's.
func examplesOf(t *testing.T, source any, c Conversation) string {
	template := must(open(folder(t, source)))
	examples, err := template.Examples(c, ExampleOptions{})
	if err != nil {
		return err.Error()
	}
	return strings.Join(shown(template, examples), "|")
}

func TestNothingIsLeftUnlearnt(t *testing.T) {
	changed := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(hermesTemplate) }
	q, both := say(User, "q"), calling("", "", `{"weather":1}`, `{"b":2}`)
	llama := changed("<tool_call>{{ c.function|tojson }}</tool_call>",
		`{{ raise_exception('one') if loop.index > 1 }}{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments|tojson }}}`)
	for _, c := range []struct {
		source string
		turns  []Turn
		want   string
	}{
		{changed("else m.content", "else m.content.split('</think>')[-1]"), []Turn{q, calling("Why.", "So.")}, "leave the reasoning of message 2 unlearnt"},
		{changed("else m.content", "else m.content if not m.tool_calls"), []Turn{q, result("a"), calling("", "So.", "{}")}, "leave the content of message 3 unlearnt"},
		{changed("in m.tool_calls", "in m.tool_calls if not m.content"), []Turn{q, calling("", "The weather.", "{}")}, `leave call 1 ("weather") of`},
		{changed("in m.tool_calls", "in (m.tool_calls or [])[:1]", "tool_call>", "call>"), []Turn{q, both}, `leave call 2 ("weather") of`},
		{llama, []Turn{q, both}, `⟦{"name": "weather", "parameters": {"weather": 1}}«<|end|>»{"name": "weather", "parameters": {"b": 2}}«<|end|>»⟧`},
		{changed("in messages", "in messages if m.role != 'system' or add_generation_prompt"), []Turn{say(System, "Be brief."), q, both}, "move the system message"},
		// Reasoning that only later turns drop is learnt in an example of its own.
		{changed("else m.content", "else m.content if loop.last else m.content.split('</think>')[-1]"), []Turn{q, calling("Why.", "a"), q, calling("So.", "b")}, "⟦<think>\nWhy."},
	} {
		if got := examplesOf(t, c.source, withWeather(c.turns...)); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestMarkupIsWrittenOnce(t *testing.T) {
	q, wrapped := say(User, "q"), say(Tool, "<tool_response>\n1\n</tool_response>")
	for _, source := range []string{ChatML, hermesTemplate} {
		for _, c := range []struct {
			given Conversation
			once  string
		}{
			{withWeather(say(System, "<tools>"+weatherTool+"</tools>"), q, calling("", "", "{}")), "Tells"},
			{withWeather(say(System, "[{'name': 'weather', 'description': 'Tells'}]"), q, calling("", "", "{}")), "Tells"},
			{withWeather(say(System, `Write {"name": "weather"}.`), q, calling("", "", "{}")), "Tells"},
			{withWeather(say(System, weatherTool), q, say(Assistant, "<tool_call>{}</tool_call>"), wrapped, say(Assistant, "a")), "<tool_response>"},
			{withWeather(q, calling("Why.", "<think>\nWhy.\n</think>\n\na")), "Why."},
			{withWeather(q, calling("Why.", "<think></think>a")), "</think>"},
			{withWeather(q, calling("Why.", "<think>No.</think>a")), "message 2 has reasoning_content, and also"},
			{withWeather(q, calling("", "<tool_call>{}</tool_call>", "{}")), "message 2 has tool_calls, and also"},
		} {
			if got := examplesOf(t, source, c.given); strings.Count(got, c.once) != 1 {
				t.Errorf("%q is not once in %q", c.once, got)
			}
		}
	}
	// Earlier runs knew no tools, and resume only on the same tokens.
	if got := examplesOf(t, hermesTemplate, Conversation{Turns: []Turn{wrapped, say(Assistant, "a")}}); strings.Count(got, "<tool_response>") != 2 {
		t.Errorf("a plain conversation gave %q", got)
	}
}

func TestTheTemplateNamedToolUse(t *testing.T) {
	named := func(toolUse string) string {
		return folder(t, []object{{"name": "tool_use", "template": toolUse}, {"name": "default", "template": ChatML}})
	}
	inFile, hidden := folder(t, ChatML), named("OWN"+hermesTemplate)
	must(0, os.Mkdir(filepath.Join(inFile, filepath.Dir(tokenizerfiles.ToolTemplateFile)), 0o755))
	write(t, inFile, tokenizerfiles.ToolTemplateFile, "OWN"+hermesTemplate)
	write(t, hidden, templateFile, ChatML)
	for dir, want := range map[string]bool{named("OWN" + hermesTemplate): true, inFile: true, hidden: false, named("OWN" + ChatML): false} {
		template := must(open(dir))
		for _, c := range []Conversation{toolLoop, Plain(turns("q", "a"))} {
			prompt, example := show(template, must(template.Ask(c)).IDs), shown(template, must(template.Examples(c, ExampleOptions{})))[0]
			if want := want && c.Tools != nil; strings.HasPrefix(prompt, "OWN") != want || strings.HasPrefix(example, "OWN") != want {
				t.Errorf("got %q and %q", prompt, example)
			}
		}
	}
	broken := must(open(named("{% if")))
	must(broken.Prompt(turns("q")))
	if _, err := broken.Ask(toolLoop); !strings.Contains(fmt.Sprint(err), "tool_use.jinja") {
		t.Errorf("got %v", err)
	}
}
