package cpu

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
)

// joined makes one matrix of [N,K] weights that follow each other in memory.
func joined(weights []backend.Tensor, op *backend.Op) []backend.Tensor {
	if op.Transposed || op.Grouped {
		return weights
	}
	whole := weights[0]
	for _, w := range weights[1:] {
		if w.Buffer != whole.Buffer || w.Type != whole.Type || w.Type.Quantised() || w.Offset != whole.Offset+whole.Size() {
			return weights
		}
		whole.Rows += w.Rows
	}
	return []backend.Tensor{whole}
}

func (e *executable) linear(s *backend.Step) func() {
	x, y, residual := matrixOf(s.In[0]).from(0, 0), matrixOf(s.Out[0]).from(0, 0), matrixOf(s.Residual).from(0, 0)
	project := e.projection(s, s.In[0].Rows)
	return func() { project(y, x, residual, e.rows) }
}

func (e *executable) linearBackwardInput(s *backend.Step) func() {
	dy, dx, residual := matrixOf(s.In[0]), matrixOf(s.Out[0]), matrixOf(s.Residual)
	var parts []func()
	col := 0
	for i, w := range joined(s.Weights, &s.Op) {
		in, out := s.LinearShape(w)
		first := s.FirstInput(i, in)
		project, from, to, addend := e.backProjection(&s.Op, w), dy.from(0, col), dx.from(0, first), residual.from(0, first)
		if i > 0 && !s.Grouped {
			addend = to
		}
		parts, col = append(parts, func() { project(to, from, addend, e.rows) }), col+out
	}
	return func() {
		for _, part := range parts {
			part()
		}
	}
}

// widenedFloats is how much of a quantised matrix is held as float32 at a time.
const widenedFloats = 512 << 10

// backProjection sets dx = dy·weight + addend. A quantised weight's blocks run across that sum, so it is widened first.
func (e *executable) backProjection(op *backend.Op, weight backend.Tensor) projection {
	in, out := op.LinearShape(weight)
	if !weight.Type.Quantised() {
		stored := storedOf(weight)
		return func(dx, dy, addend gemm.Matrix, rows int) {
			e.multiplier.Multiply(gemm.Product{M: rows, N: in, K: out, A: dy, B: stored, BTransposed: op.Transposed, C: dx, Addend: addend})
		}
	}
	band, taskRows, quantised := min(out, ceilDiv(widenedFloats, in)), ceilDiv(taskFloats, in), weightsOf(weight)
	if len(e.widened) < band*in {
		e.widened = gemm.Aligned(band * in)
	}
	var first, count int
	widen := func(_, index int) {
		for row := index * taskRows; row < min(count, (index+1)*taskRows); row++ {
			quantised.Row(e.widened[row*in:], first+row)
		}
	}
	return func(dx, dy, addend gemm.Matrix, rows int) {
		wide := gemm.Matrix{Data: e.widened, Stride: in}.Stored()
		for first = 0; first < out; first, addend = first+band, dx {
			count = min(band, out-first)
			e.pool.Run(ceilDiv(count, taskRows), widen)
			e.multiplier.Multiply(gemm.Product{M: rows, N: in, K: count, A: dy.From(0, first), B: wide, C: dx, Addend: addend})
		}
	}
}

func (e *executable) linearBackwardWeights(s *backend.Step) func() {
	dy, x := matrixOf(s.In[0]), matrixOf(s.In[1])
	var products []gemm.Product
	col := 0
	for i, grad := range joined(s.WeightGrads, &s.Op) {
		in, out := s.LinearShape(grad)
		left, right, sum := dy.from(0, col), x.from(0, s.FirstInput(i, in)), matrixOf(grad).from(0, 0)
		if s.Transposed {
			left, right = right, left
		}
		if grad.Present() {
			products = append(products, gemm.Product{
				M: grad.Rows, N: grad.Cols, A: left, ATransposed: true, B: right.Stored(), C: sum, Addend: sum,
			})
		}
		col += out
	}
	sumBiases := e.biasGrads(s)
	return func() {
		for _, product := range products {
			product.K = e.rows
			e.multiplier.Multiply(product)
		}
		sumBiases()
	}
}

// biasGrads adds the column sums of dy to the biases' gradients.
func (e *executable) biasGrads(s *backend.Step) func() {
	const taskCols = 256
	type columns struct {
		dy   gemm.Matrix
		grad []float32
	}
	var parts []columns
	col := 0
	for i, weight := range s.WeightGrads {
		_, out := s.LinearShape(weight)
		if grad := matrixOf(backend.Optional(s.BiasGrads, i)).data; grad != nil {
			for from := 0; from < out; from += taskCols {
				parts = append(parts, columns{matrixOf(s.In[0]).from(0, col+from), grad[from:min(out, from+taskCols)]})
			}
		}
		col += out
	}
	e.reservePrivate(taskCols)
	task := func(worker, index int) {
		part := parts[index]
		sum := e.private[worker][:len(part.grad)]
		clear(sum)
		for row := range e.rows {
			e.set.Add(sum, sum, part.dy.Row(row, len(sum)))
		}
		e.set.Add(part.grad, part.grad, sum)
	}
	return func() { e.pool.Run(len(parts), task) }
}
