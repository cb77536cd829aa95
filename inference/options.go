package inference

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/model"
)

// ErrBadOption marks an error in the options, as against one in a prompt, the
// model or the device.
var ErrBadOption = errors.New("bad option")

// Overflow says what happens when a sequence outgrows the model's context.
type Overflow string

// The overflow policies.
const (
	// OverflowSlide shows the model exactly the last context-length tokens. It
	// evaluates them all again for each new token.
	OverflowSlide Overflow = "slide"
	// OverflowShift keeps the newer half of a full context and goes on.
	OverflowShift Overflow = "shift"
	// OverflowStop finishes the sequence with [FinishContext].
	OverflowStop Overflow = "stop"
)

// Options control one call. Zero is a value, never "unset", so start from
// [DefaultOptions] or [ModelOptions].
type Options struct {
	// MaxTokens is the most new tokens that a sequence gets.
	MaxTokens int
	// Temperature divides the logits; 0 takes the likeliest token.
	Temperature float64
	// TopK keeps the k likeliest tokens; 0 or less keeps all.
	TopK int
	// TopP keeps the likeliest tokens up to and including the one that crosses
	// this share of what TopK kept; 1 or more keeps all.
	TopP float64
	// MinP, from 0 to 1, drops tokens below that fraction of the top probability.
	MinP float64
	// RepetitionPenalty divides the positive logits, and multiplies the negative
	// ones, of ids already in the sequence; 1 changes nothing.
	RepetitionPenalty float64
	// PresencePenalty is taken from the logit of each id among the new tokens, and
	// FrequencyPenalty once for each time that it is. Both are from -2 to 2.
	PresencePenalty, FrequencyPenalty float64
	// LogitBias adds from -100 to 100 to the logits of some ids.
	LogitBias map[int32]float64

	// Samples is the number of sequences for each prompt. They share its evaluation.
	Samples int
	// Seeds has one seed for all prompts or one for each; sample i adds i to it.
	// Without any, each prompt takes the next of the Sampler's stream.
	Seeds []uint64

	// Stop ends a sequence where its new text first holds one of these strings.
	Stop []string
	// IgnoreEOS makes the end-of-text tokens tokens like any other.
	IgnoreEOS bool
	Overflow  Overflow
	// NoCache evaluates the whole sequence for each token, to check the cache.
	NoCache bool
	// Schema, if set, masks every token that could not lead to a valid JSON value. A sequence
	// that finishes with [FinishEOS] is one. It cannot go with Stop or IgnoreEOS.
	Schema *Schema
	// Speculate makes generation faster where the next tokens can be guessed. It does
	// nothing under NoCache, Adjust or Choose.
	Speculate Speculation
	// LogProbs fills Result.LogProbs, for a pass over the vocabulary per token.
	LogProbs bool
	// PromptLogProbs is how many of the prompt's last tokens to score. The first never is.
	// The prompt must fit in the context, and those tokens cannot come from the cache.
	PromptLogProbs int
	// TopLogProbs, up to 20, is how many of the likeliest tokens come with each log probability.
	TopLogProbs int

	// IsReply, if set, says which prompts, by index, are chats. The text of a reply, like
	// that after an empty prompt, lacks the space that a SentencePiece tokenizer puts before
	// a text. Any other text continues its prompt, and keeps it.
	IsReply func(prompt int) bool

	// Stream, if set, is called as each sequence gets a token or finishes. An error
	// from it, or from the two below, ends the call.
	Stream func(Chunk) error
	// Adjust, if set, changes the step's logits in place before a token is chosen.
	Adjust func(Step) error
	// Choose, if set, picks the token in place of the temperature, the filters and
	// the draw.
	Choose func(Step) (int32, error)
}

// Step is one sequence about to get a token. It is valid only during the call
// that is given it.
type Step struct {
	// Index is the sequence's place among the results.
	Index int
	// TokenIDs is the prompt and the new tokens so far. It must not be changed.
	TokenIDs []int32
	// Logits is a float32 vector over the vocabulary, after the penalties, the bias and any Schema.
	// -Inf masks a token.
	Logits *tensor.Dense
	// Random is uniform, and depends only on the seed and the position.
	Random uint64
}

// DefaultOptions draws 50 tokens from the model's own distribution: temperature
// 1, no filter, and a sliding context.
func DefaultOptions() Options {
	var o Options
	for _, option := range sampling.Options {
		option.Set(&o, option.Default)
	}
	return o
}

// ModelOptions returns what the command line starts from: the sampling options
// in m's generation_config.json, and otherwise temperature 0.8, top-k 40 and
// top-p 0.95, for 256 tokens with a shifting context. With a nil m it returns
// the latter alone.
func ModelOptions(m *model.Model) Options {
	o := DefaultOptions()
	var stored model.SamplingDefaults
	if m != nil {
		stored = m.Sampling()
	}
	for _, option := range sampling.Options {
		option.Set(&o, option.Suggested)
		if option.Key != "" {
			option.Set(&o, option.Get(&stored))
		}
	}
	return o
}

// Validate reports the first option that is out of range, as an [ErrBadOption].
func (o Options) Validate() error {
	for _, option := range sampling.Options {
		if err := option.Check(&o); err != nil {
			return badOption("%v", err)
		}
	}
	for id, bias := range o.LogitBias {
		if id < 0 || !(math.Abs(bias) <= 100) {
			return badOption("a logit bias must be from -100 to 100, for an id of 0 or more, not %v for %d", bias, id)
		}
	}
	switch {
	case o.TopLogProbs < 0 || o.TopLogProbs > 20 || o.PromptLogProbs < 0:
		return badOption("TopLogProbs must be from 0 to 20 and PromptLogProbs 0 or more, not %d and %d", o.TopLogProbs, o.PromptLogProbs)
	case slices.Contains(o.Stop, ""):
		return badOption("a stop string must not be empty")
	case !slices.Contains([]Speculation{"", SpeculateOff, SpeculateLookup, SpeculateDraft}, o.Speculate):
		return badOption("speculate must be lookup, draft or off, not %q", o.Speculate)
	case o.Overflow != OverflowSlide && o.Overflow != OverflowShift && o.Overflow != OverflowStop:
		return badOption("the overflow policy must be slide, shift or stop, not %q", o.Overflow)
	}
	return o.checkSchema()
}

func badOption(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadOption, fmt.Sprintf(format, args...))
}

// windowStart is the first token that the model sees of a sequence. It depends on
// the length alone, so a long prompt is treated as if it had been generated, and
// a later call finds the same window in the cache.
func (o Overflow) windowStart(length, context int) int {
	excess := length - context
	switch {
	case excess <= 0 || o == OverflowStop:
		return 0
	case o == OverflowSlide:
		return excess
	}
	stride := context - context/2
	return (excess + stride - 1) / stride * stride
}
