//go:build gpu

package cuda

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/driver"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// answers is host memory that the last kernels of a run write to: an int64 id for each
// row, and then a float32 log probability for each.
type answers struct {
	memory driver.Pinned
	chosen []backend.Chosen
	count  int
}

func (a *answers) reserve(rows int) (err error) {
	a.chosen = make([]backend.Chosen, rows)
	a.memory, err = driver.NewPinned(12 * rows)
	return err
}

// logits is the program's result if it can be drawn from.
func (e *executable) logits() backend.Tensor {
	if n := len(e.steps); n > 0 && e.steps[n-1].Kind == backend.Linear && e.steps[n-1].OnLogitRows {
		return e.steps[n-1].Out[0]
	}
	return backend.Tensor{}
}

func (p *pass) choose() {
	raw, vocabulary := at(p.logits()), p.logits().Cols
	logits, rowShape := raw, launch.BlockPerRow(p.rows, vocabulary/16)
	if p.Adjusts {
		logits = p.take(4 * p.rows * vocabulary)
		p.launch("logits", "adjustLogits", rowShape, integer(vocabulary), p.block, p.inCall(p.Adjustments), raw, logits)
	}
	ids := uint64(uintptr(p.answers.memory.Pointer()))
	p.launch("sample_logits_f32", "sample", launch.Sample(p.device.Card, p.rows, vocabulary),
		logits, integer(vocabulary), integer(vocabulary), p.inCall(p.TopK), p.inCall(p.TopP), p.inCall(p.MinP),
		p.inCall(p.Temperatures), p.inCall(p.Seeds), p.inCall(p.DrawPositions), 0, ids)
	if p.LogProbs {
		p.launch("logits", "chosenLogProbs", rowShape, integer(vocabulary), raw, ids, ids+uint64(8*len(p.answers.chosen)))
	}
}

func (e *executable) Chosen() ([]backend.Chosen, error) {
	if err := e.device.Do(e.device.Stream.Synchronize); err != nil {
		return nil, fmt.Errorf("work on %s failed: %w", e.device.name, err)
	}
	a := &e.answers
	ids, logProbs := dtype.View[int64](a.memory), dtype.View[float32](a.memory[8*len(a.chosen):])
	for i := range a.count {
		a.chosen[i] = backend.Chosen{Token: int32(ids[i]), LogProb: logProbs[i]}
	}
	return a.chosen[:a.count], nil
}
