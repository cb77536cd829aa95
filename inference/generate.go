// Package inference generates from a model through a paged KV cache.
//
// [Generate] continues text in one call. The central type, [Sampler], works on
// token ids and keeps its cache and random state between calls, and an [Engine]
// does so for many goroutines at once. A call takes up to a million sequences and
// runs at most 64 at a time, fewer when their cache would take over a quarter of
// the device's memory.
package inference

import (
	"context"
	"errors"
	"fmt"

	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// FinishReason says why a sequence ended. It is empty until then.
type FinishReason string

// The reasons for a sequence to end.
const (
	FinishEOS     FinishReason = "eos"     // the model drew an end-of-text token, or completed Options.Schema
	FinishStop    FinishReason = "stop"    // the text reached one of Options.Stop
	FinishLength  FinishReason = "length"  // it has Options.MaxTokens new tokens
	FinishContext FinishReason = "context" // it outgrew the context under OverflowStop
)

// Result is one generated sequence.
type Result struct {
	// PromptTokenIDs is the prompt, or the token that an empty one started from.
	// The samples of a prompt share the slice.
	PromptTokenIDs []int32
	// PromptTokensCut is how many of the prompt's first tokens the model never saw,
	// because the prompt is longer than the context.
	PromptTokensCut int
	// TokenIDs are the new tokens: without the EOS that ended them, but with those
	// that spelled a stop string.
	TokenIDs []int32
	// LogProbs, if asked for, has each new token's natural log probability in the
	// model's own distribution, before any penalty, temperature or filter.
	LogProbs []float64
	// PromptLogProbs has the same for the prompt's last tokens, as Options.PromptLogProbs asks.
	PromptLogProbs []float64
	// TopLogProbs and PromptTopLogProbs have the likeliest tokens at each of those places.
	TopLogProbs, PromptTopLogProbs [][]TokenLogProb
	// CachedTokens is how many of the prompt's tokens needed no evaluation.
	CachedTokens int
	// Text is the exact bytes of the new tokens, up to any stop string (but see
	// Options.IsReply). It is empty without a tokenizer.
	Text         string
	FinishReason FinishReason
	// Seed, given for a single sample, draws this sequence again.
	Seed uint64
}

// TokenLogProb is a token and its natural log probability.
type TokenLogProb struct {
	ID      int32
	LogProb float64
}

// Chunk is the progress of one sequence.
type Chunk struct {
	// Index is the sequence's place among the results.
	Index int
	// Text is what Result.Text has gained, and may be empty: the start of a character
	// or of a stop string is held back until the rest is known.
	Text string
	// Result is the sequence so far, and must not be changed. It has a FinishReason
	// in the sequence's last chunk.
	Result *Result
}

// Generate continues each prompt. It is [Sampler.Generate] for text, on a Sampler
// that lasts for this one call.
func Generate(ctx context.Context, m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device,
	prompts []string, options Options,
) ([]Result, error) {
	if tok == nil {
		return nil, errors.New("generating from text needs a tokenizer; use a Sampler for token ids")
	}
	rows := make([][]int32, len(prompts))
	for i, prompt := range prompts {
		var err error
		if rows[i], err = tok.EncodePrompt(prompt); err != nil {
			return nil, fmt.Errorf("prompt %d: %w", i+1, err)
		}
	}
	sampler, err := NewSampler(m, tok, device)
	if err != nil {
		return nil, err
	}
	defer sampler.Close()
	return sampler.Generate(ctx, rows, options)
}
