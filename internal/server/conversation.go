package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat"
)

var unsupportedInMessages = []unsupported{{"function_call", nil}, {"audio", nil}}

// readConversation returns the prompt that a request's messages and tools make.
func (s *server) readConversation(f *fields, offer offer) chat.Opening {
	c := chat.Conversation{Tools: offer.described}
	f.require("messages")
	for i, item := range f.list("messages", "a list of messages", maxMessages) {
		c.Turns = append(c.Turns, s.readMessage(f.object(fmt.Sprintf("messages[%d]", i), item)))
	}
	if s.template.err != nil {
		f.record(badValue("messages", "%v", s.template.err))
		return chat.Opening{}
	}
	if c.Variables = s.readVariables(f); *f.err != nil {
		return chat.Opening{}
	}
	opening, err := s.template.Ask(c)
	if err != nil {
		f.record(badValue("messages", "%v", err))
	}
	return opening
}

func (s *server) readVariables(f *fields) map[string]string {
	const name = "chat_template_kwargs"
	given := f.object(name, f.values[name])
	if len(given.values) > maxVariables {
		f.fail(name, "has over %d keys; send fewer", maxVariables)
		return nil
	}
	variables := map[string]string{}
	for key, value := range given.values {
		if variables[key] = string(value); s.template.Reserves(key) {
			given.fail(key, "is the server's to set; leave it out")
		}
	}
	return variables
}

func (s *server) readMessage(f *fields) (turn chat.Turn) {
	f.refuse(unsupportedInMessages)
	f.require("role")
	switch turn.Role = f.text("role"); {
	case turn.Role == "developer" && !s.template.hasDeveloper:
		turn.Role = chat.System
	case turn.Role == chat.Tool:
		turn.CallID, turn.Name = f.text("tool_call_id"), f.text("name")
	}
	turn.Reasoning = f.text("reasoning_content")
	for i, item := range f.list("tool_calls", "a list of calls", maxCalls) {
		turn.Calls = append(turn.Calls, readCall(f.object(fmt.Sprintf("tool_calls[%d]", i), item)))
	}
	if len(turn.Calls) == 0 && turn.Reasoning == "" {
		f.require("content")
	}
	turn.Content = readContent(f)
	return turn
}

func readContent(f *fields) string {
	if isString(f.values["content"]) {
		return f.text("content")
	}
	var texts []string
	for i, item := range f.list("content", "a string or a list of text parts", maxParts) {
		part := f.object(fmt.Sprintf("content[%d]", i), item)
		if kind := part.text("type"); kind != "text" {
			part.fail("type", `must be "text", not %.40q; the model reads only text`, kind)
		}
		part.require("text")
		texts = append(texts, part.text("text"))
	}
	return strings.Join(texts, "\n")
}

// readCall takes arguments as OpenAI has them, in a string, or as the object that transformers has.
func readCall(f *fields) chat.Call {
	function := readFunction(f)
	call := chat.Call{ID: f.text("id"), Name: function.text("name"), Arguments: "{}"}
	if isString(function.values["arguments"]) {
		call.Arguments = cmp.Or(strings.TrimSpace(function.text("arguments")), "{}")
	} else if function.has("arguments") {
		call.Arguments = string(function.values["arguments"])
	}
	if call.Arguments[0] != '{' || !json.Valid([]byte(call.Arguments)) {
		function.fail("arguments", "must be the text of a JSON object")
	}
	return call
}
