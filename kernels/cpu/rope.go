package cpu

import (
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// angleTable holds each row's cosines and sines. A program's layers share it, and
// a row is computed again only when its position changes.
type angleTable struct {
	frequencies []float32
	factor      float32
	held        []int64 // each row's position plus 1, so that 0 is none
	values      matrix
}

func (e *executable) angleTable(s *backend.Step) *angleTable {
	frequencies, rows := s.Frequencies, s.In[0].Rows
	for _, table := range e.angles {
		if slices.Equal(table.frequencies, frequencies) && table.factor == s.Factor() && len(table.held) >= rows {
			return table
		}
	}
	cols := 2 * len(frequencies)
	table := &angleTable{slices.Clone(frequencies), s.Factor(), make([]int64, rows), matrix{make([]float32, rows*cols), cols}}
	e.angles = append(e.angles, table)
	return table
}

func (t *angleTable) at(row int, position int32) (cos, sin []float32) {
	cos, sin = t.values.row(row)[:len(t.frequencies)], t.values.row(row)[len(t.frequencies):]
	if t.held[row] != int64(position)+1 {
		t.held[row] = int64(position) + 1
		for i, frequency := range t.frequencies {
			s, c := math.Sincos(float64(float32(position) * frequency))
			cos[i], sin[i] = float32(c)*t.factor, float32(s)*t.factor
		}
	}
	return cos, sin
}

// turn rotates the start of one head, and copies the rest. dst may be src.
func (e *executable) turn(dst, src, cos, sin []float32, sign float32) {
	half := len(cos)
	e.set.Rotate(dst[:half], dst[half:], src, src[half:], cos, sin, sign)
	if 2*half < len(dst) {
		copy(dst[2*half:], src[2*half:])
	}
}

func (e *executable) rope(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	table, turned := e.angleTable(s), (s.Heads+s.KVHeads)*s.HeadDim
	sign := float32(1)
	if s.Kind == backend.RoPEBackward {
		sign = -1
	}
	return e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			cos, sin := table.at(row, e.call.Positions[row])
			src, dst := x.row(row), y.row(row)
			for col := 0; col < turned; col += s.HeadDim {
				e.turn(dst[col:col+s.HeadDim], src[col:], cos, sin, sign)
			}
			copy(dst[turned:], src[turned:])
		}
	})
}

// headNorms are the norms of NormedRoPE: the queries' and the keys'.
type headNorms struct {
	*executable
	*backend.Step
	gains [2]vector
}

func (e *executable) headNorms(s *backend.Step) *headNorms {
	return &headNorms{e, s, [2]vector{gainOf(s, 0), gainOf(s, 1)}}
}

func (n *headNorms) refresh() {
	n.gains[0].refresh()
	n.gains[1].refresh()
}

// of returns a head of a row, which norm it takes, and the scale that normalises it.
func (n *headNorms) of(row []float32, head int) (x []float32, norm int, scale float32) {
	x = row[head*n.HeadDim:][:n.HeadDim]
	meanSquare := n.set.SquaredDistance(x, 0) / float32(n.HeadDim)
	return x, min(head/n.Heads, 1), 1 / float32(math.Sqrt(float64(meanSquare+n.Epsilon)))
}

func (e *executable) normedRoPE(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	table, norms, turned := e.angleTable(s), e.headNorms(s), s.Heads+s.KVHeads
	run := e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			cos, sin := table.at(row, e.call.Positions[row])
			for head := range turned {
				src, norm, scale := norms.of(x.row(row), head)
				dst := y.row(row)[head*s.HeadDim:][:s.HeadDim]
				e.set.Normalize(dst, src, norms.gains[norm].values, 0, scale)
				e.turn(dst, dst, cos, sin, 1)
			}
			copy(y.row(row)[turned*s.HeadDim:], x.row(row)[turned*s.HeadDim:])
		}
	})
	return func() {
		norms.refresh()
		run()
	}
}

// normedRoPEBackward sums the gains' gradients as normBackward does.
func (e *executable) normedRoPEBackward(s *backend.Step) func() {
	dy, x, dx := matrixOf(s.In[0]), matrixOf(s.In[1]), matrixOf(s.Out[0])
	table, norms, turned := e.angleTable(s), e.headNorms(s), s.Heads+s.KVHeads
	grads := [2][]float32{matrixOf(s.WeightGrads[0]).data, matrixOf(s.WeightGrads[1]).data}
	e.reserveShared(maxChunks * 2 * s.HeadDim)
	sum := func(chunk, norm int) []float32 { return matrix{e.shared, s.HeadDim}.row(2*chunk + norm) }
	var chunkRows int
	task := func(_, chunk int) {
		clear(sum(chunk, 0))
		clear(sum(chunk, 1))
		for row := chunk * chunkRows; row < min(e.rows, (chunk+1)*chunkRows); row++ {
			cos, sin := table.at(row, e.call.Positions[row])
			for head := range turned {
				src, norm, scale := norms.of(x.row(row), head)
				grad, gain := dx.row(row)[head*s.HeadDim:][:s.HeadDim], norms.gains[norm].values
				e.turn(grad, dy.row(row)[head*s.HeadDim:], cos, sin, -1)
				_, slope := e.set.NormGradSums(sum(chunk, norm), grad, src, gain, 0, scale)
				e.set.NormGrad(grad, grad, src, gain, 0, scale, 0, slope/float32(s.HeadDim))
			}
			copy(dx.row(row)[turned*s.HeadDim:], dy.row(row)[turned*s.HeadDim:])
		}
	}
	return func() {
		norms.refresh()
		chunkRows = max(minChunkRows, ceilDiv(e.rows, maxChunks))
		chunks := ceilDiv(e.rows, chunkRows)
		e.pool.Run(chunks, task)
		for norm, grad := range grads {
			for chunk := 0; grad != nil && chunk < chunks; chunk++ {
				e.set.Add(grad[:s.HeadDim], grad, sum(chunk, norm))
			}
		}
	}
}
