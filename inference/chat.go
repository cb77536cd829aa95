package inference

import (
	"errors"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// ErrNoChatTemplate marks a model that was not made for chat.
var ErrNoChatTemplate = chat.ErrNoTemplate

// Message is one turn of a conversation.
type Message struct {
	// Role is usually "system", "user" or "assistant".
	Role string `json:"role"`
	// Content is UTF-8 text, in which the text of a special token stays plain text.
	Content string `json:"content"`
}

// ChatTemplate lays conversations out as a model was trained to see them. It is
// safe for concurrent use.
type ChatTemplate struct{ template *chat.Template }

// NewChatTemplate returns the template that came with the tokenizer's folder. If
// there is none, the error matches [ErrNoChatTemplate].
func NewChatTemplate(tok *tokenizer.Tokenizer) (*ChatTemplate, error) {
	template, err := chat.Open((*bpe.Tokenizer)(tok))
	if err != nil {
		return nil, err
	}
	return &ChatTemplate{template}, nil
}

// Prompt returns the ids from which [Sampler.Generate] writes the assistant's next
// message. A conversation has up to 2,000 messages and 8 MiB.
func (t *ChatTemplate) Prompt(messages []Message) ([]int32, error) {
	if t.template == nil {
		return nil, errors.New("the ChatTemplate is empty; get one from NewChatTemplate")
	}
	converted := make([]chat.Message, len(messages))
	for i, message := range messages {
		converted[i] = chat.Message(message)
	}
	return t.template.Prompt(converted)
}
