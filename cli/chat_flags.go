package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/text/chat"
)

// chatFlags make a prompt a user's message.
type chatFlags struct {
	chat    bool
	system  string
	changed func(name string) bool
}

func (f *chatFlags) register(cmd *cobra.Command) {
	f.changed = cmd.Flags().Changed
	cmd.Flags().BoolVar(&f.chat, "chat", false, "send the prompt as a user's message, through the model's chat template")
	cmd.Flags().StringVar(&f.system, "system", "", "`text` of the system message; implies --chat")
}

func (f *chatFlags) enabled() bool { return f.chat || f.changed("system") }

// check finds flags that disagree, before anything is loaded.
func (f *chatFlags) check() error {
	if f.changed("chat") && !f.chat && f.changed("system") {
		return usageErrorf("--system needs chat; drop it or --chat=false")
	}
	return nil
}

// opening is what a conversation starts with. An empty --system is a message too,
// and replaces the template's own.
func (f *chatFlags) opening() []inference.Message {
	if !f.changed("system") {
		return nil
	}
	return []inference.Message{{Role: chat.System, Content: f.system}}
}

func (f *chatFlags) template(m *loadedModel) (*inference.ChatTemplate, error) {
	template, err := inference.NewChatTemplate(m.tokenizer)
	switch {
	case errors.Is(err, inference.ErrNoChatTemplate):
		return nil, fmt.Errorf("%s: %w; use an instruct model, or drop --chat and --system", m.name, err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	return template, nil
}

// encoder returns what turns a prompt into ids, with chat or without.
func (f *chatFlags) encoder(m *loadedModel) (func(prompt string) ([]int32, error), error) {
	if !f.enabled() {
		return m.tokenizer.EncodePrompt, nil
	}
	template, err := f.template(m)
	if err != nil {
		return nil, err
	}
	return func(prompt string) ([]int32, error) {
		return template.Prompt(append(f.opening(), inference.Message{Role: chat.User, Content: prompt}))
	}, nil
}
