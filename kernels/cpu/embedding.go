package cpu

import "github.com/minigpt-go/minigpt/internal/compute/backend"

func (e *executable) embedding(s *backend.Step) func() {
	tokens, positions, y := weightsOf(s.Weights[0]), weightsOf(backend.Optional(s.Weights, 1)), matrixOf(s.Out[0])
	rows := ceilDiv(taskFloats, y.cols)
	e.reservePrivate(y.cols)
	task := func(worker, index int) {
		position := e.private[worker][:y.cols]
		for row := index * rows; row < min(e.rows, (index+1)*rows); row++ {
			tokens.Row(y.row(row), int(e.call.Tokens[row]))
			if positions.Data != nil {
				positions.Row(position, int(e.call.Positions[row]))
				e.set.Add(y.row(row), y.row(row), position)
			}
			if s.Multiplier != 0 {
				e.set.Scale(y.row(row), y.row(row), s.Multiplier)
			}
		}
	}
	return func() { e.pool.Run(ceilDiv(e.rows, rows), task) }
}

// embeddingBackward divides the columns among tasks, since any two rows may name one token.
func (e *executable) embeddingBackward(s *backend.Step) func() {
	const taskCols = 64
	dy, tokens, positions := matrixOf(s.In[0]), matrixOf(s.WeightGrads[0]), matrixOf(backend.Optional(s.WeightGrads, 1))
	e.reservePrivate(taskCols)
	scatter := func(worker int, grad matrix, ids []int32, from, to int) {
		if grad.data == nil {
			return
		}
		for row, id := range ids[:e.rows] {
			sum, term := grad.row(int(id))[from:to], dy.row(row)[from:to]
			if s.Multiplier != 0 {
				e.set.Scale(e.private[worker][:len(term)], term, s.Multiplier)
				term = e.private[worker]
			}
			e.set.Add(sum, sum, term)
		}
	}
	task := func(worker, index int) {
		from, to := index*taskCols, min(dy.cols, (index+1)*taskCols)
		scatter(worker, tokens, e.call.Tokens, from, to)
		scatter(worker, positions, e.call.Positions, from, to)
	}
	return func() { e.pool.Run(ceilDiv(dy.cols, taskCols), task) }
}

func (e *executable) gatherRows(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	return func() {
		for i, row := range e.call.LogitRows {
			copy(y.row(i), x.row(int(row)))
		}
	}
}
