// Package chat turns conversations into token ids through a model's own template.
//
// A [Template] gives the ids of transformers' apply_chat_template, except that the
// text of a special token in a message stays plain text. A conversation has up to
// 2,000 messages and 8 MiB.
package chat

import (
	"strings"
	"time"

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
	Tool      = "tool"
)

// Roles are all that a message may have.
var Roles = []string{System, User, Assistant, Tool, "developer", "ipython"}

// Message is one turn of a plain conversation.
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
	place      string // where a user could put another
	tokenNames map[string]string
	specials   specials
	usual      *marking // for all conversations that lack its marks
	unmarked   templateText
	usesDate   bool
	ending     func() (ending, error)
	abilities  func() abilities
	// namesThink says that the template or the tokenizer knows of reasoning.
	namesThink bool
	// toolUse is nil unless the model has a template of that name.
	toolUse func() (*Template, error)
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
	c, err := t.begin(Plain(messages), ExampleOptions{Now: time.Now()})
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

// An Opening is a prompt, and what is known of the reply to it.
type Opening struct {
	IDs      []int32
	Thinking Thinking
	CallForm CallForm
	// OwnCallForm says that the form is the template's, and not one that the prompt has to explain.
	OwnCallForm bool
}

// Thinking says whether a reply starts with reasoning.
type Thinking uint8

// The states that a prompt can leave.
const (
	NoThinking Thinking = iota // the model has none, or the prompt has closed it
	MayThink                   // the reply may open it
	MustThink                  // the prompt has opened it
)

// Ask is Prompt for a conversation that may have tools. What the template cannot write,
// or writes in no known [CallForm], goes into the messages' text in the Hermes form.
func (t *Template) Ask(given Conversation) (Opening, error) {
	t, err := t.choose(given, abilities.forReplies)
	if err != nil {
		return Opening{}, err
	}
	can := t.abilities()
	c, err := t.beginAdapted(given, can.forReplies(), ExampleOptions{Now: time.Now()})
	if err != nil {
		return Opening{}, err
	}
	text, err := c.render(c.values, true)
	if err != nil {
		return Opening{}, err
	}
	opening := Opening{CallForm: can.form, OwnCallForm: can.knownForm}
	switch end := strings.TrimRight(c.marking.unmark(text), " \n"); {
	case strings.HasSuffix(end, ThinkOpen):
		opening.Thinking = MustThink
	case t.namesThink && !strings.HasSuffix(end, ThinkClose):
		opening.Thinking = MayThink
	}
	opening.IDs, err = c.encode(c.marking, text, nil)
	return opening, err
}
