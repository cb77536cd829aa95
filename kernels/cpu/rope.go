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
	held        []int64 // each row's position plus 1, so that 0 is none
	values      matrix
}

func (e *executable) angleTable(frequencies []float32, rows int) *angleTable {
	for _, table := range e.angles {
		if slices.Equal(table.frequencies, frequencies) && len(table.held) >= rows {
			return table
		}
	}
	cols := 2 * len(frequencies)
	table := &angleTable{slices.Clone(frequencies), make([]int64, rows), matrix{make([]float32, rows*cols), cols}}
	e.angles = append(e.angles, table)
	return table
}

func (t *angleTable) at(row int, position int32) (cos, sin []float32) {
	cos, sin = t.values.row(row)[:len(t.frequencies)], t.values.row(row)[len(t.frequencies):]
	if t.held[row] != int64(position)+1 {
		t.held[row] = int64(position) + 1
		for i, frequency := range t.frequencies {
			s, c := math.Sincos(float64(float32(position) * frequency))
			cos[i], sin[i] = float32(c), float32(s)
		}
	}
	return cos, sin
}

func (e *executable) rope(s *backend.Step) func() {
	x, y := matrixOf(s.In[0]), matrixOf(s.Out[0])
	table, half, turned := e.angleTable(s.Frequencies, s.In[0].Rows), s.HeadDim/2, (s.Heads+s.KVHeads)*s.HeadDim
	sign := float32(1)
	if s.Kind == backend.RoPEBackward {
		sign = -1
	}
	return e.overRows(x.cols, func(from, to int) {
		for row := from; row < to; row++ {
			cos, sin := table.at(row, e.call.Positions[row])
			src, dst := x.row(row), y.row(row)
			for col := 0; col < turned; col += s.HeadDim {
				e.set.Rotate(dst[col:col+half], dst[col+half:], src[col:], src[col+half:], cos, sin, sign)
			}
			copy(dst[turned:], src[turned:])
		}
	})
}
