package main

import (
	"context"
	"fmt"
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
func (o *generateOptions) suggestHeal(s *streams, prompts []string) {
	at := slices.IndexFunc(prompts, func(prompt string) bool { return strings.HasSuffix(prompt, " ") })
	if at >= 0 && !o.heal && !o.chat.enabled() {
		s.notef("hint: %s ends in a space, which models continue badly; remove it or add --heal", promptName(at, len(prompts)))
	}
}

// generateHealed heals each prompt and goes on from there. The usage counts
// healing as prefill.
func generateHealed(ctx context.Context, sampler *inference.Sampler, m *loadedModel, prompts []string, options inference.Options,
) (results []inference.Result, usage inference.Usage, err error) {
	healed := make([]inference.Healed, len(prompts))
	for i, prompt := range prompts {
		stable, unstable, err := m.tokenizer.SplitPrompt(prompt)
		if err == nil {
			healed[i], err = sampler.Heal(ctx, stable, unstable, inference.DefaultHealOptions())
		}
		if err != nil {
			return nil, usage, fmt.Errorf("prompt %d: %w", i+1, err)
		}
		usage.PrefillTokens += sampler.Usage().PrefillTokens
		usage.PrefillTime += sampler.Usage().PrefillTime
	}
	results, err = sampler.GenerateHealed(ctx, healed, options)
	total := sampler.Usage()
	total.PrefillTokens += usage.PrefillTokens
	total.PrefillTime += usage.PrefillTime
	return results, total, err
}
