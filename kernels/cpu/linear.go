package cpu

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
)

// joined makes one matrix of [N,K] weights that follow each other in memory.
func joined(weights []backend.Tensor, transposed bool) []backend.Tensor {
	if transposed {
		return weights
	}
	whole := weights[0]
	for _, w := range weights[1:] {
		if w.Buffer != whole.Buffer || w.Type != whole.Type || w.Offset != whole.Offset+whole.Size() {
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
	dy, dx := matrixOf(s.In[0]), matrixOf(s.Out[0])
	var products []gemm.Product
	var earlier gemm.Matrix
	col := 0
	for _, w := range joined(s.Weights, s.Transposed) {
		in, out := s.LinearShape(w)
		products = append(products, gemm.Product{
			N: in, K: out, A: dy.from(0, col), B: storedOf(w), BTransposed: s.Transposed, C: dx.from(0, 0), Addend: earlier,
		})
		earlier = dx.from(0, 0)
		col += out
	}
	return func() {
		for _, product := range products {
			product.M = e.rows
			e.multiplier.Multiply(product)
		}
	}
}

func (e *executable) linearBackwardWeights(s *backend.Step) func() {
	dy, x := matrixOf(s.In[0]), matrixOf(s.In[1])
	var products []gemm.Product
	col := 0
	for _, grad := range joined(s.WeightGrads, s.Transposed) {
		left, right, sum := dy.from(0, col), x.from(0, 0), matrixOf(grad).from(0, 0)
		if s.Transposed {
			left, right = right, left
		}
		if grad.Present() {
			products = append(products, gemm.Product{
				M: grad.Rows, N: grad.Cols, A: left, ATransposed: true, B: right.Stored(), C: sum, Addend: sum,
			})
		}
		_, out := s.LinearShape(grad)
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
