package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat"
)

// Conversation is the messages of one record, at least one.
type Conversation []chat.Message

func parseConversation(field json.RawMessage) (Conversation, error) {
	var messages []map[string]json.RawMessage
	if json.Unmarshal(field, &messages) != nil {
		return nil, errors.New(`has "messages" that are not a list of objects`)
	}
	if len(messages) == 0 {
		return nil, errors.New(`has an empty list of "messages"`)
	}
	conversation := make(Conversation, len(messages))
	for i, fields := range messages {
		var err error
		if conversation[i], err = parseMessage(fields); err != nil {
			return nil, fmt.Errorf("has a message (number %d) %w", i+1, err)
		}
	}
	return conversation, nil
}

func parseMessage(fields map[string]json.RawMessage) (chat.Message, error) {
	var role string
	if json.Unmarshal(fields["role"], &role) != nil {
		return chat.Message{}, errors.New(`with no "role" string`)
	}
	if !slices.Contains(chat.Roles, role) {
		return chat.Message{}, fmt.Errorf("whose role %.40q is none of %s", role, strings.Join(chat.Roles, ", "))
	}
	// To pass over these would teach something other than the record says.
	for _, name := range []string{"tool_calls", "function_call"} {
		var calls []json.RawMessage
		if given(fields[name]) && (json.Unmarshal(fields[name], &calls) != nil || len(calls) > 0) {
			return chat.Message{}, fmt.Errorf("with %q, which is not supported", name)
		}
	}
	if weight := 0.0; given(fields["weight"]) && (json.Unmarshal(fields["weight"], &weight) != nil || weight != 1) {
		return chat.Message{}, errors.New(`with a "weight" other than 1, which is not supported`)
	}
	content, ok := parseContent(fields["content"])
	if !ok {
		return chat.Message{}, errors.New(`whose "content" is missing or is not text`)
	}
	return chat.Message{Role: role, Content: clean(content)}, nil
}

// parseContent takes a string, or a list of parts that are all text.
func parseContent(field json.RawMessage) (content string, ok bool) {
	if !given(field) {
		return "", false
	}
	if json.Unmarshal(field, &content) == nil {
		return content, true
	}
	var parts []struct {
		Type string  `json:"type"`
		Text *string `json:"text"`
	}
	if json.Unmarshal(field, &parts) != nil {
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

func given(field json.RawMessage) bool { return field != nil && string(field) != "null" }
