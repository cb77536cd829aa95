package records

import (
	"encoding/json"
	"errors"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/chat/render"
)

// parseTools takes a list of objects, or the text of one.
func parseTools(v Value) (tools []string, err error) {
	var list []Value
	if text := v.list(); v.given() && len(text) > 0 && json.Unmarshal(text, &list) != nil {
		list = []Value{{}}
	}
	for _, item := range list {
		tool, ok := item.object()
		if !ok {
			return nil, errors.New(`has "tools" that are not a list of objects in JSON, such as [{"type": "function", "function": {...}}]; mend or remove them`)
		}
		tools = append(tools, tool)
	}
	return tools, nil
}

// object is a JSON object, or the text of one, spelt in one way whatever its container.
func (v Value) object() (string, bool) {
	value, err := render.FromJSON(string(v.list()), func(string) {})
	if _, isObject := value.(*render.Dict); err != nil || !isObject {
		return "", false
	}
	text, err := render.ToJSON(value)
	return text, err == nil
}

// parseToolFields reads what tools and reasoning add to a message.
func parseToolFields(fields Record, turn *chat.Turn) error {
	reasoning, ok := fields.firstGiven("reasoning_content").Text()
	if !ok {
		return errors.New(`whose "reasoning_content" is not text`)
	}
	if turn.Reasoning = Clean(reasoning); turn.Role == chat.Tool || turn.Role == "ipython" {
		turn.CallID, _ = fields.firstGiven("tool_call_id").Text()
		turn.Name, _ = fields.firstGiven("name").Text()
	}
	var calls []Record
	if text := fields.firstGiven("tool_calls").list(); len(text) > 0 && json.Unmarshal(text, &calls) != nil {
		return errors.New(`whose "tool_calls" are not a list of objects`)
	}
	for _, fields := range calls {
		call, ok := parseCall(fields)
		if !ok {
			return errors.New(`whose "tool_calls" do not each have a "name", and "arguments" that are a JSON object or the text of one`)
		}
		turn.Calls = append(turn.Calls, call)
	}
	return nil
}

// parseCall takes the name and arguments from within "function", or else from the call itself.
func parseCall(fields Record) (call chat.Call, ok bool) {
	call.ID, _ = fields.firstGiven("id").Text()
	if function := fields.firstGiven("function"); function.given() {
		if fields = nil; json.Unmarshal(function.JSON, &fields) != nil {
			return call, false
		}
	}
	call.Name, _ = fields.firstGiven("name").Text()
	call.Arguments, ok = "{}", true
	if arguments := fields.firstGiven("arguments", "parameters"); len(arguments.list()) > 0 && arguments.given() {
		call.Arguments, ok = arguments.object()
	}
	return call, ok && call.Name != ""
}
