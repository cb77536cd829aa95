package cpu

import (
	"maps"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/quant"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/stream"
)

// A projection sets y = x·weights + biases + addend, with the weights' results side by side.
type projection func(y, x, addend gemm.Matrix, rows int)

// projections makes them for each type of weight that is multiplied as it is stored.
var projections = map[dtype.Type]func(e *executable, op *backend.Op, weights []backend.Tensor, biases []vector, maxRows int) projection{
	dtype.F32:  (*executable).floatProjection,
	dtype.BF16: (*executable).floatProjection,
	dtype.F16:  (*executable).floatProjection,
	dtype.Int8: (*executable).quantisedProjection,
	dtype.Q8_0: (*executable).quantisedProjection,
	dtype.Q4_0: (*executable).quantisedProjection,
	dtype.Q4_1: (*executable).quantisedProjection,
	dtype.Q5_0: (*executable).quantisedProjection,
	dtype.Q5_1: (*executable).quantisedProjection,
	dtype.Q4_K: (*executable).quantisedProjection,
	dtype.Q5_K: (*executable).quantisedProjection,
	dtype.Q6_K: (*executable).quantisedProjection,
}

var weightTypes = slices.Sorted(maps.Keys(projections))

// multipliedTogether reports whether two types share a projection. GGUF's quantised types round x alike.
func multipliedTogether(a, b dtype.Type) bool {
	return a == b || a.Quantised() && a.InFiles() && b.Quantised() && b.InFiles()
}

// projection takes the weights in runs that are multiplied together. maxRows bounds the rows of its calls.
func (e *executable) projection(s *backend.Step, maxRows int) projection {
	var runs []projection
	var firstCols []int
	biases, col := make([]vector, len(s.Weights)), 0
	for from, to := 0, 0; from < len(s.Weights); from = to {
		firstCols = append(firstCols, col)
		for ; to < len(s.Weights) && multipliedTogether(s.Weights[from].Type, s.Weights[to].Type); to++ {
			_, out := s.LinearShape(s.Weights[to])
			biases[to], col = vectorOf(backend.Optional(s.Biases, to)), col+out
		}
		runs = append(runs, projections[s.Weights[from].Type](e, &s.Op, s.Weights[from:to], biases[from:to], maxRows))
	}
	return func(y, x, addend gemm.Matrix, rows int) {
		for i := range biases {
			biases[i].refresh()
		}
		for i, run := range runs {
			run(y.From(0, firstCols[i]), x, addend.From(0, firstCols[i]), rows)
		}
	}
}

func (e *executable) floatProjection(op *backend.Op, weights []backend.Tensor, biases []vector, maxRows int) projection {
	if !slices.ContainsFunc(biases, func(bias vector) bool { return bias.values != nil }) {
		weights = joined(weights, op)
	}
	products := make([]gemm.Product, len(weights))
	for i, w := range weights {
		in, out := op.LinearShape(w)
		products[i] = gemm.Product{N: out, K: in, B: storedOf(w), BTransposed: !op.Transposed, Bias: biases[i].values}
	}
	rounds := op.MayRound && products[0].Pairable() && e.set.Pairs.Usable()
	if rounds {
		if e.rounder == nil {
			e.rounder = gemm.NewRounder(e.set.Pairs, e.pool)
		}
		e.rounder.Reserve(maxRows, products[0].K)
	}
	return func(y, x, addend gemm.Matrix, rows int) {
		col := 0
		for i := range products {
			p := &products[i]
			p.M, p.A, p.C, p.Addend, col = rows, x.From(0, op.FirstInput(i, p.K)), y.From(0, col), addend.From(0, col), col+p.N
		}
		switch {
		case op.Kind == backend.Linear && !op.Grouped && rows <= stream.MaxRows && e.streamer.Suits(products):
			e.streamer.Multiply(products)
		case rounds:
			e.rounder.Multiply(products)
		default:
			e.multiplier.Multiply(products...)
		}
	}
}

func (e *executable) quantisedProjection(_ *backend.Op, weights []backend.Tensor, biases []vector, maxRows int) projection {
	products := make([]quant.Product, len(weights))
	for i, w := range weights {
		e.quantized.Reserve(maxRows, weightsOf(w))
		products[i] = quant.Product{Weights: weightsOf(w), Bias: biases[i].values}
	}
	return func(y, x, addend gemm.Matrix, rows int) {
		col := 0
		for i := range products {
			p := &products[i]
			p.Y, p.Addend, col = y.From(0, col), addend.From(0, col), col+p.Weights.Rows
		}
		e.quantized.Multiply(x, rows, products)
	}
}

func weightsOf(t backend.Tensor) dtype.Matrix {
	return dtype.Matrix{Type: t.Type, Data: storedOf(t).Data, Rows: t.Rows, Cols: t.Cols}
}
