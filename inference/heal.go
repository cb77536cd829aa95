package inference

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

// maxHealBytes bounds the steps of a search, each of which covers a byte or more.
const maxHealBytes = 256

// HealOptions control [Sampler.Heal]. Start from [DefaultHealOptions].
type HealOptions struct {
	// Beams is how many ways to spell the text are followed at once.
	Beams int
}

// DefaultHealOptions searches with 8 beams.
func DefaultHealOptions() HealOptions { return HealOptions{Beams: 8} }

// Validate reports an option that is out of range, as an [ErrBadOption].
func (o HealOptions) Validate() error {
	if o.Beams < 1 {
		return badOption("the number of beams must be 1 or more, not %d", o.Beams)
	}
	return nil
}

// Healed is the likeliest way that was found to spell the end of a prompt.
type Healed struct {
	// Text is the bytes of TokenIDs: the unstable text, and then Completion.
	Text string
	// TokenIDs follow the stable ids.
	TokenIDs []int32
	// LogProb is the natural log probability of the tokens that the search chose.
	LogProb float64
	// Completion is the part of the last token that goes past the unstable text.
	Completion string
	// PromptTokenIDs is what to generate from: the stable ids, or the token that
	// empty ones started from, and then TokenIDs.
	PromptTokenIDs []int32
	// PromptTokensCut is how many of those lay before the context when the last
	// token was chosen.
	PromptTokensCut int
}

// Heal finds the likeliest tokens to follow stable whose bytes start with
// unstable; the tokenizer's SplitPrompt gives both. Empty stable ids start from
// BOS, or from EOS where there is none, and a full context shifts as under
// [OverflowShift]. The search covers the last 256 bytes at most: any before them
// keep the tokenizer's own ids, which do not count towards LogProb.
//
// Heal starts from what the Sampler has cached, and leaves the healed prompt there.
func (s *Sampler) Heal(ctx context.Context, stable []int32, unstable string, options HealOptions) (Healed, error) {
	if err := s.begin(); err != nil {
		return Healed{}, err
	}
	defer s.end()
	if err := options.Validate(); err != nil {
		return Healed{}, err
	}
	if s.vocabulary.tokenizer == nil {
		return Healed{}, errors.New("healing needs the bytes of the tokens; give the Sampler a tokenizer")
	}
	prompts, err := s.vocabulary.prepare([][]int32{stable})
	if err != nil {
		return Healed{}, err
	}
	stable = prompts[0]
	if unstable == "" {
		return Healed{PromptTokenIDs: stable}, nil
	}
	settled, rest, err := s.vocabulary.settle(unstable)
	if err != nil {
		return Healed{}, err
	}
	if s.healIndex == nil {
		s.healIndex = newPrefixIndex(s.vocabulary)
	}

	began, evaluated := time.Now(), s.cache.Stats().Tokens
	search := healSearch{sampler: s, prompt: slices.Concat(stable, settled), width: options.Beams}
	best, err := search.run(ctx, rest)
	s.usage.PrefillTokens, s.usage.PrefillTime = s.cache.Stats().Tokens-evaluated, time.Since(began)
	if err != nil {
		return Healed{}, err
	}
	healed := Healed{TokenIDs: slices.Concat(settled, best.tokens), LogProb: best.logProb}
	if healed.Text, err = (*bpe.Tokenizer)(s.vocabulary.tokenizer).Join(healed.TokenIDs); err != nil {
		return Healed{}, err
	}
	healed.Completion = healed.Text[len(unstable):]
	healed.PromptTokenIDs = slices.Concat(stable, healed.TokenIDs)
	healed.PromptTokensCut = OverflowShift.windowStart(len(healed.PromptTokenIDs)-1, s.context)
	return healed, nil
}

// settle encodes the start of text as usual, until the rest is short enough to search.
func (v *vocabulary) settle(text string) (settled []int32, rest string, err error) {
	if len(text) <= maxHealBytes {
		return nil, text, nil
	}
	ids, err := (*bpe.Tokenizer)(v.tokenizer).EncodeAt(bpe.WithinText, text, true)
	if err != nil {
		return nil, "", err
	}
	for i, id := range ids {
		if len(text) <= maxHealBytes || i == len(ids)-1 {
			settled = ids[:i]
			break
		}
		piece, ok := v.ordinaryText(id)
		if !ok || !strings.HasPrefix(text, piece) {
			return nil, "", fmt.Errorf("the unstable text has over %d bytes, and the model's own tokens for it do not spell it exactly; "+
				"move its start to the stable text", maxHealBytes)
		}
		text = text[len(piece):]
	}
	return settled, text, nil
}

// GenerateHealed is [Sampler.Generate] from healed prompts. Each result's text
// starts with its prompt's Completion, where stop strings count too, so it is
// what follows the text that was healed.
func (s *Sampler) GenerateHealed(ctx context.Context, prompts []Healed, options Options) ([]Result, error) {
	rows, completions := make([][]int32, len(prompts)), make([]string, len(prompts))
	for i, prompt := range prompts {
		rows[i], completions[i] = prompt.PromptTokenIDs, prompt.Completion
	}
	return s.generate(ctx, rows, completions, options)
}
