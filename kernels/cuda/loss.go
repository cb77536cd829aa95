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
	for first := 0; first < p.rows; first += chunk.Rows {
		logits := chunk.Slice(0, min(chunk.Rows, p.rows-first))
		x := whole(s.In[0]).Slice(first, logits.Rows)
		if quantised {
			p.multiplyTiles(logits, x, head, 0, 0)
		} else {
			p.multiply(logits, x, head.T(), 0, 0)
		}
		p.launch("logits", "crossEntropy", launch.BlockPerRow(logits.Rows, min(logits.Cols/16, 512)), integer(vocabulary), integer(logits.Stride),
			p.block, p.inCall(p.Targets+4*first), flag(differentiate), logits.Address, losses+uint64(4*first))
		if differentiate {
			p.multiplyBack(whole(s.Out[1]).Slice(first, logits.Rows), logits, head, 0)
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
