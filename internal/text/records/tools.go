package records

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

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

// addTools refuses a second list that is not the same.
func (item *Item) addTools(v Value) error {
	tools, err := parseTools(v)
	if item.Tools == nil {
		item.Tools = tools
	} else if tools != nil && !slices.Equal(tools, item.Tools) {
		return errors.New(`has two lists of "tools" that differ; keep one`)
	}
	return err
}

func isResult(role string) bool { return role == chat.Tool || role == "ipython" }

// parseResult spells out a result that is data: any JSON but null, a string, or a message's parts.
func parseResult(v Value) (string, bool) {
	var parts []struct{ Type string }
	_ = json.Unmarshal(v.JSON, &parts) // anything else has none
	if !v.given() || v.JSON[0] == '"' || slices.ContainsFunc(parts, func(part struct{ Type string }) bool {
		return slices.Contains([]string{"text", "image", "image_url", "audio"}, part.Type)
	}) {
		return parseContent(v)
	}
	value, err1 := render.FromJSON(string(v.JSON), func(string) {})
	text, err2 := render.ToJSON(value)
	return text, err1 == nil && err2 == nil
}

// parseToolFields takes what tools and reasoning add to a message.
func parseToolFields(fields Record, turn *chat.Turn) error {
	reasoning, ok := fields.take("reasoning_content").Text()
	if !ok {
		return errors.New(`whose "reasoning_content" is not text`)
	}
	for _, name := range []string{"reasoning", "thinking"} { // which may also be switches
		if text, _ := fields.firstGiven(name).Text(); text != "" && turn.Role == chat.Assistant && cmp.Or(reasoning, text) == text {
			reasoning, _ = fields.take(name).Text()
		}
	}
	if turn.Reasoning = Clean(reasoning); isResult(turn.Role) {
		turn.CallID, _ = fields.take("tool_call_id").Text()
		turn.Name, _ = fields.take("name").Text()
	}
	if !parseCalls(fields.take("tool_calls", "toolCalls", "function_calls").list(), turn) {
		return errors.New(`whose "tool_calls" are not a list of objects that each have ` + callShape)
	}
	return nil
}

const callShape = `a "name", and "arguments" that are a JSON object or the text of one`

func parseCalls(list []byte, turn *chat.Turn) bool {
	var calls []Record
	if len(list) > 0 && json.Unmarshal(list, &calls) != nil {
		return false
	}
	for _, fields := range calls {
		call, ok := parseCall(fields)
		if !ok {
			return false
		}
		turn.Calls = append(turn.Calls, call)
	}
	return true
}

// parseCall takes the name and arguments from within "function", or else from the call itself.
func parseCall(fields Record) (call chat.Call, ok bool) {
	call.ID, _ = fields.take("id").Text()
	var function Record
	if value := fields.take("function"); value.given() && json.Unmarshal(value.JSON, &function) != nil {
		return call, false
	}
	unknown := false
	for _, r := range []Record{function, fields} {
		name, _ := r.take("name").Text()
		call.Name = cmp.Or(call.Name, name)
		for _, key := range []string{"arguments", "parameters", "args", "input"} {
			if value := r.take(key); value.given() && len(value.list()) > 0 && cmp.Or(call.Arguments, "{}") == "{}" {
				if call.Arguments, ok = value.object(); !ok {
					return call, false
				}
			}
		}
		r.take("type")
		r.take("index")
		unknown = unknown || len(r.unread()) > 0
	}
	// Without arguments, any other key may be what holds them.
	ok = call.Name != "" && (call.Arguments != "" || !unknown)
	call.Arguments = cmp.Or(call.Arguments, "{}")
	return call, ok
}
