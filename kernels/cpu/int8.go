package cpu

import (
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/quant"
)

func int8Of(t backend.Tensor) dtype.Int8Matrix {
	return dtype.Int8Matrix{Data: storedOf(t).Data, Rows: t.Rows, Cols: t.Cols}
}

func (e *executable) linearInt8(s *backend.Step) func() {
	x, y, residual := matrixOf(s.In[0]), matrixOf(s.Out[0]), matrixOf(s.Residual)
	e.quantized.Reserve(s.In[0].Rows, x.cols)
	products, biases := make([]quant.Product, len(s.Weights)), make([]vector, len(s.Weights))
	col := 0
	for i, w := range s.Weights {
		biases[i] = vectorOf(backend.Optional(s.Biases, i))
		products[i] = quant.Product{Weights: int8Of(w), Y: y.from(0, col), Bias: biases[i].values, Addend: residual.from(0, col)}
		col += w.Rows
	}
	return func() {
		for i := range biases {
			biases[i].refresh()
		}
		e.quantized.Multiply(x.from(0, 0), e.rows, products)
	}
}

// projection returns what sets y = x·weightᵀ, for a weight of any type and up to maxRows rows.
func (e *executable) projection(weight backend.Tensor, maxRows int) func(y, x gemm.Matrix, rows int) {
	if weight.Type != dtype.Int8 {
		stored := storedOf(weight)
		return func(y, x gemm.Matrix, rows int) {
			e.multiplier.Multiply(gemm.Product{M: rows, N: weight.Rows, K: weight.Cols, A: x, B: stored, BTransposed: true, C: y})
		}
	}
	e.quantized.Reserve(maxRows, weight.Cols)
	products := []quant.Product{{Weights: int8Of(weight)}}
	return func(y, x gemm.Matrix, rows int) {
		products[0].Y = y
		e.quantized.Multiply(x, rows, products)
	}
}

// rowReader returns what widens a row of a table of any type, or nil if that is absent.
func rowReader(table backend.Tensor) func(dst []float32, row int) {
	switch {
	case !table.Present():
		return nil
	case table.Type == dtype.Int8:
		return int8Of(table).Row
	}
	stored := storedOf(table)
	return func(dst []float32, row int) { stored.Type.Decode(dst, stored.From(row, 0).Data) }
}
