package inference

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// choice asks for one row's next token. It is plain data, so that a device can
// answer it without the logits leaving it.
type choice struct {
	backend.Choice
	row *row

	// The answer.
	token   int32
	logProb float64
}

// chooser answers choices: on the device if it can, and else on the host.
type chooser struct {
	device     backend.Chooser // nil on the CPU
	vocabulary *vocabulary
	scratch    sampling.Scratch
	// working is a copy of one row, and view shows it to Options.Adjust and Options.Choose.
	working []float32
	view    *tensor.Dense
}

// choose answers one choice for each row of output. onDevice says that they went to the
// device with the tokens.
func (c *chooser) choose(output kvcache.Output, choices []choice, o *Options, onDevice bool) error {
	if onDevice {
		chosen, err := c.device.Chosen()
		for i, answer := range chosen {
			choices[i].token, choices[i].logProb = answer.Token, float64(answer.LogProb)
		}
		// After a failed draw, the host's own attempt says what is wrong with the logits.
		if !slices.ContainsFunc(chosen, func(answer backend.Chosen) bool { return answer.Token < 0 }) {
			return err
		}
	}
	logits, err := output.Logits()
	if err != nil {
		return err
	}
	size := c.vocabulary.size
	for i := range choices {
		ch := &choices[i]
		if err := c.chooseRow(logits[i*size:][:size], ch, o); err != nil {
			return fmt.Errorf("choosing token %d of sequence %d: %w", len(ch.Tokens)+1, ch.row.index+1, err)
		}
	}
	return nil
}

// chooseRow is the draw on the host, which has the arithmetic of every option.
func (c *chooser) chooseRow(raw []float32, ch *choice, o *Options) (err error) {
	logits := raw
	if ch.WantLogProb || o.Adjust != nil || o.Choose != nil {
		logits = c.copyRow(raw)
	}
	c.vocabulary.maskUnused(logits)
	c.scratch.Penalize(logits, ch.Tokens, ch.Penalty)
	step := Step{Index: ch.row.index, TokenIDs: slices.Clip(ch.Tokens), Logits: c.view, Random: sampling.Random(ch.Seed, uint64(len(ch.Tokens)))}
	if o.Adjust != nil {
		if err := o.Adjust(step); err != nil {
			return err
		}
		c.vocabulary.maskUnused(logits)
	}
	if o.Choose != nil {
		ch.token, err = o.Choose(step)
	} else {
		ch.token, err = c.scratch.FromLogits(logits, ch.Temperature, sampling.Filter{TopK: int(ch.TopK), TopP: ch.TopP, MinP: ch.MinP}, step.Random)
	}
	if err != nil {
		return err
	}
	if _, ok := c.vocabulary.text(ch.token); !ok {
		return fmt.Errorf("Options.Choose returned %d, which is not the id of a token", ch.token)
	}
	if ch.WantLogProb {
		ch.logProb = float64(raw[ch.token]) - sampling.LogSumExp(raw)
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
