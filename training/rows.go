package training

import "github.com/minigpt-go/minigpt/training/internal/tokencache"

const noTarget = tokencache.NoTarget

// A row is one sequence, and the token to predict after each of its own.
type row struct{ inputs, targets []int32 }

// put writes the row and pads it. Attention is causal, so padding changes nothing.
func (r row) put(inputs, targets []int32) {
	clear(inputs[copy(inputs, r.inputs):])
	for i := copy(targets, r.targets); i < len(targets); i++ {
		targets[i] = noTarget
	}
}

func countTargets(targets []int32) (count int) {
	for _, id := range targets {
		if id != noTarget {
			count++
		}
	}
	return count
}

func rowOf(rows *tokencache.Rows, i int) (r row) {
	r.inputs, r.targets = rows.Row(i)
	return r
}

// A rowSource writes a run's rows from the one numbered first on. A row depends
// only on the seed and its number.
type rowSource interface {
	fill(inputs, targets []int32, length int, first uint64)
	// count is the number of rows in an epoch.
	count() int
}

// shuffledRows visits each of the first rows once an epoch, in a fresh order.
type shuffledRows struct {
	rows *tokencache.Rows
	used int
	seed uint64
}

func (s shuffledRows) count() int { return s.used }

func (s shuffledRows) fill(inputs, targets []int32, length int, first uint64) {
	count := uint64(s.used)
	for at, n := 0, first; at < len(inputs); at, n = at+length, n+1 {
		chosen := permute(n%count, count, deriveSeed(s.seed, orderStream, n/count))
		rowOf(s.rows, int(chosen)).put(inputs[at:][:length], targets[at:][:length])
	}
}
