// Package chat turns conversations into token ids through a model's own template.
//
// A [Template] gives the ids of transformers' apply_chat_template, except that the
// text of a special token in a message stays plain text. A conversation has up to
// 2,000 messages and 8 MiB.
package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat/render"
)

const (
	maxMessages = 2000
	maxBytes    = 8 << 20
)

// The usual roles.
const (
	System    = "system"
	User      = "user"
	Assistant = "assistant"
)

// Roles are all that a message may have.
var Roles = []string{System, User, Assistant, "tool", "developer", "ipython"}

// Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// ChatML is a template for models that have none.
const ChatML = `{% for message in messages %}
{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}
{{ '<|im_start|>assistant' }}
{% endif %}
`

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	tokenizer  *bpe.Tokenizer
	compiled   *render.Template
	tokenNames map[string]string
	specials   specials
	usual      *marking // for all conversations that lack its marks
	unmarked   templateText
	usesDate   bool
	ending     func() (ending, error)
}

// UsesDate reports whether the template may write the date.
func (t *Template) UsesDate() bool { return t.usesDate }

// Prompt returns the ids of the messages and of the start of the assistant's reply.
func (t *Template) Prompt(messages []Message) ([]int32, error) {
	return t.PromptWith(messages, PromptOptions{})
}

// PromptOptions vary a prompt.
type PromptOptions struct {
	// Continue takes the last message for the start of the reply.
	Continue bool
}

// PromptWith is Prompt with options.
func (t *Template) PromptWith(messages []Message, o PromptOptions) ([]int32, error) {
	c, err := t.begin(messages, ExampleOptions{Now: time.Now()})
	if err != nil {
		return nil, err
	}
	begun := ""
	if last := len(messages) - 1; o.Continue {
		c.values, begun = c.values[:last], messages[last].Content
	}
	text, err := c.render(c.values, true)
	if err != nil {
		return nil, err
	}
	return c.encode(c.marking, text+begun, nil)
}

// conversation is checked messages, and what all renderings of them share.
type conversation struct {
	*Template
	ExampleOptions
	messages []Message
	values   []any // the messages as the template sees them
	marking  *marking
}

func (t *Template) begin(messages []Message, o ExampleOptions) (*conversation, error) {
	if len(messages) == 0 {
		return nil, errors.New("the conversation is empty; give it a message")
	}
	size, values := 0, make([]any, len(messages))
	for i, message := range messages {
		switch size += len(message.Content); {
		case i >= maxMessages || size > maxBytes:
			return nil, fmt.Errorf("the conversation has over %d messages or %d MiB; shorten it", maxMessages, maxBytes>>20)
		case !slices.Contains(Roles, message.Role):
			return nil, fmt.Errorf("message %d has the role %.40q; use one of %s", i+1, message.Role, strings.Join(Roles, ", "))
		case !utf8.ValidString(message.Content):
			return nil, fmt.Errorf("message %d is not UTF-8 text; convert it to UTF-8", i+1)
		}
		values[i] = render.NewDict("role", message.Role, "content", message.Content)
	}
	m, err := t.markingFor(messages)
	return &conversation{t, o, messages, values, m}, err
}

// render returns the marked text of some messages.
func (c *conversation) render(messages []any, generationPrompt bool) (string, error) {
	own := c.marking.templateText
	if c.ParseSpecial {
		own = c.unmarked
	}
	variables := append([]any{"messages", messages, "add_generation_prompt", generationPrompt, "tools", nil, "documents", nil}, own.variables...)
	text, err := c.compiled.Render(own.literals, render.NewDict(variables...), c.Now)
	if err != nil {
		return "", fmt.Errorf("the chat template failed: %w; change the messages or the template", err)
	}
	if c.ParseSpecial {
		text = c.marking.mark(text)
	}
	return text, nil
}
