package optable

import (
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// acceleratorCases reach the paths that a GPU takes only at sizes too slow for float64 arithmetic.
func acceleratorCases() []Case {
	var cases []Case
	for _, size := range []struct{ length, heads, dim, window int }{{7000, 2, 64, 0}, {1300, 10, 128, 1000}, {900, 2, 24, 0}} {
		if testing.Short() && size.length > 1300 {
			continue // minutes under a sanitizer, and no further kernel
		}
		// The sharp softmax lets a few keys matter, wherever they lie.
		op := backend.Op{Kind: backend.CachedAttention, SequenceLength: size.length}
		op.AttentionSpec = backend.AttentionSpec{Heads: size.heads, KVHeads: 1, HeadDim: size.dim, Scale: 0.5, Window: size.window}
		cases = append(cases, Case{Op: op, rows: size.length, in: []int{(size.heads + 2) * size.dim}, out: size.heads * size.dim})
	}
	for _, size := range [][3]int{{9, 2080, 136}, {16, 1032, 200}, {30, 1480, 3080}, {64, 576, 8}} {
		cases = append(cases, Case{
			Op: backend.Op{Kind: backend.Linear}, rows: size[0], in: []int{size[1]}, weights: [][2]int{{size[2], size[1]}}, out: size[2], bias: true, residual: true,
		})
	}
	for _, size := range [][2]int{{140, 7000}, {2501, 77}, {1201, 768}, {1100, 1000}} {
		cases = append(cases, Case{
			Op: backend.Op{Kind: backend.LayerNorm, Epsilon: 1e-2}, rows: size[0], in: []int{size[1]}, weights: [][2]int{{1, size[1]}}, out: size[1], bias: true, residual: true,
		})
	}
	loss := backend.Op{Kind: backend.CrossEntropy}
	return append(cases,
		Case{Op: loss, rows: 4, in: []int{16}, weights: [][2]int{{70001, 16}}, out: 16},
		Case{Op: loss, rows: 300, in: []int{264}, weights: [][2]int{{1000, 264}}, out: 264},
		Case{Op: loss, rows: 45, in: []int{16}, weights: [][2]int{{700, 16}}, out: 16, steep: true})
}
