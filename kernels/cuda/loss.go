//go:build gpu

package cuda

import (
	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

func (p *pass) scratchMatrix(rows, cols int, typ dtype.Type) cublaslt.Matrix {
	return cublaslt.Matrix{Address: p.take(rows * cols * typ.Size()), Rows: rows, Cols: cols, Stride: cols, Type: typ}
}

func (p *pass) zero(m cublaslt.Matrix) {
	if p.err == nil && !p.dryRun {
		p.err = cu.MemsetD8Async(cu.DevicePtr(m.Address), 0, int64(m.Rows*m.Stride*m.Type.Size()), p.device.Stream)
	}
}

func (p *pass) crossEntropy(s *backend.Step) {
	differentiate, trainsHead := len(s.Out) > 1, backend.Optional(s.WeightGrads, 0).Present()
	head, grad := whole(s.Weights[0]), whole(backend.Optional(s.WeightGrads, 0))
	vocabulary := head.Rows

	// cuBLASLt is several times slower on ragged rows of logits, such as GPT-2's 50,257,
	// so such a head is copied and padded with zeros, and its gradient added afterwards.
	padded, quantised := vocabulary%8 != 0, head.Type.Quantised()
	if quantised { // tiles are padded already
		head.Rows, padded = launch.RoundUp(vocabulary, launch.TileRows), false
	}
	if padded {
		stored := head
		head = p.scratchMatrix(launch.RoundUp(vocabulary, 64), head.Cols, head.Type)
		p.zero(head.Slice(vocabulary, head.Rows-vocabulary))
		p.add(head.Slice(0, vocabulary), stored.Address, 0, 0)
		if trainsHead {
			grad = p.scratchMatrix(head.Rows, head.Cols, dtype.F32)
		}
	}

	losses := p.take(4 * p.rows)
	chunk := p.scratchMatrix(min(p.rows, launch.LossChunkRows(head.Rows*p.typ.Size())), head.Rows, p.typ)
	for first, used := 0, p.scratchUsed; first < p.rows; first += chunk.Rows {
		p.scratchUsed = used
		logits := chunk.Slice(0, min(chunk.Rows, p.rows-first))
		c := lossChunk{
			x: whole(s.In[0]).Slice(first, logits.Rows), head: head, logits: logits, vocabulary: vocabulary,
			targets: p.inCall(p.Targets + 4*first), losses: losses + uint64(4*first),
		}
		if differentiate {
			c.dx = whole(s.Out[1]).Slice(first, logits.Rows)
		}
		x := c.x
		if p.suitsWarpgroups(product{part: part{weight: head}, step: s, x: x, y: logits}) && c.dx.Aligned() {
			x = p.lossByExponents(c, trainsHead)
		} else {
			p.lossByLogits(c)
		}
		if !trainsHead {
			continue
		}
		sum := grad.Address
		if padded && first == 0 {
			sum = 0
		}
		p.multiply(grad, logits.T(), x, sum, 0)
	}
	if padded && trainsHead {
		total := whole(s.WeightGrads[0])
		p.add(total, total.Address, grad.Address, grad.Stride)
	}
	p.launch("logits", "sumLosses", launch.BlockPerRow(1, launch.MostThreads), integer(p.rows), p.block, losses, at(s.Out[0]))
}

// lossChunk is some rows of a CrossEntropy. dx is absent unless it differentiates.
type lossChunk struct {
	x, head, logits, dx cublaslt.Matrix
	vocabulary          int
	targets, losses     uint64
}

// lossByLogits leaves the gradient of the logits in their place.
func (p *pass) lossByLogits(c lossChunk) {
	if c.head.Type.Quantised() {
		p.multiplyTiles(c.logits, c.x, c.head, 0, 0)
	} else {
		p.multiply(c.logits, c.x, c.head.T(), 0, 0)
	}
	shape, kept := launch.CrossEntropy(p.device.Card, c.logits.Rows, c.logits.Cols, p.typ.Size())
	p.launch("logits", "crossEntropy", shape, integer(c.vocabulary), integer(c.logits.Stride), integer(kept),
		p.block, c.targets, flag(c.dx.Rows > 0), c.logits.Address, c.losses)
	if c.dx.Rows > 0 {
		p.multiplyBack(c.dx, c.logits, c.head, 0)
	}
}

// lossByExponents follows hopper_exponents.cu. The head's gradient is the transpose of c.logits times its result.
func (p *pass) lossByExponents(c lossChunk, trainsHead bool) (scaled cublaslt.Matrix) {
	rows, width, differentiates := integer(c.x.Rows), integer(c.x.Cols), flag(c.dx.Rows > 0)
	tiles, byWarps := launch.ProductTiles(c.vocabulary), launch.WarpPerHead(c.x.Rows, 1)
	shifts, sums := p.take(4*c.x.Rows), p.take(4*tiles*c.x.Rows)
	if trainsHead {
		scaled = p.scratchMatrix(c.x.Rows, c.x.Cols, c.x.Type)
	}
	p.launch("hopper_exponents", "findShifts", byWarps, rows, width, c.targets, c.x.Address, c.head.Address, shifts)
	p.launch("hopper_products", "exponent", p.productsShape(c.x, c.head, c.logits, c.logits.Address),
		rows, width, integer(c.vocabulary), 0, differentiates, sums, shifts, p.block, 0, 0, 0)
	p.launch("hopper_exponents", "finishRows", launch.FinishRows(c.x.Rows), rows, integer(c.vocabulary), width, integer(c.logits.Stride), integer(tiles),
		p.block, c.targets, c.x.Address, c.head.Address, sums, shifts, c.losses, differentiates*c.logits.Address, scaled.Address)
	if c.dx.Rows > 0 {
		p.multiply(c.dx, c.logits, c.head, 0, 0)
		p.launch("hopper_exponents", "scaleRows", byWarps, rows, width, shifts, c.dx.Address)
	}
	return scaled
}
