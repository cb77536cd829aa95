package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
)

// checkHeal finds flags that disagree, before anything is loaded.
func (o *generateOptions) checkHeal() error {
	if o.heal && o.chat.enabled() {
		return usageErrorf("a chat template closes the message, so --heal has no open word to finish; drop --heal, or --chat and --system")
	}
	return nil
}

// suggestHeal speaks once, however many prompts end in a space.
func (g *generation) suggestHeal(prompts []prompt) {
	at := slices.IndexFunc(prompts, func(p prompt) bool { return strings.HasSuffix(p.text, " ") })
	if at >= 0 && !g.heal && !g.chat.enabled() && g.printer.firstTime("heal") {
		g.printer.notef("hint: %s ends in a space, which models continue badly; remove it or add --heal", g.printer.promptName(at))
	}
}

// generateHealed heals each prompt and goes on from there. Healing counts as prefill.
func (g *generation) generateHealed(ctx context.Context, prompts []prompt) ([]inference.Result, error) {
	healed := make([]inference.Healed, len(prompts))
	for i, p := range prompts {
		stable, unstable, err := g.model.tokenizer.SplitPrompt(p.text)
		if err == nil {
			healed[i], err = g.sampler.Heal(ctx, stable, unstable, inference.DefaultHealOptions())
		}
		if err != nil {
			return nil, g.place(p, err)
		}
		g.printer.count(g.sampler.Usage())
	}
	return g.sampler.GenerateHealed(ctx, healed, g.options)
}
