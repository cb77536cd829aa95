package cpu

import "github.com/minigpt-go/minigpt/internal/compute/backend"

// unary is a step that calls apply on ranges of its result and its input, which are equally wide.
func (e *executable) unary(s *backend.Step, apply func(y, x []float32)) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	return e.overRows(y.cols, func(from, to int) { apply(y.rows(from, to), x.rows(from, to)) })
}

// binary is unary for two inputs.
func (e *executable) binary(s *backend.Step, apply func(y, a, b []float32)) func() {
	a, b, y := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0])
	return e.overRows(y.cols, func(from, to int) { apply(y.rows(from, to), a.rows(from, to), b.rows(from, to)) })
}

func (e *executable) add(s *backend.Step) func() { return e.binary(s, e.set.Add) }

func (e *executable) mul(s *backend.Step) func() { return e.binary(s, e.product) }

func (e *executable) scale(s *backend.Step) func() {
	return e.unary(s, func(y, x []float32) { e.set.Scale(y, x, s.Factor()) })
}

func (e *executable) gelu(s *backend.Step) func() {
	if s.Exact {
		return e.unary(s, e.set.ExactGELU)
	}
	return e.unary(s, e.set.GELU)
}

func (e *executable) geluBackward(s *backend.Step) func() {
	if s.Exact {
		return e.binary(s, e.set.ExactGELUGrad)
	}
	return e.binary(s, e.set.GELUGrad)
}

func (e *executable) activation(s *backend.Step) func() {
	if s.Function == backend.Sigmoid {
		return e.unary(s, e.set.Sigmoid)
	}
	return e.unary(s, e.set.ReLU)
}

func (e *executable) activationBackward(s *backend.Step) func() {
	if s.Function == backend.Sigmoid {
		return e.binary(s, e.set.SigmoidGrad)
	}
	return e.binary(s, e.set.ReLUGrad)
}

func (e *executable) slice(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	skipped, padding := max(0, s.FirstCol), max(0, -s.FirstCol)
	return e.overRows(y.cols, func(from, to int) {
		for row := from; row < to; row++ {
			out := y.row(row)
			clear(out[:padding])
			clear(out[padding+copy(out[padding:], x.row(row)[skipped:]):])
		}
	})
}

func (e *executable) swiGLU(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	return e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			e.set.SwiGLU(y.row(row), x.row(row), x.row(row)[y.cols:])
		}
	})
}

func (e *executable) swiGLUBackward(s *backend.Step) func() {
	dy, x, dx := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0])
	return e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			e.set.SwiGLUGrad(dx.row(row)[:dy.cols], dx.row(row)[dy.cols:], dy.row(row), x.row(row), x.row(row)[dy.cols:])
		}
	})
}

func (e *executable) geGLU(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	return e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			e.set.GELU(y.row(row), x.row(row))
			e.product(y.row(row), y.row(row), x.row(row)[y.cols:])
		}
	})
}

func (e *executable) geGLUBackward(s *backend.Step) func() {
	dy, x, dx := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0])
	return e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			gate, up, dGate, dUp := x.row(row), x.row(row)[dy.cols:], dx.row(row)[:dy.cols], dx.row(row)[dy.cols:]
			e.set.GELUGrad(dGate, dy.row(row), gate)
			e.product(dGate, dGate, up)
			e.set.GELU(dUp, gate)
			e.product(dUp, dUp, dy.row(row))
		}
	})
}

// product sets dst = a·b.
func (e *executable) product(dst, a, b []float32) { e.set.Normalize(dst, a, b, 0, 1) }

// mask applies one op's dropout.
type mask struct {
	stream, threshold uint32
	scale             float32
}

func maskOf(op backend.Op) mask {
	return mask{op.Stream, backend.DropoutThreshold(op.Rate), 1 / (1 - op.Rate)}
}

// drop masks one row; maskRow is as backend.DropoutKey takes it.
func (e *executable) drop(dst, x []float32, m mask, maskRow int) {
	e.set.Dropout(dst, x, backend.DropoutKey(e.call.DropoutSeed, m.stream, maskRow), m.threshold, m.scale)
}

func (e *executable) dropout(s *backend.Step) func() {
	x, y, residual, m := matrixOf(s.In[0]), matrixOf(s.Out[0]), matrixOf(s.Residual), maskOf(s.Op)
	return e.overRows(y.cols, func(from, to int) {
		for row := from; row < to; row++ {
			e.drop(y.row(row), x.row(row), m, e.call.MaskRow(row))
			e.addResidual(y, residual, row)
		}
	})
}

func (e *executable) addResidual(y, residual matrix, row int) {
	if residual.data != nil {
		e.set.Add(y.row(row), y.row(row), residual.row(row))
	}
}
