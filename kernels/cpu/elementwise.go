package cpu

import "github.com/minigpt-go/minigpt/internal/compute/backend"

func (e *executable) add(s *backend.Step) func() {
	a, b, y := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0])
	return e.overRows(y.cols, func(from, to int) { e.set.Add(y.rows(from, to), a.rows(from, to), b.rows(from, to)) })
}

func (e *executable) gelu(s *backend.Step) func() {
	x, y, apply := matrixOf(s.In[0]), matrixOf(s.Out[0]), e.set.GELU
	if s.Exact {
		apply = e.set.ExactGELU
	}
	return e.overRows(y.cols, func(from, to int) { apply(y.rows(from, to), x.rows(from, to)) })
}

func (e *executable) geluBackward(s *backend.Step) func() {
	dy, x, dx, apply := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0]), e.set.GELUGrad
	if s.Exact {
		apply = e.set.ExactGELUGrad
	}
	return e.overRows(dx.cols, func(from, to int) { apply(dx.rows(from, to), dy.rows(from, to), x.rows(from, to)) })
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

func (e *executable) scale(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	return e.overRows(x.cols, func(from, to int) { e.set.Scale(y.rows(from, to), x.rows(from, to), s.Factor()) })
}
