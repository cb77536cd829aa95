package server

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
)

// toolReplies are by the last byte of a prompt, which after a tool's result is '>'.
var toolReplies = map[byte][]string{
	'1': {"<tool_", "call>\n{\"name\": \"we", "ather\", \"arguments\": {\"city\"", ": \"Oslo\"}}\n</tool_call>"},
	'2': {"<thi", "nk>\nTwo ", "cities.\n</th", "ink>\n\nI will look.\n<", "tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>\n",
		"<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Z\xc3", "\xbcrich\"}}\n</tool_call>"},
	'3': {"<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": ", "3}}\n</tool_call>"},
	'4': {"<tool_call>{'name': ", "'weather'}</tool_call>"},
	'5': {"<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>",
		"\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Zürich\"}}\n</tool_call>"},
	'6': {"<tool_call>\n{\"name\": \"weather\", \"arguments\": {}}\n</tool", "_call>"},
	'L': {`{"name": "weather", `, `"parameters": {"city": "Oslo"}}`},
	'M': {`{"name": "weather", "parameters": {"town": 3}}`},
	'R': {"Hm.\n", "</think>\n\n", `{"city": "Oslo"}`},
	'>': {"It is ", "warm."},
}

const (
	citySchema  = `{"type": "object", "properties": {"city": {"enum": ["Oslo", "Zürich"]}}, "required": ["city"]}`
	weatherTool = `{"type": "function", "function": {"name": "weather", "parameters": ` + citySchema + `}}`
	withWeather = `"tools": [` + weatherTool + `]`
	// llamaTemplate writes calls as Llama 3's does, and only one in a message.
	llamaTemplate = `{{ tools|tojson }}{% for m in messages %}{{ raise_exception('one') if m.tool_calls|length > 1 }}{{ m.content }}{% for c in m.tool_calls %}` +
		`{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments|tojson }}}{% endfor %}{% endfor %}`
	thinkingTemplate = `{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}{{ '<think>' if enable_thinking }}`
)

// answer is a choice, with each call as its name and arguments.
type answer struct {
	reasoning, content, calls, finish string
}

// ask sends a chat with and without streaming, through the official client, and demands the same answer.
func (r *running) ask(content, fields string) answer {
	r.t.Helper()
	body := fmt.Sprintf(`{"temperature": 0, "seed": 1, "max_tokens": 600, "messages": [{"role": "user", "content": %q}], %s`, content, fields)
	describe := func(choice openai.ChatCompletionChoice, reasoning string) answer {
		var calls []string
		ids := map[string]bool{"": true}
		for _, call := range choice.Message.ToolCalls {
			if ids[call.ID] || call.Type != "function" {
				r.t.Errorf("a call has the id %q and the type %q", call.ID, call.Type)
			}
			ids[call.ID], calls = true, append(calls, call.Function.Name+call.Function.Arguments)
		}
		return answer{reasoning, choice.Message.Content, strings.Join(calls, "\x00"), choice.FinishReason}
	}
	reasoningOf := func(raw string) string {
		var message struct {
			Text string `json:"reasoning_content"`
		}
		must(0, json.Unmarshal([]byte(raw), &message))
		return message.Text
	}
	chats := r.client.Chat.Completions
	response, err := chats.New(r.t.Context(), openai.ChatCompletionNewParams{}, option.WithRequestBody("application/json", []byte(body+"}")))
	if err != nil {
		r.t.Fatalf("%s: %v", fields, err)
	}
	whole := describe(response.Choices[0], reasoningOf(response.Choices[0].Message.RawJSON()))
	stream := chats.NewStreaming(r.t.Context(), openai.ChatCompletionNewParams{}, option.WithRequestBody("application/json", []byte(body+`, "stream": true}`)))
	var sum openai.ChatCompletionAccumulator
	reasoning := ""
	for stream.Next() {
		if !sum.AddChunk(stream.Current()) {
			r.t.Errorf("the accumulator refused %s", stream.Current().RawJSON())
		}
		reasoning += reasoningOf(stream.Current().Choices[0].Delta.RawJSON())
	}
	if streamed := describe(sum.Choices[0], reasoning); stream.Err() != nil || streamed != whole {
		r.t.Errorf("%s: streamed %q, %v; unstreamed %q", fields, streamed, stream.Err(), whole)
	}
	return whole
}

func TestCallsAndReasoningComeBack(t *testing.T) {
	const oslo, zurich = `weather{"city": "Oslo"}`, `weather{"city": "Zürich"}`
	text := func(key byte) string { return strings.Join(toolReplies[key], "") }
	strict := strings.Replace(withWeather, `"name"`, `"strict": true, "name"`, 1)
	hermes, llama := start(t, setup{replies: toolReplies}), start(t, setup{replies: toolReplies, template: llamaTemplate})
	for _, c := range []struct {
		server          *running
		content, fields string
		want            answer
	}{
		{hermes, "1", withWeather, answer{"", "", oslo, "tool_calls"}},
		{hermes, "1", withWeather + `, "tool_choice": "required"`, answer{"", "", oslo, "tool_calls"}},
		{hermes, "1", withWeather + `, "tool_choice": "none"`, answer{"", text('1'), "", "stop"}},
		{hermes, "1", withWeather + `, "max_tokens": 2`, answer{"", "<tool_call>\n{\"name\": \"we", "", "length"}},
		{hermes, "2", withWeather, answer{"Two cities.", "I will look.", oslo + "\x00" + zurich, "tool_calls"}},
		{hermes, "2", strict, answer{"Two cities.", "I will look.", oslo + "\x00" + zurich, "tool_calls"}},
		{hermes, "2", withWeather + `, "parallel_tool_calls": false`, answer{"Two cities.", "I will look.", oslo, "tool_calls"}},
		{hermes, "2", withWeather + `, "max_tokens": 5`, answer{"Two cities.", "I will look.", oslo, "length"}},
		{hermes, "2", `"max_tokens": 2`, answer{"Two", "", "", "length"}},
		{hermes, "6", withWeather + `, "max_tokens": 1`, answer{"", "", "weather{}", "length"}},
		{hermes, "3", withWeather, answer{"", "", `weather{"city": 3}`, "tool_calls"}},
		{hermes, "4", withWeather, answer{"", text('4'), "", "stop"}},
		{hermes, "5", withWeather + `, "tool_choice": "required"`, answer{"", "", oslo, "tool_calls"}},
		{hermes, "5", withWeather + `, "tool_choice": "required", "parallel_tool_calls": true`, answer{"", "", oslo + "\x00" + zurich, "tool_calls"}},
		{hermes, ">", strict, answer{"", "It is warm.", "", "stop"}},
		{hermes, "L", withWeather, answer{"", text('L'), "", "stop"}},
		{llama, "L", withWeather, answer{"", "", oslo, "tool_calls"}},
		{llama, "L", strict, answer{"", "", oslo, "tool_calls"}},
		{llama, "L", strict + `, "response_format": {"type": "json_object"}`, answer{"", "", oslo, "tool_calls"}},
		{llama, "M", strict + `, "response_format": {"type": "json_object"}`, answer{"", text('M'), "", "stop"}},
		{llama, ">", strict, answer{"", "It is warm.", "", "stop"}},
	} {
		if got := c.server.ask(c.content, c.fields); got != c.want {
			t.Errorf("%s with %s gave %q", c.content, c.fields, got)
		}
	}
	if got := hermes.ask("3", strict+`, "temperature": 1`); !strings.Contains(got.calls, "Oslo") && !strings.Contains(got.calls, "rich") {
		t.Errorf("a strict tool let through %q", got)
	}
	for _, none := range []string{``, `, "parameters": null`, `, "parameters": { }`} {
		got := hermes.ask("1", `"tool_choice": "required", "logit_bias": {"125": 5}, "tools": [{"function": {"name": "weather"`+none+`}}]`)
		if strings.Join(strings.Fields(got.calls), "") != "weather{}" {
			t.Errorf("no parameters, spelt %q, gave %q", none, got)
		}
	}
	if _, text, _ := hermes.call(chats, `{"messages": [{"role": "user", "content": "1"}], `+withWeather+`}`); !strings.Contains(text, `"content":null`) {
		t.Errorf("a reply of only a call is %s", text)
	}
}

func TestAGrammarStartsAfterReasoning(t *testing.T) {
	const format = `"response_format": {"type": "json_schema", "json_schema": {"schema": ` + citySchema + `}}`
	replies := map[byte][]string{'>': toolReplies['R'], '?': {"<think>So", ".</think>", `{"city": "Zürich"}`}}
	r := start(t, setup{replies: replies, template: thinkingTemplate})
	if got := r.ask("a", format+`, "chat_template_kwargs": {"enable_thinking": true}`); got != (answer{"Hm.", `{"city": "Oslo"}`, "", "stop"}) {
		t.Errorf("after a prompt that opens the reasoning: %q", got)
	}
	if got := r.ask("?", format); got != (answer{"So.", `{"city": "Zürich"}`, "", "stop"}) {
		t.Errorf("after a prompt that does not: %q", got)
	}
}

// A model of random weights can keep these promises only through the grammar.
func TestPromisesHoldOnAnyModel(t *testing.T) {
	const schema = `{"type": "object", "properties": {"s": {"type": "string", "maxLength": 5}, "n": {"type": "integer", "minimum": 3, "maximum": 7}}, "required": ["s", "n"]`
	const tools = `"tools": [{"function": {"name": "f", "parameters": ` + schema + `}}}, {"function": {"name": "g"}}], `
	const format = `"response_format": {"type": "json_schema", "json_schema": {"schema": ` + schema + `, "additionalProperties": false}}}`
	valid := func(text string) bool {
		var fields map[string]any
		err := json.Unmarshal([]byte(text), &fields)
		s, isText := fields["s"].(string)
		n, _ := fields["n"].(float64)
		return err == nil && len(fields) == 2 && isText && utf8.RuneCountInString(s) <= 5 && n >= 3 && n <= 7 && n == math.Trunc(n)
	}
	validCalls := func(a answer) bool {
		return a.finish == "tool_calls" && a.content == "" && !slices.ContainsFunc(strings.Split(a.calls, "\x00"), func(call string) bool {
			return strings.Join(strings.Fields(call), "") != "g{}" && (call[0] != 'f' || !valid(call[1:]))
		})
	}
	for _, s := range []setup{{}, {template: llamaTemplate}, {sentencePiece: true}} {
		s.seeded, s.replies = true, map[byte][]string{0: {`":`, `"}`}}
		r := start(t, s)
		for seed := range 4 {
			sampling := fmt.Sprintf(`, "temperature": 1.5, "top_k": 0, "top_p": 1, "seed": %d, "max_tokens": 3000`, seed)
			if got := r.ask("a", format+sampling); got.finish != "stop" || !valid(got.content) {
				t.Errorf("a schema gave %q", got)
			}
			if got := r.ask("a", tools+`"tool_choice": "required", "parallel_tool_calls": true`+sampling); !validCalls(got) {
				t.Errorf("required gave %q", got)
			}
			if got := r.ask("a", tools+`"tool_choice": {"type": "function", "function": {"name": "f"}}`+sampling); !validCalls(got) || !valid(got.calls[1:]) {
				t.Errorf("a name gave %q", got)
			}
			if got := r.ask("a", tools+format+sampling); !validCalls(got) && (got.finish != "stop" || !valid(got.content)) {
				t.Errorf("tools and a schema gave %q", got)
			}
			var completed struct{ Choices []struct{ Text string } }
			if _, text, _ := r.call(completions, withPrompt(format+sampling)); json.Unmarshal([]byte(text), &completed) != nil || len(completed.Choices) != 1 || !valid(completed.Choices[0].Text) {
				t.Errorf("a completion gave %s", text)
			}
		}
		if got := r.ask("a", `"response_format": {"type": "json_object"}, "logit_bias": {"125": 100}`); got.finish != "stop" || strings.Join(strings.Fields(got.content), "") != "{}" {
			t.Errorf("json_object gave %q", got)
		}
		r.awaitIdle()
	}
}

func TestRefusedSchemasNameTheirPlace(t *testing.T) {
	r := start(t, setup{replies: toolReplies})
	const lacking = `{"type": "object", "properties": {"a": {"multipleOf": 3}}}`
	for schema, want := range map[string]string{
		lacking: "#/properties/a/multipleOf",
		`{"type": "object", "required": ["a"], "properties": {"a": {"type": "integer", "minimum": 2, "maximum": 1}}}`: "#/properties/a",
		`{"properties": {"a": {"type": "word"}}}`:                 "#/properties/a",
		`{"$ref": "` + r.url + `/health"}`:                        "nothing is fetched",
		`{"description": "` + strings.Repeat("a", 300<<10) + `"}`: "limit",
	} {
		for _, fields := range []string{
			`"response_format": {"type": "json_schema", "json_schema": {"schema": ` + schema + `}}`,
			`"tool_choice": "required", "tools": [{"function": {"name": "f", "parameters": ` + schema + `}}]`,
		} {
			if status, text, _ := r.call(chats, withMessages(fields)); status != 400 || !strings.Contains(text, want) {
				t.Errorf("%.200s gave %d %.300s", fields, status, text)
			}
		}
	}
	for _, fields := range []string{`}}]`, `, "strict": false}}], "tool_choice": "required"`} {
		if got := r.ask("1", `"tools": [{"function": {"name": "weather", "parameters": `+lacking+fields); got.finish != "tool_calls" {
			t.Errorf("%s gave %q", fields, got)
		}
	}
}

func TestToolsAndHistoryReachTheTemplate(t *testing.T) {
	const body = `{"tools": [{"function": {"parameters": {"z": 1, "a": "<|endoftext|>"}, "name": "f"}}], "messages": [{"role": "user", "content": "q"},
		{"role": "assistant", "content": null, "reasoning_content": "why", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"z\":1,\"a\":2}"}},
		{"id": "2", "function": {"name": "f", "arguments": ""}}]}, {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "r"}]}]}`
	const tool = `{"function": {"parameters": {"z": 1, "a": "<|endoftext|>"}, "name": "f"}}`
	for template, parts := range map[string][]string{
		llamaTemplate:    {"[" + tool + `]q{"name": "f", "parameters": {"z": 1, "a": 2}}{"name": "f", "parameters": {}}r`},
		thinkingTemplate: {tool, "qwhy<tool_call>\n" + `{"name": "f", "arguments": {"z": 1, "a": 2}}`, "<tool_response>\nr\n"},
	} {
		r := start(t, setup{template: template})
		var got struct{ Tokens []int32 }
		_, text, _ := r.call("/tokenize", body)
		must(0, json.Unmarshal([]byte(text), &got))
		for _, part := range parts {
			if prompt := must(r.Tokenizer.Decode(got.Tokens)); !strings.Contains(prompt, part) || slices.Contains(got.Tokens, testmodel.EOS) {
				t.Errorf("%q lacks %q, or has a special token: %.200s", prompt, part, text)
			}
		}
	}
}

func TestSchemaCacheIsBounded(t *testing.T) {
	var cache schemaCache
	for i, compiled := 0, int64(0); compiled < 2*allCachedGrammarBytes; i++ {
		schema := fmt.Sprintf(`{"const": "%s%d"}`, strings.Repeat("x", 20_000), i)
		first, held := must(cache.compile(schema)), int64(0)
		for _, g := range cache.byText {
			held += g.Size()
		}
		if compiled += first.Size(); must(cache.compile(schema)) != first || held > allCachedGrammarBytes {
			t.Fatalf("schema %d is compiled twice, or the cache holds %d bytes", i, held)
		}
	}
}
