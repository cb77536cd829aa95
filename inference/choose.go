package inference

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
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
	return o.Adjust != nil || o.Choose != nil || slices.ContainsFunc(sampling.Options, func(option sampling.Option) bool {
		return !option.OnDevice && !reflect.DeepEqual(option.Get(o), option.Get(&defaults))
	})
}

// chooser draws tokens: on the device if it can, and else on the host.
type chooser struct {
	device     backend.Chooser // nil on the CPU
	vocabulary *vocabulary
	scratch    sampling.Scratch
	// working is a copy of one row, and view shows it to Options.Adjust and Options.Choose.
	working []float32
	view    *tensor.Dense
}

// choose gives each row its next token from output. onDevice says that their choices
// went to the device with the tokens.
func (c *chooser) choose(output kvcache.Output, rows []*row, o *Options, onDevice bool) error {
	if onDevice {
		chosen, err := c.device.Chosen()
		for i, answer := range chosen {
			rows[i].token, rows[i].logProb = answer.Token, float64(answer.LogProb)
		}
		// After a failed draw, the host's own attempt says what is wrong with the logits.
		if !slices.ContainsFunc(chosen, func(answer backend.Chosen) bool { return answer.Token < 0 }) {
			return err
		}
	}
	return output.EachRow(func(i int, logits []float32) error {
		if err := c.chooseRow(logits, rows[i], o); err != nil {
			return fmt.Errorf("choosing token %d of sequence %d: %w", rows[i].length()+1, rows[i].index+1, err)
		}
		return nil
	})
}

// chooseRow is the draw on the host, which has the arithmetic of every option.
func (c *chooser) chooseRow(raw []float32, r *row, o *Options) (err error) {
	logits, ch := raw, &r.choice
	if ch.WantLogProb || o.Adjust != nil || o.Choose != nil {
		logits = c.copyRow(raw)
	}
	c.vocabulary.maskUnused(logits)
	c.scratch.Penalize(logits, r.penalised.ids, ch.Penalty)
	step := Step{Index: r.index, TokenIDs: slices.Clip(r.tokens), Logits: c.view, Random: sampling.Random(ch.Seed, uint64(r.length()))}
	if o.Adjust != nil {
		if err := o.Adjust(step); err != nil {
			return err
		}
		c.vocabulary.maskUnused(logits)
	}
	if o.Choose != nil {
		r.token, err = o.Choose(step)
	} else {
		r.token, err = c.scratch.FromLogits(logits, ch.Temperature, sampling.Filter{TopK: int(ch.TopK), TopP: ch.TopP, MinP: ch.MinP}, step.Random)
	}
	if err != nil {
		return err
	}
	if _, ok := c.vocabulary.text(r.token); !ok {
		return fmt.Errorf("Options.Choose returned %d, which is not the id of a token", r.token)
	}
	if ch.WantLogProb {
		r.logProb = float64(raw[r.token]) - sampling.LogSumExp(raw)
	}
	return nil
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
