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

	"github.com/ardanlabs/jinja"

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

// Example is a sequence to train on.
type Example struct {
	IDs []int32
	// Assistant says which ids the assistant must produce.
	Assistant []bool
}

// ExampleOptions say how conversations become examples.
type ExampleOptions struct {
	// Now is what strftime_now sees.
	Now time.Time
	// ParseSpecial lets the text of a special token in a message become that token.
	ParseSpecial bool
}

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	tokenizer  *bpe.Tokenizer
	compiled   *render.Template
	tokenNames map[string]string
	specials   specials
	usual      *marking // for all conversations that lack its marks
	usesDate   bool
}

// UsesDate reports whether the template may write the date.
func (t *Template) UsesDate() bool { return t.usesDate }

// Prompt returns the ids of the messages and of the start of the assistant's reply.
func (t *Template) Prompt(messages []Message) ([]int32, error) {
	c, err := t.begin(messages)
	if err != nil {
		return nil, err
	}
	_, ids, err := c.render(len(messages), true)
	return ids, err
}

// Example returns the ids of a finished conversation, and which of them the
// assistant must produce: the content of its messages and the token that ends each.
// A message that opens the conversation answers nothing, and is not among them.
func (t *Template) Example(messages []Message) (ids []int32, assistant []bool, err error) {
	return t.example(messages, ExampleOptions{Now: time.Now()})
}

// Examples returns the sequences that teach the assistant's messages: usually one.
func (t *Template) Examples(messages []Message, o ExampleOptions) ([]Example, error) {
	ids, assistant, err := t.example(messages, o)
	if err != nil {
		return nil, err
	}
	return []Example{{ids, assistant}}, nil
}

func (t *Template) example(messages []Message, o ExampleOptions) (ids []int32, assistant []bool, err error) {
	c, err := t.begin(messages)
	if err != nil {
		return nil, nil, err
	}
	c.ExampleOptions = o
	text, ids, err := c.render(len(messages), false)
	if err != nil {
		return nil, nil, err
	}
	assistant = make([]bool, len(ids))
	for i, message := range messages {
		if i == 0 || message.Role != Assistant {
			continue
		}
		start, end, err := c.reply(i, text, ids)
		if err != nil {
			return nil, nil, err
		}
		for j := start; j < end; j++ {
			assistant[j] = true
		}
	}
	return ids, assistant, nil
}

// conversation is checked messages, and what all renderings of them share.
type conversation struct {
	*Template
	messages []Message
	marking  *marking
	ExampleOptions
}

func (t *Template) begin(messages []Message) (*conversation, error) {
	if len(messages) == 0 {
		return nil, errors.New("the conversation is empty; give it a message")
	}
	size := 0
	for i, message := range messages {
		switch size += len(message.Content); {
		case i >= maxMessages || size > maxBytes:
			return nil, fmt.Errorf("the conversation has over %d messages or %d MiB; shorten it", maxMessages, maxBytes>>20)
		case !slices.Contains(Roles, message.Role):
			return nil, fmt.Errorf("message %d has the role %.40q; use one of %s", i+1, message.Role, strings.Join(Roles, ", "))
		case !utf8.ValidString(message.Content):
			return nil, fmt.Errorf("message %d is not UTF-8 text; convert it to UTF-8", i+1)
		}
	}
	m, err := t.markingFor(messages)
	return &conversation{t, messages, m, ExampleOptions{Now: time.Now()}}, err
}

// render returns the marked text and the ids of the first count messages.
func (c *conversation) render(count int, generationPrompt bool) (string, []int32, error) {
	messages := make([]jinja.Value, count)
	for i, message := range c.messages[:count] {
		messages[i] = jinja.NewDict()
		messages[i].AsDict().Set("role", jinja.NewString(message.Role))
		messages[i].AsDict().Set("content", jinja.NewString(message.Content))
	}
	variables := map[string]jinja.Value{
		"messages": jinja.NewList(messages), "add_generation_prompt": jinja.NewBool(generationPrompt),
		"tools": jinja.None(), "documents": jinja.None(),
	}
	for name, text := range c.marking.tokenNames {
		variables[name] = jinja.NewString(text)
	}
	text, err := c.compiled.Render(c.marking.literals, variables, c.Now)
	if err != nil {
		return "", nil, fmt.Errorf("the chat template failed: %w; change the messages or the template", err)
	}
	if c.ParseSpecial {
		ids, err := c.tokenizer.Encode(strings.NewReplacer(c.marking.open, "", c.marking.close, "").Replace(text))
		return text, ids, err
	}
	ids, err := c.encode(c.marking, text)
	return text, ids, err
}

// reply finds message i among the ids of the whole conversation: from the end of
// the prompt for it, to the last special token that it adds.
func (c *conversation) reply(i int, text string, ids []int32) (start, end int, err error) {
	before, beforeIDs, err := c.render(i, true)
	if err != nil {
		return 0, 0, err
	}
	after, afterIDs, err := c.render(i+1, false)
	if err != nil {
		return 0, 0, err
	}
	// Some templates end the whole conversation with an EOS of its own.
	after = strings.TrimSuffix(strings.TrimRight(after, "\n"), c.marking.tokenNames["eos_token"])
	if !strings.HasPrefix(text, strings.TrimRight(before, " ")) || !strings.HasPrefix(text, after) {
		return 0, 0, fmt.Errorf("the chat template writes message %d differently as the conversation goes on, so the reply cannot be found; "+
			"put a simpler template in %s", i+1, templateFile)
	}
	start, end = commonPrefix(beforeIDs, ids), commonPrefix(afterIDs, ids)
	for last := end - 1; last >= start; last-- {
		if c.specials.ids[ids[last]] {
			return start, last + 1, nil
		}
	}
	return start, end, nil
}

func commonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
