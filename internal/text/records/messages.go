package records

import (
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

// Messages reads a list of at least one message, each with role and content or from and value.
// It refuses tool calls.
func Messages(v Value) ([]chat.Message, error) {
	turns, err := Shapes{PlainMessages: true}.turns(v)
	messages := make([]chat.Message, len(turns))
	for i, turn := range turns {
		messages[i] = turn.Message
	}
	return messages, err
}

func (o Shapes) turns(v Value) ([]chat.Turn, error) {
	var list []Record
	if json.Unmarshal(v.list(), &list) != nil {
		return nil, errors.New(`has messages that are not a list of objects in JSON, such as [{"role": "user", "content": "..."}]`)
	}
	if len(list) == 0 {
		return nil, errors.New("has an empty list of messages; remove it")
	}
	turns := make([]chat.Turn, len(list))
	for i, fields := range list {
		var err error
		if turns[i], err = o.parseTurn(fields); err != nil {
			return nil, fmt.Errorf("has a message (number %d) %w", i+1, err)
		}
	}
	return turns, nil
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
	written, _ := fields.firstGiven("role", "from").Text()
	role := strings.ToLower(strings.TrimSpace(written))
	if alias, ok := roleAliases[role]; ok {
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
	given := fields.firstGiven("content", "value")
	content, ok := parseContent(given)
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
