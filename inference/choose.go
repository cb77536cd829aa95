package inference

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// choice is what a device's sampler can do of the options.
func (o *Options) choice(seed uint64) backend.Choice {
	return backend.Choice{
		TopK: int32(min(max(o.TopK, 0), math.MaxInt32)), TopP: float32(o.TopP), MinP: float32(o.MinP),
		Temperature: float32(o.Temperature), Penalty: float32(o.RepetitionPenalty), Seed: seed, WantLogProb: o.LogProbs,
	}
}

// needsHost reports whether the options ask for more than a device's sampler does.
func (o *Options) needsHost() bool {
	defaults := DefaultOptions()
	return o.Adjust != nil || o.Choose != nil || o.TopLogProbs > 0 && o.LogProbs || slices.ContainsFunc(sampling.Options, func(option sampling.Option) bool {
		return !option.OnDevice && !reflect.DeepEqual(option.Get(o), option.Get(&defaults))
	})
}

// chooser draws tokens on the host, which has the arithmetic of every option.
type chooser struct {
	vocabulary *vocabulary
	scratch    sampling.Scratch
	// working is a copy of one row, and view shows it to Options.Adjust and Options.Choose.
	working []float32
	view    *tensor.Dense
}

// choose draws the token that follows that many of the row's guesses.
func (c *chooser) choose(raw []float32, r *row, guessed int) (d drawn, err error) {
	logits, ch, o := raw, &r.choices[guessed], r.call.options
	if ch.WantLogProb || o.Adjust != nil || o.Choose != nil {
		logits = c.copyRow(raw)
	}
	c.vocabulary.maskUnused(logits)
	c.scratch.Penalize(logits, ch.Penalised, ch.Penalty)
	counts := r.counts
	if counts != nil && guessed > 0 {
		counts = maps.Clone(counts)
		for _, id := range r.guesses[:guessed] {
			counts[id]++
		}
	}
	for id, count := range counts {
		logits[id] -= float32(o.PresencePenalty + float64(count)*o.FrequencyPenalty)
	}
	for id, bias := range o.LogitBias {
		logits[id] += float32(bias)
	}
	sampling.Restrict(logits, ch.Allowed)
	step := Step{Index: r.index, TokenIDs: slices.Clip(r.tokens), Logits: c.view, Random: sampling.Random(ch.Seed, uint64(ch.Position))}
	if o.Adjust != nil {
		if err := o.Adjust(step); err != nil {
			return d, err
		}
		c.vocabulary.maskUnused(logits)
		sampling.Restrict(logits, ch.Allowed)
	}
	if o.Choose != nil {
		d.token, err = o.Choose(step)
	} else {
		d.token, err = c.scratch.FromLogits(logits, ch.Temperature, sampling.Filter{TopK: int(ch.TopK), TopP: ch.TopP, MinP: ch.MinP}, step.Random)
	}
	if err != nil {
		if ch.Allowed != nil && slices.Max(ch.Allowed) == 0 {
			err = errors.New("the vocabulary has no token that the schema allows next")
		}
		return d, err
	}
	if _, ok := c.vocabulary.text(d.token); !ok {
		return d, fmt.Errorf("Options.Choose returned %d, which is not the id of a token", d.token)
	}
	if ch.Allowed != nil && ch.Allowed[d.token/32]>>(d.token%32)&1 == 0 {
		return d, fmt.Errorf("Options.Choose returned %d, which the schema does not allow", d.token)
	}
	if ch.WantLogProb {
		total := sampling.LogSumExp(raw)
		d.logProb, d.top = float64(raw[d.token])-total, c.vocabulary.likeliest(raw, total, o.TopLogProbs)
	}
	return d, nil
}

func (c *chooser) copyRow(raw []float32) []float32 {
	// A callback may have reshaped the view.
	if c.view == nil || c.view.Dims() != 1 {
		c.working = make([]float32, len(raw))
		c.view = tensor.New(tensor.WithShape(len(raw)), tensor.WithBacking(c.working))
	}
	copy(c.working, raw)
	return c.working
}
