package training

import (
	"slices"

	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

const noTarget = tokencache.NoTarget

// A row is one sequence, and the token to predict after each of its own.
type row struct{ inputs, targets []int32 }

// padded changes no loss, as attention is causal.
func (r row) padded(length int) row {
	missing := length - len(r.inputs)
	return row{slices.Concat(r.inputs, make([]int32, missing)), slices.Concat(r.targets, slices.Repeat([]int32{noTarget}, missing))}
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

// A rowSource gives a run's rows. A row depends only on the seed and its number.
type rowSource interface {
	// read writes a row at the start of inputs and targets, and returns its length.
	read(inputs, targets []int32, n uint64) int
	// tokensIn is the length of the rows in a range.
	tokensIn(from, to uint64) int64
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

func (s shuffledRows) chosen(n uint64) int {
	count := uint64(s.used)
	return int(permute(n%count, count, deriveSeed(s.seed, orderStream, n/count)))
}

func (s shuffledRows) read(inputs, targets []int32, n uint64) int {
	r := rowOf(s.rows, s.chosen(n))
	copy(targets, r.targets)
	return copy(inputs, r.inputs)
}

func (s shuffledRows) tokensIn(from, to uint64) (tokens int64) {
	for n := from; n < to; n++ {
		tokens += int64(s.rows.Length(s.chosen(n)))
	}
	return tokens
}
