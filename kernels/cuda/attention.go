//go:build gpu

package cuda

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// maxHeadDim follows attention.cuh.
const maxHeadDim = 256

// flash also reports whether the flash kernels cover the step.
func (p *pass) flash(s *backend.Step) (launch.Shape, bool) {
	return launch.Flash(p.device.Card, s.HeadDim),
		p.typ == dtype.BF16 && slices.Contains([]int{32, 64, 128, 256}, s.HeadDim) && (at(s.In[0])|optional(s.In, 1))%16 == 0
}

// windowAndScale are as attention.cuh takes them.
func windowAndScale(s *backend.Step) (window, scale uint64) {
	const noWindow = 1 << 30
	return integer(min(cmp.Or(s.Window, noWindow), noWindow)), float(cmp.Or(s.Scale, 1/float32(math.Sqrt(float64(s.HeadDim)))))
}

// ifPacked is the address of an array that only a packed call has, or 0.
func (p *pass) ifPacked(offset int) uint64 {
	if p.Packed == 0 {
		return 0
	}
	return p.inCall(offset)
}

func (p *pass) attention(s *backend.Step) {
	if p.Packed == 0 && p.rows%s.SequenceLength != 0 && p.err == nil && !p.dryRun {
		p.err = fmt.Errorf("%d rows are not whole sequences of %d", p.rows, s.SequenceLength)
	}
	window, scale := windowAndScale(s)
	flash, suits := p.flash(s)
	run := func(kernel string, heads int, operands ...uint64) {
		module, shape := "attention", launch.WarpPerHead(p.rows, heads)
		if suits {
			module, shape = fmt.Sprint("flash_", s.HeadDim), flash
			shape.Grid[0] = cmp.Or(p.Packed, p.rows/s.SequenceLength) * heads * launch.FlashTiles(s.SequenceLength)
		}
		p.launch(module, kernel, shape, append([]uint64{
			integer(p.rows), integer(s.SequenceLength), integer(s.Heads), integer(s.KVHeads), integer(s.HeadDim),
			window, scale, p.block, uint64(s.Stream), float(s.Rate), p.ifPacked(p.Starts), p.ifPacked(p.PaddedRows),
		}, operands...)...)
	}
	if s.Kind == backend.Attention {
		run("attention", s.Heads, at(s.In[0]), at(s.Out[0]), at(s.Out[1]))
		return
	}
	operands := []uint64{at(s.In[0]), at(s.In[1]), at(s.In[2]), at(s.In[3]), p.take(3 * 4 * p.rows * s.Heads), at(s.Out[0])}
	if suits {
		operands = append(operands, p.takeBiasGradient(s))
	}
	run("queryGradients", s.Heads, operands...)
	run("keyGradients", s.KVHeads, operands...)
}
