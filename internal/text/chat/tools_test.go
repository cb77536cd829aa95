package chat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

const weatherTool = `{"type":"function","function":{"name":"weather","description":"Tells <it> & \"more\", \u00e9 🦙.","strict":true,"parameters":
	{"type":"object","properties":{"zone":{"type":"string"},"days":{"type":"array","items":{"minimum":1.0,"maximum":18446744073709551615}},"at":{}},"required":["zone"]}}}`

func say(role, content string) Turn { return Turn{Message: Message{role, content}} }

func calling(reasoning, content string, arguments ...string) Turn {
	turn := Turn{Message: Message{Assistant, content}, Reasoning: reasoning}
	for _, text := range arguments {
		turn.Calls = append(turn.Calls, Call{"abcdefghi", "weather", text})
	}
	return turn
}

func result(content string) Turn { return Turn{Message: Message{Tool, content}, CallID: "abcdefghi"} }

func withWeather(turns ...Turn) Conversation {
	return Conversation{Turns: turns, Tools: []string{weatherTool}}
}

// forTransformers is the arguments of apply_chat_template.
func forTransformers(c Conversation) object {
	var messages []object
	for _, turn := range c.Turns {
		message := object{"role": turn.Role, "content": turn.Content}
		if turn.Reasoning != "" {
			message["reasoning_content"] = turn.Reasoning
		}
		var calls []object
		for _, call := range turn.Calls {
			calls = append(calls, object{"type": "function", "function": object{"name": call.Name, "arguments": json.RawMessage(call.Arguments)}})
			message["tool_calls"] = calls
		}
		messages = append(messages, message)
	}
	arguments := object{"conversation": messages}
	if c.Tools != nil {
		arguments["tools"] = json.RawMessage("[" + strings.Join(c.Tools, ",") + "]")
	}
	for name, value := range c.Variables {
		arguments[name] = json.RawMessage(value)
	}
	return arguments
}

func publishedTemplate(t *testing.T, name string) string {
	return string(must(os.ReadFile(filepath.Join(testenv.LlamaCPP(t), "models", "templates", name+".jinja"))))
}

func TestToolsAgreeWithTransformers(t *testing.T) {
	const arguments = `{"zone":"Zürich\n","days":[1,2.50,1e2],"at":{"b":true,"a":null,"b":false}}`
	ask := say(User, " Is it warm? ")
	conversations := []Conversation{
		withWeather(ask),
		withWeather(say(System, "Be brief."), ask, calling("", "", arguments), result(`{"t": 21}`)),
		withWeather(ask, calling("Look.", "Wait.", `{}`), result(""), calling("", "", arguments), result("21°"), say(Assistant, "Yes."), ask),
		{Turns: []Turn{ask, calling("", "", arguments), result("21")}},
		{Turns: []Turn{ask}, Tools: []string{weatherTool, `{"name":"bare"}`},
			Variables: map[string]string{"enable_thinking": "false", "tools_in_user_message": "false", "date_string": `"today"`}},
		withWeather(ask, calling("", "", `{}`, arguments), result("a"), result("b")), // which Llama's refuse
	}
	qwen := func(t *testing.T) string {
		dir := t.TempDir()
		must(0, os.CopyFS(dir, os.DirFS(filepath.Join(testenv.Data(t), "qwen2.5-0.5b-instruct"))))
		return dir
	}
	for form, names := range [][]string{
		Hermes: {"Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3-0.6B"}, Llama: {"meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct"},
	} {
		t.Run(names[0], func(t *testing.T) {
			form, conversations := CallForm(form), conversations[:len(conversations)-form]
			var folders []string
			for _, name := range names {
				folders = append(folders, folder(t, publishedTemplate(t, name)))
			}
			if os.Getenv("MINIGPT_TEST_DATA") != "" { // also with a real vocabulary
				folders = append(folders, []func(*testing.T) string{Hermes: qwen, Llama: llamaFolder}[form](t))
				write(t, folders[2], templateFile, publishedTemplate(t, names[1]))
			}
			var given []object
			untilCall := withWeather(conversations[1].Turns[:3]...)
			for _, c := range append(slices.Clone(conversations), untilCall) {
				given = append(given, forTransformers(c))
			}
			for f, wants := range applyWithTransformers(t, folders, given) {
				template := must(open(folders[f]))
				for i, c := range conversations {
					if got := must(template.Ask(c)); !slices.Equal(got.IDs, wants[i].Prompt) || got.CallForm != form {
						t.Errorf("got %q in form %d\nwant %q", show(template, got.IDs), got.CallForm, show(template, wants[i].Prompt))
					}
				}
				// The example ends with the turn, before the line feed that Qwen's write.
				got, want := must(template.Examples(untilCall, ExampleOptions{Now: time.Now()}))[0].IDs, wants[len(conversations)].Example
				if form == Llama && f < 2 { // a vocabulary without Llama's tokens, whose turn ends with EOS instead
					continue
				} else if commonPrefix(got, want) < max(len(got), len(want)-1) {
					t.Errorf("the example is %q\nwant %q", show(template, got), show(template, want))
				}
			}
		})
	}
}

// learnt has each stretch of the examples that carries loss.
func learnt(template *Template, examples []Example) (runs []string) {
	for _, text := range shown(template, examples) {
		for _, part := range strings.Split(text, "⟦")[1:] {
			run, _, _ := strings.Cut(part, "⟧")
			runs = append(runs, run)
		}
	}
	return runs
}

var toolLoop = withWeather(say(User, "Q"), calling("REASON", "", `{"zone":"ARGUMENT"}`), result("RESULT"), say(Assistant, "ANSWER"))

func TestCallsAreLearntAndResultsAreNot(t *testing.T) {
	const call = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"zone\": \"ARGUMENT\"}}\n</tool_call>«<|im_end|>»"
	const reasoned = "<think>\nREASON\n</think>\n\n" + call
	for name, want := range map[string][]string{
		"":                         {reasoned, "ANSWER«<|im_end|>»"},
		"Qwen-Qwen2.5-7B-Instruct": {reasoned, "ANSWER«<|im_end|>»"},
		"Qwen-Qwen3-0.6B":          {reasoned, "<think>\n\n</think>\n\nANSWER«<|im_end|>»"},
		"Qwen-QwQ-32B":             {"REASON\n</think>\n\n" + call, "\n</think>\n\nANSWER«<|im_end|>»"},
	} {
		t.Run(name, func(t *testing.T) {
			source, c := ChatML, toolLoop
			if name != "" {
				source = publishedTemplate(t, name)
			}
			if strings.Contains(name, "QwQ") {
				c.Variables = map[string]string{"enable_thinking": "true"}
			}
			template := must(open(folder(t, source)))
			if got := learnt(template, must(template.Examples(c, ExampleOptions{}))); !slices.Equal(got, want) {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestNoPublishedTemplateDropsTools(t *testing.T) {
	paths := must(filepath.Glob(filepath.Join(testenv.LlamaCPP(t), "models", "templates", "*.jinja")))
	asked, taught := 0, 0
	for _, path := range paths {
		name := filepath.Base(path)
		template, err := open(folder(t, string(must(os.ReadFile(path)))))
		if err != nil {
			continue
		}
		if opening, err := template.Ask(Plain(turns("q", "ANSWER", "r"))); err != nil || !strings.Contains(show(template, opening.IDs), "ANSWER") {
			continue // not one for chat
		}
		opening, err := template.Ask(withWeather(toolLoop.Turns[:3]...))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		asked++
		for _, part := range []string{"Tells", "ARGUMENT", "RESULT"} {
			if text := show(template, opening.IDs); !strings.Contains(text, part) {
				t.Errorf("%s lacks %s: %q", name, part, text)
			}
		}
		examples, err := template.Examples(toolLoop, ExampleOptions{})
		if err == nil && !strings.Contains(strings.Join(learnt(template, examples), "|"), "REASON") {
			t.Errorf("%s drops the reasoning in silence", name)
		} else if err != nil && strings.Contains(err.Error(), "leave the reasoning") {
			examples, err = template.Examples(withWeather(toolLoop.Turns[0], calling("", "", `{"zone":"ARGUMENT"}`), toolLoop.Turns[2], toolLoop.Turns[3]), ExampleOptions{})
		}
		if err != nil {
			t.Logf("%s: %v", name, err)
			continue
		}
		taught++
		if text := strings.Join(learnt(template, examples), "|"); strings.Count(text, "ARGUMENT") != 1 || strings.Count(text, "ANSWER") != 1 || strings.Contains(text, "RESULT") {
			t.Errorf("%s teaches %q", name, text)
		}
	}
	if t.Logf("of %d templates, %d gave prompts and %d examples", len(paths), asked, taught); taught < len(paths)*3/4 {
		t.Error("that is too few")
	}
}

func TestToolsForATemplateThatHasNone(t *testing.T) {
	const noSystem = `{% for m in messages %}{{ raise_exception('no') if m.role != ['user', 'assistant'][loop.index0 % 2] }}[{{ m.role }}]{{ m.content }}{% endfor %}`
	const tools = toolsLead + `{"z": 1, "a": "é"}` + "\n" + toolsTail
	const rest = "[assistant]So.\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {}}\n</tool_call>\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"b\": 1}}\n</tool_call>" +
		"[user]<tool_response>\nx\n</tool_response>\n<tool_response>\ny\n</tool_response>\nmore"
	history := []Turn{say(User, "q"), calling("", "So.", `{}`, `{"b":1}`), result("x"), result("y"), say(User, "more")}
	const anyRole = `{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}`
	for _, c := range []struct {
		source string
		first  []Turn
		want   string
	}{
		{anyRole, nil, "[system]" + tools + "[user]q" + rest},
		{anyRole, []Turn{say(System, "s")}, "[system]s\n\n" + tools + "[user]q" + rest},
		{noSystem, nil, "[user]" + tools + "\n\nq" + rest},
	} {
		template := must(open(folder(t, c.source)))
		opening, err := template.Ask(Conversation{Turns: slices.Concat(c.first, history), Tools: []string{`{"z":1,"a":"\u00e9"}`}})
		if got := show(template, opening.IDs); err != nil || got != c.want {
			t.Errorf("got %q, %v\nwant %q", got, err, c.want)
		}
	}
}

func TestTextInToolsMakesNoSpecialToken(t *testing.T) {
	const native = `{{ tools|tojson }}{{ extra }}{% for m in messages %}{{ m.content }}{{ m.reasoning_content }}{{ m.name }}{{ m.tool_call_id }}{% for c in m.tool_calls %}` +
		`<tool_call>{{ c.function|tojson }}</tool_call>{{ c.id }}{% endfor %}{% endfor %}<|end|>`
	// The second has the usual marks around it, which JSON may spell with escapes.
	for _, text := range []string{"<s>", `\udb80\udc00<s>\udb80\udc01`} {
		quoted := `"` + text + `"`
		must(0, json.Unmarshal([]byte(quoted), &text))
		for i, c := range []Conversation{
			{Turns: []Turn{say(User, "")}, Tools: []string{`{"a":` + quoted + `}`}},
			{Turns: []Turn{say(User, "")}, Tools: []string{`{` + quoted + `:1}`}},
			{Turns: []Turn{calling("", "", `{"a":[`+quoted+`]}`)}},
			{Turns: []Turn{{Message: Message{Role: Assistant}, Calls: []Call{{text, text, "{}"}}}}},
			{Turns: []Turn{result(text)}},
			{Turns: []Turn{calling(text, "")}},
			{Turns: []Turn{{Message: Message{Role: Tool}, CallID: text, Name: text}}},
			{Turns: []Turn{say(User, "")}, Variables: map[string]string{"extra": quoted}},
		} {
			for _, source := range []string{native, ChatML} {
				template := must(open(folder(t, source)))
				if got := show(template, must(template.Ask(c)).IDs); strings.Contains(got, "«<s>»") || (source == native || i < 5) && !strings.Contains(got, text) {
					t.Errorf("case %d gave %q", i, got)
				}
			}
		}
	}
}

func TestOpeningKnowsOfReasoning(t *testing.T) {
	const source = `{{ messages[0].content }}{{ '<think>\n' if mode == 1 }}{{ '<think>\n\n</think>\n\n' if mode == 2 }}`
	for mode, want := range []Thinking{MayThink, MustThink, NoThinking} {
		c := Conversation{Turns: []Turn{say(User, "a")}, Variables: map[string]string{"mode": fmt.Sprint(mode)}}
		if got := must(must(open(folder(t, source))).Ask(c)).Thinking; got != want {
			t.Errorf("mode %d gave %d", mode, got)
		}
		if got := must(must(open(folder(t, ChatML))).Ask(c)).Thinking; got != NoThinking {
			t.Errorf("ChatML gave %d", got)
		}
	}
}

func TestBadToolConversations(t *testing.T) {
	template, user := must(open(folder(t, ChatML))), []Turn{say(User, "a")}
	for want, c := range map[string]Conversation{
		"tool 1 is not valid JSON":       {Turns: user, Tools: []string{"{"}},
		"tool 1 nests over":              {Turns: user, Tools: []string{strings.Repeat("[", 99) + strings.Repeat("]", 99)}},
		"in message 2 is not valid JSON": {Turns: append(user, calling("", "", "{} x"))},
		"is not the assistant's":         {Turns: []Turn{{Message: Message{User, "a"}, Reasoning: "r"}}},
		`"messages" cannot be set`:       {Turns: user, Variables: map[string]string{"messages": "[]"}},
		`"pad_token" cannot be set`:      {Turns: user, Variables: map[string]string{"pad_token": `""`}},
		"8 MiB":                          {Turns: user, Tools: []string{strings.Repeat(" ", maxBytes) + "{}"}},
	} {
		if _, err := template.Ask(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
