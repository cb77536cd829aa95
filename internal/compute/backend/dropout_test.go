package backend

import (
	"math"
	"testing"
)

// Masks must drop the right share, and be unrelated along every part of the key.
func TestDropoutMasksAreIndependent(t *testing.T) {
	const rate, rows, columns = 0.2, 500, 400
	dropped := func(seed uint64, stream uint32, row, column int) bool {
		return !DropoutKeeps(DropoutKey(seed, stream, row), uint32(column), DropoutThreshold(rate))
	}
	for name, shift := range map[string][4]int{
		"itself": {}, "seed": {1, 0, 0, 0}, "stream": {0, 1, 0, 0}, "row": {0, 0, 1, 0}, "column": {0, 0, 0, 1},
		"seed against stream": {1, -1, 0, 0}, "stream against row": {0, 1, -1, 0},
	} {
		both, want := 0.0, rate*rate
		if name == "itself" {
			want = rate
		}
		for row := 1; row <= rows; row++ {
			for column := range columns {
				if dropped(7, 3, row, column) && dropped(uint64(7+shift[0]), uint32(3+shift[1]), row+shift[2], column+shift[3]) {
					both += 1.0 / (rows * columns)
				}
			}
		}
		if math.Abs(both-want) > 4*math.Sqrt(want/(rows*columns)) {
			t.Errorf("%s: a share of %.4f is dropped by both masks, want %.4f", name, both, want)
		}
	}
}
