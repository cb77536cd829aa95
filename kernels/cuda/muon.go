//go:build gpu

package cuda

import (
	"cmp"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/cublaslt"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

const (
	// A batch of this many elements fills a card, and its scratch is at most 256 MB in bfloat16.
	muonBatchElements = 32 << 20
	muonBatchMatrices = 4096
	placeBytes        = 16 // of src/muon.cu's Place
)

// muon works on matrices of one shape together, in batched products.
func (p *pass) muon(s *backend.Step) {
	if backend.Optional(s.Out, 5).Present() {
		p.typ = dtype.BF16
	}
	byShape := func(a, b backend.FlatMatrix) int { return cmp.Or(a.Rows-b.Rows, a.Cols-b.Cols) }
	matrices := slices.SortedStableFunc(slices.Values(s.Matrices), byShape)
	var table []uint64
	for _, m := range matrices {
		table = append(table, integer(m.Start), float(m.Scale))
	}
	places := p.constant(&s.Matrices[0], dtype.Bytes(table))
	for len(matrices) > 0 {
		count, most := 1, min(len(matrices), muonBatchElements/matrices[0].Len(), muonBatchMatrices)
		for count < most && byShape(matrices[0], matrices[count]) == 0 {
			count++
		}
		p.muonBatch(s, matrices[0].Rows, matrices[0].Cols, count, places)
		matrices, places, p.scratchUsed = matrices[count:], places+uint64(count*placeBytes), 0
	}
}

func (p *pass) muonBatch(s *backend.Step, rows, cols, count int, places uint64) {
	take := func(rows, cols int) cublaslt.Matrix {
		m := cublaslt.Matrix{Rows: rows, Cols: cols, Stride: cols, Type: p.typ, Batch: count}
		m.Address = p.take(count * m.BatchStride() * p.typ.Size())
		return m
	}
	side := min(rows, cols)
	x, next, gram, polynomial := take(rows, cols), take(rows, cols), take(side, side), take(side, side)
	shape := launch.SweepEach(p.device.Card, rows*cols, count)
	size, stride, squares := integer(rows*cols), integer(x.BatchStride()), p.take(4*count*shape.Grid[0])

	p.launch("muon", "muonMomentum", shape, size, stride, places, p.block, float(s.Momentum), at(s.Out[4]), at(s.Out[1]), at(s.Out[2]), x.Address, squares)
	p.launch("muon", "muonNormalize", shape, size, stride, float(backend.NewtonSchulzEpsilon), squares, x.Address)
	for range backend.NewtonSchulzSteps {
		// A tall matrix is worked on as its transpose, where it lies.
		left, right, first, second := x, x.T(), polynomial, x
		if rows > cols {
			left, right, first, second = right, left, second, first
		}
		p.combine(gram, 1, left, right, 0, 0)
		p.combine(polynomial, backend.NewtonSchulzC, gram, gram, backend.NewtonSchulzB, gram.Address)
		p.combine(next, 1, first, second, backend.NewtonSchulzA, x.Address)
		x, next = next, x
	}
	p.launch("muon", "muonApply", shape, size, stride, places, p.block, float(s.Factor()), x.Address, at(s.Out[0]), optional(s.Out, 5))
}

// combine makes out = alpha·a·b + beta·addend.
func (p *pass) combine(out cublaslt.Matrix, alpha float32, a, b cublaslt.Matrix, beta float32, addend uint64) {
	if p.err == nil && p.device.matrices == nil {
		p.device.matrices, p.err = cublaslt.Open()
	}
	if p.err == nil && !p.dryRun {
		p.err = p.device.matrices.Combine(p.device.Stream, out, alpha, a, b, beta, addend)
	}
}
