package cpu

import (
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

// muon gives each matrix to one thread, in whose cache its fifteen products then stay.
func (e *executable) muon(s *backend.Step) func() {
	weights, grads, momenta, norm := matrixOf(s.Out[0]).row(0), matrixOf(s.Out[1]).row(0), matrixOf(s.Out[2]).row(0), matrixOf(s.Out[4])
	workers := make([]orthogonalizer, min(e.pool.Size(), len(s.Matrices)))
	idle := make(chan *orthogonalizer, len(workers))
	for i := range workers {
		workers[i] = newOrthogonalizer(e.set, s.Matrices)
		idle <- &workers[i]
	}
	task := func(worker, index int) {
		o, m, u, set := <-idle, s.Matrices[index], e.call.Update, e.set
		part := func(flat []float32) []float32 { return flat[m.Start:][:m.Len()] }
		weight, grad, momentum, x := part(weights), part(grads), part(momenta), o.x[:m.Len()]

		set.Scale(grad, grad, (1-s.Momentum)*u.ClipFactor(float64(norm.data[0])))
		set.Scale(momentum, momentum, s.Momentum)
		set.Add(momentum, momentum, grad)
		set.Scale(x, momentum, s.Momentum) // Nesterov's look ahead
		set.Add(x, x, grad)
		clear(grad)

		x = o.orthogonalize(e.multiplier.Workspace(worker), m.Rows, m.Cols)
		rate := float64(u.LearningRate) * float64(s.Factor())
		set.Scale(x, x, float32(-rate*float64(m.Scale)))
		set.Scale(weight, weight, float32(1-rate*float64(u.WeightDecay)))
		set.Add(weight, weight, x)
		idle <- o
	}
	return func() { e.pool.Run(len(s.Matrices), task) }
}

// An orthogonalizer is one thread's memory for the Newton-Schulz iteration.
type orthogonalizer struct {
	set                   *simd.Set
	x, next               []float32
	gram, linear, quartic []float32
}

func newOrthogonalizer(set *simd.Set, matrices []backend.FlatMatrix) orthogonalizer {
	size, side := slices.MaxFunc(matrices, func(a, b backend.FlatMatrix) int { return a.Len() - b.Len() }).Len(), 0
	for _, m := range matrices {
		side = max(side, min(m.Rows, m.Cols))
	}
	square := func() []float32 { return gemm.Aligned(side * side) }
	return orthogonalizer{set, gemm.Aligned(size), gemm.Aligned(size), square(), square(), square()}
}

// orthogonalize brings the singular values of o.x near 1. It works on the shorter side, and moves nothing to do so.
func (o *orthogonalizer) orthogonalize(w *gemm.Workspace, rows, cols int) []float32 {
	side, tall := min(rows, cols), rows > cols
	x, next := gemm.Matrix{Data: o.x[:rows*cols], Stride: cols}, gemm.Matrix{Data: o.next[:rows*cols], Stride: cols}
	square := func(data []float32) gemm.Matrix { return gemm.Matrix{Data: data[:side*side], Stride: side} }
	gram, linear, quartic := square(o.gram), square(o.linear), square(o.quartic)

	squares := 0.0
	for row := range rows {
		squares += float64(o.set.SquaredDistance(x.Row(row, cols), 0))
	}
	o.set.Scale(x.Data, x.Data, float32(1/max(math.Sqrt(squares), backend.NewtonSchulzEpsilon)))
	for range backend.NewtonSchulzSteps {
		w.Compute(&gemm.Product{M: side, N: side, K: max(rows, cols), A: x, ATransposed: tall, B: x.Stored(), BTransposed: !tall, C: gram})
		// a + G(b + cG)
		o.set.Scale(linear.Data, gram.Data, backend.NewtonSchulzC)
		addToDiagonal(linear, backend.NewtonSchulzB)
		w.Compute(&gemm.Product{M: side, N: side, K: side, A: gram, B: linear.Stored(), C: quartic})
		addToDiagonal(quartic, backend.NewtonSchulzA)
		if tall {
			w.Compute(&gemm.Product{M: rows, N: cols, K: side, A: x, B: quartic.Stored(), C: next})
		} else {
			w.Compute(&gemm.Product{M: rows, N: cols, K: side, A: quartic, B: x.Stored(), C: next})
		}
		x, next = next, x
	}
	return x.Data
}

func addToDiagonal(m gemm.Matrix, value float32) {
	for i := 0; i < len(m.Data); i += m.Stride + 1 {
		m.Data[i] += value
	}
}
