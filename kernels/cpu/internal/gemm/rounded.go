package gemm

import (
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

// roundTaskRows is how many rows are worth handing to another thread to round.
const roundTaskRows = 16

// Rounder multiplies by bfloat16 weights after rounding A to that type, for one caller at a time.
// A pair of either moves as one float32, so a Multiplier does the rest.
type Rounder struct {
	pairs      *simd.Pairs
	multiplier *Multiplier
	task       pool.Task
	rounded    Matrix
	source     *Product
}

// NewRounder returns a Rounder that works on p.
func NewRounder(pairs *simd.Pairs, p *pool.Pool) *Rounder {
	r := &Rounder{pairs: pairs, multiplier: NewMultiplier(pairs.Set, p)}
	r.task = r.round
	return r
}

// Pairable reports whether a Rounder takes p.
func (p *Product) Pairable() bool {
	return p.B.Type == dtype.BF16 && p.BTransposed && p.B.Stride == p.K && p.K%(2*simd.PairUnit) == 0
}

// Reserve makes room for an A of this size.
func (r *Rounder) Reserve(rows, cols int) {
	if len(r.rounded.Data) < rows*roundedStride(cols) {
		r.rounded.Data = Aligned(rows * roundedStride(cols))
	}
}

// roundedStride is an odd number of cache lines, so that a tile's rows do not compete for one place in the cache.
func roundedStride(cols int) int { return cols/2 | simd.PairUnit }

// Multiply computes products of the same A, whose results do not overlap.
func (r *Rounder) Multiply(products []Product) {
	r.source, r.rounded.Stride = &products[0], roundedStride(products[0].K)
	r.multiplier.pool.Run(ceilDiv(r.source.M, roundTaskRows), r.task)
	r.source = nil
	for len(products) > 0 {
		var paired [maxProducts]Product
		count := copy(paired[:], products)
		for i := range count {
			p := &paired[i]
			p.K, p.A, p.B = p.K/2, r.rounded, simd.Stored{Data: p.B.Data, Type: dtype.F32, Stride: p.K / 2}
			p.paired = true
		}
		r.multiplier.Multiply(paired[:count]...)
		products = products[count:]
	}
}

func (r *Rounder) round(_, index int) {
	for row := index * roundTaskRows; row < min(r.source.M, (index+1)*roundTaskRows); row++ {
		r.pairs.Round(r.rounded.Row(row, r.source.K/2), r.source.A.Row(row, r.source.K))
	}
}
