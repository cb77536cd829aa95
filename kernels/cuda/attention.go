//go:build gpu

package cuda

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// maxHeadDim follows attention.cuh.
const maxHeadDim = 256

// onTensorCores reports whether the flash kernels cover the step.
func (p *pass) onTensorCores(s *backend.Step) bool {
	return p.typ == dtype.BF16 && (s.HeadDim == 32 || s.HeadDim == 64 || s.HeadDim == 128) && at(s.In[0])%16 == 0
}

func (p *pass) attention(s *backend.Step) {
	if p.rows%s.SequenceLength != 0 && p.err == nil && !p.dryRun {
		p.err = fmt.Errorf("%d rows are not whole sequences of %d", p.rows, s.SequenceLength)
	}
	run := func(kernel string, heads int, operands ...uint64) {
		module, shape := "attention", launch.WarpPerHead(p.rows, heads)
		if p.onTensorCores(s) {
			module, shape = fmt.Sprint("flash_", s.HeadDim), launch.Flash(p.rows/s.SequenceLength, s.SequenceLength, heads, s.HeadDim)
		}
		p.launch(module, kernel, shape, append([]uint64{
			integer(p.rows), integer(s.SequenceLength), integer(s.Heads), integer(s.KVHeads), integer(s.HeadDim),
			p.block, uint64(s.Stream), float(s.Rate),
		}, operands...)...)
	}
	if s.Kind == backend.Attention {
		run("attention", s.Heads, at(s.In[0]), at(s.Out[0]), at(s.Out[1]))
		return
	}
	operands := []uint64{at(s.In[0]), at(s.In[1]), at(s.In[2]), at(s.In[3]), p.take(4 * p.rows * s.Heads), at(s.Out[0])}
	run("queryGradients", s.Heads, operands...)
	run("keyGradients", s.KVHeads, operands...)
}

func (p *pass) cachedAttention(s *backend.Step) {
	arguments := []uint64{
		integer(p.rows), integer(s.Heads), integer(s.KVHeads), integer(s.HeadDim), integer(s.Layer),
		p.block, p.inCall(p.CachedRows), at(s.In[0]),
	}
	shape := launch.BlockPerRow(p.rows, s.KVHeads*s.HeadDim)
	shape.Overlap = true
	p.launch("paged", "storeKeysAndValues", shape, arguments...)

	kernel, shape := "attention", launch.WarpPerHead(p.rows, s.Heads)
	if p.onTensorCores(s) {
		kernel, shape = fmt.Sprint("flash", s.HeadDim), launch.FlashPages(p.device.Card, p.rows, s.Heads, s.KVHeads, s.HeadDim)
	}
	shape.Overlap = true
	p.launch("paged", kernel, shape, append(arguments, at(s.Out[0]))...)
}
