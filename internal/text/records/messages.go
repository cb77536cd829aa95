package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat"
)

// roleAliases are ShareGPT's and Gemini's names.
var roleAliases = map[string]string{
	"human": chat.User, "gpt": chat.Assistant, "chatgpt": chat.Assistant, "bard": chat.Assistant, "bing": chat.Assistant, "model": chat.Assistant,
}

// toolRoleAliases are LLaMA-Factory's.
var toolRoleAliases = map[string]string{"function_call": chat.Assistant, "observation": chat.Tool}

// Messages reads a list of at least one message, each with role and content or from and value.
// It refuses tool calls.
func Messages(v Value) ([]chat.Message, error) {
	var item Item
	err := Shapes{PlainMessages: true}.addTurns(&item, v)
	messages := make([]chat.Message, len(item.Turns))
	for i, turn := range item.Turns {
		messages[i] = turn.Message
	}
	return messages, err
}

func (o Shapes) addTurns(item *Item, v Value) error {
	var list []Record
	if json.Unmarshal(v.list(), &list) != nil {
		return errors.New(`has messages that are not a list of objects in JSON, such as [{"role": "user", "content": "..."}]`)
	}
	if len(list) == 0 {
		return errors.New("has an empty list of messages; remove it")
	}
	for i, fields := range list {
		turn, err := o.parseTurn(fields)
		if err != nil {
			return fmt.Errorf("has a message (number %d) %w", i+1, err)
		}
		if !o.PlainMessages && (turn.Role == chat.System || turn.Role == "developer") {
			if err := item.addTools(fields.take("tools", "functions")); err != nil {
				return err
			}
		}
		item.Turns, item.Unread = append(item.Turns, turn), append(item.Unread, fields.unread()...)
	}
	return nil
}

// take is firstGiven, and removes that field.
func (r Record) take(names ...string) Value {
	for _, name := range names {
		if key, ok := r.key(name); ok && r[key].given() {
			defer delete(r, key)
			return r[key]
		}
	}
	return Value{}
}

// unread names the fields that have not been taken, and are not null.
func (r Record) unread() []string {
	return slices.DeleteFunc(r.Names(), func(name string) bool { return !r[name].given() })
}

// firstGiven is the first of the named fields that is not null.
func (r Record) firstGiven(names ...string) (value Value) {
	for _, name := range names {
		if value, _ = r.Field(name); value.given() {
			break
		}
	}
	return value
}

func (o Shapes) parseTurn(fields Record) (chat.Turn, error) {
	written, _ := fields.take("role", "from").Text()
	role := strings.ToLower(strings.TrimSpace(written))
	if alias, ok := roleAliases[role]; ok {
		role = alias
	}
	onlyCalls := role == "function_call"
	if alias, ok := toolRoleAliases[role]; ok && !o.PlainMessages {
		role = alias
	}
	switch {
	case role == "":
		return chat.Turn{}, fmt.Errorf(`with no "role" or "from" string, only the fields %s`, ListNames(fields.Names()))
	case !slices.Contains(chat.Roles, role):
		return chat.Turn{}, fmt.Errorf("whose role %.40q is none of %s, human, gpt", written, strings.Join(chat.Roles, ", "))
	}
	// To pass over these would teach something other than the record says.
	for _, name := range []string{"function_call", "tool_calls"}[:1+numberIf(o.PlainMessages, 1)] {
		var calls []json.RawMessage
		if value := fields[name]; value.given() && (json.Unmarshal(value.JSON, &calls) != nil || len(calls) > 0) {
			return chat.Turn{}, fmt.Errorf("with %q, which is not supported", name)
		}
	}
	if value, weight := fields["weight"], 0.0; value.given() && (json.Unmarshal(value.JSON, &weight) != nil || weight != 1) {
		return chat.Turn{}, errors.New(`with a "weight" other than 1, which is not supported`)
	}
	if string(fields["train"].JSON) == "false" {
		return chat.Turn{}, errors.New(`with "train": false, which is not supported`)
	}
	turn := chat.Turn{Message: chat.Message{Role: role}}
	if !o.PlainMessages {
		if err := parseToolFields(fields, &turn); err != nil {
			return chat.Turn{}, err
		}
	}
	given, parse := fields.take("content", "value"), parseContent
	if onlyCalls {
		calls := bytes.TrimSpace(given.list())
		if !bytes.HasPrefix(calls, []byte("[")) {
			calls = fmt.Appendf(nil, "[%s]", calls)
		}
		if !parseCalls(calls, &turn) || turn.Calls == nil {
			return chat.Turn{}, errors.New(`whose role is "function_call", but whose value is not JSON with ` + callShape)
		}
		return turn, nil
	} else if isResult(role) && !o.PlainMessages {
		parse = parseResult
	}
	content, ok := parse(given)
	if !ok && (given.given() || len(turn.Calls) == 0) {
		return chat.Turn{}, errors.New(`whose "content" is missing or is not text`)
	}
	turn.Content = Clean(content)
	return turn, nil
}

// parseContent takes a string, or a list of parts that are all text.
func parseContent(value Value) (content string, ok bool) {
	if content, ok = value.Text(); ok {
		return content, value.given()
	}
	var parts []struct {
		Type string  `json:"type"`
		Text *string `json:"text"`
	}
	if json.Unmarshal(value.JSON, &parts) != nil {
		return "", false
	}
	var joined strings.Builder
	for _, part := range parts {
		if part.Type != "text" || part.Text == nil {
			return "", false
		}
		joined.WriteString(*part.Text)
	}
	return joined.String(), true
}

// Clean drops leading byte order marks, and turns CRLF into LF.
func Clean(text string) string {
	return strings.ReplaceAll(strings.TrimLeft(text, "\ufeff"), "\r\n", "\n")
}
