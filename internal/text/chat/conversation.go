package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/text/chat/render"
)

// The markers around reasoning.
const ThinkOpen, ThinkClose = "<think>", "</think>"

// A Turn is a message, with what tools and reasoning add to it.
type Turn struct {
	Message
	// Reasoning and Calls are the assistant's.
	Reasoning string
	Calls     []Call
	// CallID and Name say which call a tool's result answers.
	CallID, Name string

	// number is the message's place before any adaptation, and lessons what an example must teach of it.
	number  int
	lessons []lesson
}

// A Call asks for a tool to be run.
type Call struct {
	ID, Name string
	// Arguments is a JSON object.
	Arguments string
}

// Texts are all that the turn holds but its role: the content, and then the rest unless that is empty.
func (t Turn) Texts() []string {
	texts := []string{t.Content}
	if t.Reasoning != "" || t.CallID != "" || t.Name != "" || len(t.Calls) > 0 {
		texts = append(texts, t.Reasoning, t.CallID, t.Name)
	}
	for _, call := range t.Calls {
		texts = append(texts, call.ID, call.Name, call.Arguments)
	}
	return texts
}

// A Conversation is all that a template is given.
type Conversation struct {
	Turns []Turn
	// Tools are JSON objects, which the template sees with their keys in order.
	Tools []string
	// Variables are further names for the template, such as enable_thinking, with values in JSON.
	Variables map[string]string
}

// Texts are those of the turns, and then the tools.
func (c Conversation) Texts() (texts []string) {
	for _, turn := range c.Turns {
		texts = append(texts, turn.Texts()...)
	}
	return append(texts, c.Tools...)
}

// Plain is the conversation of nothing but these messages.
func Plain(messages []Message) Conversation {
	turns := make([]Turn, len(messages))
	for i, message := range messages {
		turns[i].Message = message
	}
	return Conversation{Turns: turns}
}

// Reserves reports whether a name cannot be among a conversation's Variables.
func (t *Template) Reserves(name string) bool {
	return t.tokenNames[name] != "" || slices.Contains([]string{
		"messages", "tools", "add_generation_prompt", "bos_token", "eos_token",
		"chat_template", "continue_final_message", // which transformers takes as options
	}, name)
}

// conversation is a checked Conversation, and what all renderings of it share.
type conversation struct {
	*Template
	ExampleOptions
	turns []Turn
	// values are the turns as the template sees them, and variables the rest, each name before its value.
	values, variables []any
	marking           *marking
}

func (c Conversation) check() error {
	if len(c.Turns) == 0 {
		return errors.New("the conversation is empty; give it a message")
	}
	size := 0
	for _, text := range slices.Concat(c.Tools, slices.Collect(maps.Values(c.Variables))) {
		size += len(text)
	}
	for i, turn := range c.Turns {
		for _, text := range turn.Texts() {
			if size += len(text); i >= maxMessages || size > maxBytes {
				return fmt.Errorf("the conversation has over %d messages or %d MiB; shorten it", maxMessages, maxBytes>>20)
			} else if !utf8.ValidString(text) {
				return fmt.Errorf("message %d is not UTF-8 text; convert it to UTF-8", i+1)
			}
		}
		switch {
		case !slices.Contains(Roles, turn.Role):
			return fmt.Errorf("message %d has the role %.40q; use one of %s", i+1, turn.Role, strings.Join(Roles, ", "))
		case turn.Role != Assistant && (len(turn.Calls) > 0 || turn.Reasoning != ""):
			return fmt.Errorf("message %d has tool calls or reasoning, but is not the assistant's; move them", i+1)
		}
	}
	return nil
}

func (t *Template) begin(given Conversation, o ExampleOptions) (*conversation, error) {
	return t.beginAdapted(given, adaptation{}, o)
}

func (t *Template) beginAdapted(given Conversation, a adaptation, o ExampleOptions) (*conversation, error) {
	if err := given.check(); err != nil {
		return nil, err
	}
	var r valueReader
	given = a.apply(given, &r)
	c := &conversation{Template: t, ExampleOptions: o, turns: given.Turns, values: make([]any, len(given.Turns))}
	for i, turn := range given.Turns {
		c.values[i] = r.turn(turn, i)
	}
	var tools any
	if len(given.Tools) > 0 {
		tools = r.tools(given.Tools)
	}
	c.variables = []any{"tools", tools}
	if _, ok := given.Variables["documents"]; !ok {
		c.variables = append(c.variables, "documents", nil)
	}
	for _, name := range slices.Sorted(maps.Keys(given.Variables)) {
		if t.Reserves(name) {
			return nil, fmt.Errorf("the template's variable %q cannot be set; leave it out", name)
		}
		c.variables = append(c.variables, name, r.value(given.Variables[name], "the variable %.40q", name))
	}
	if r.err == nil {
		c.marking, r.err = t.markingFor(r.texts)
	}
	return c, r.err
}

// valueReader makes a template's values. It keeps the first fault, and every text that it has met.
type valueReader struct {
	texts []string
	err   error
}

// value decodes JSON, which errors call by the formatted name.
func (r *valueReader) value(text, format string, name any) any {
	value, err := render.FromJSON(text, func(text string) { r.texts = append(r.texts, text) })
	if err != nil && r.err == nil {
		r.err = fmt.Errorf(format+" %w; mend it", name, err)
	}
	return value
}

func (r *valueReader) tools(tools []string) []any {
	values := make([]any, len(tools))
	for i, tool := range tools {
		values[i] = r.value(tool, "tool %d", i+1)
	}
	return values
}

func (r *valueReader) arguments(call Call, turn int) any {
	return r.value(call.Arguments, "the text of a call's arguments in message %d", turn+1)
}

// turn leaves out the keys that are not in use, since templates ask whether they are there.
func (r *valueReader) turn(turn Turn, index int) *render.Dict {
	r.texts = append(r.texts, turn.Texts()...)
	given := func(pairs []any, key, text string) []any {
		if text == "" {
			return pairs
		}
		return append(pairs, key, text)
	}
	pairs := []any{"role", turn.Role, "content", turn.Content}
	pairs = given(given(given(pairs, "reasoning_content", turn.Reasoning), "tool_call_id", turn.CallID), "name", turn.Name)
	var calls []any
	for _, call := range turn.Calls {
		function := render.NewDict("name", call.Name, "arguments", r.arguments(call, index))
		calls = append(calls, render.NewDict(append(given(nil, "id", call.ID), "type", "function", "function", function)...))
	}
	if calls != nil {
		pairs = append(pairs, "tool_calls", calls)
	}
	return render.NewDict(pairs...)
}

// render returns the marked text of some messages.
func (c *conversation) render(messages []any, generationPrompt bool) (string, error) {
	own := c.marking.templateText
	if c.ParseSpecial {
		own = c.unmarked
	}
	variables := slices.Concat([]any{"messages", messages, "add_generation_prompt", generationPrompt}, own.variables, c.variables)
	text, err := c.compiled.Render(own.literals, render.NewDict(variables...), c.Now)
	if err != nil {
		return "", fmt.Errorf("the chat template failed: %w; change the messages or the template", err)
	}
	if c.ParseSpecial {
		text = c.marking.mark(text)
	}
	return text, nil
}
