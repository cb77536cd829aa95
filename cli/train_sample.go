package cli

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// printSample shows what the saved model writes, and how to get more.
func printSample(ctx context.Context, s *streams, device *kernels.Device, dir string, seed uint64, fromGoSource bool) error {
	debug.FreeOSMemory() // or the sample's memory would come on top of the trainer's
	m, err := (&modelFlags{name: dir}).open(ctx, s)
	if err != nil {
		return err
	}
	defer m.Close()
	prompt, suggested := "\n", "The"
	if fromGoSource {
		prompt, suggested = "}\n\nfunc", "func main() {"
	}
	options := inference.ModelOptions(m.Model)
	options.MaxTokens, options.Seeds, options.IgnoreEOS = 200, []uint64{seed}, true
	results, err := inference.Generate(ctx, m.Model, m.tokenizer, device, []string{prompt}, options)
	if err != nil {
		return err
	}
	sample := strings.TrimLeft(prompt, "}\n")
	eos, hasEOS := m.tokenizer.EOS()
	for _, id := range results[0].TokenIDs {
		token, _ := m.tokenizer.Token(id)
		if hasEOS && id == eos { // but not its letters, which show a corpus that wanted --special-tokens parse
			token = "\n"
		}
		sample += token
	}
	sample = strings.ToValidUTF8(sample, "\ufffd")
	return s.printText(fmt.Sprintf("\n%s\n\nTry next: %s generate -m %s %s\n",
		human.Escape(strings.TrimSpace(sample)), programName(), shellQuote(dir), shellQuote(suggested)))
}

// chatSuggestion is what to give generate after a run on conversations, or on bare prompts and completions.
func chatSuggestion(dir string) string {
	tok, err := tokenizer.Open(dir)
	if err == nil {
		_, err = inference.NewChatTemplate(tok)
	}
	if err != nil {
		return "'YOUR PROMPT'"
	}
	return "--chat Hello"
}
