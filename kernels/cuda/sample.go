//go:build gpu

package cuda

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/driver"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
)

func (d *device) Sample(r *backend.Sampling) error {
	if r.Values.Rows == 0 {
		return nil
	}
	module := "sample_probabilities"
	if r.Logits {
		module = "sample_logits_" + r.Values.Type.String()
	}
	stream := d.Stream
	if r.Stream != 0 {
		stream = driver.StreamOf(r.Stream)
	}
	return d.Do(func() error {
		kernel, err := d.Kernel(ptx.Name{Module: module, Kernel: "sample"})
		if err != nil {
			return err
		}
		vocabulary := uint64(r.Values.Cols)
		return kernel.Launch(stream, launch.Sample(d.Card, r.Values.Rows, r.Values.Cols),
			at(r.Values), vocabulary, vocabulary, addressOf(r.TopK), addressOf(r.TopP), addressOf(r.MinP),
			addressOf(r.Temperatures), addressOf(r.Seeds), addressOf(r.Positions), r.Advance, addressOf(r.IDs))
	})
}
