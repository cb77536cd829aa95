// Package optable is the one table of ops that tests every backend. A [Case] runs
// an op forwards and backwards on seeded inputs; [Agree] compares two backends
// on all of them, and this package's tests compare the CPU with float64 arithmetic and
// finite differences.
package optable

import (
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Case is a forward op at one size.
type Case struct {
	backend.Op
	rows       int
	in         []int    // the width of each input
	weights    [][2]int // rows and columns as stored
	weightType dtype.Type
	bias       bool
	residual   bool
	out        int   // the output's width
	steep      bool  // makes the logits exact, and hundreds apart
	lengths    []int // of packed sequences
}

func (c Case) String() string {
	name := fmt.Sprint(c.Kind, "/rows=", c.rows, ",in=", c.in)
	note := func(applies bool, parts ...any) {
		if applies {
			name += "," + fmt.Sprint(parts...)
		}
	}
	note(c.weights != nil, c.weightType, c.weights)
	note(c.Heads > 0, "heads=", c.Heads, ":", c.KVHeads, "x", c.HeadDim)
	note(c.Window > 0, "window=", c.Window)
	note(c.lengths != nil, "packed")
	note(c.GainOffset != 0, "offset")
	note(c.Multiplier != 0, "multiplied")
	note(c.isRoPE() && 2*len(c.Frequencies) < c.HeadDim, "partial")
	note(c.Rate > 0, "dropout")
	note(c.Transposed, "transposed")
	note(c.Grouped, "grouped")
	note(c.Exact, "exact")
	note(c.Function == backend.Sigmoid, "sigmoid")
	note(c.FirstCol != 0, "from=", c.FirstCol)
	note(c.MayRound, "rounded")
	note(c.steep, "steep")
	note(c.bias, "bias")
	note(c.residual, "residual")
	return name
}

var weightTypes = []dtype.Type{dtype.F32, dtype.BF16, dtype.F16, dtype.Int8}

// Cases lists the table. Its sizes lie on both sides of vector widths, tiles,
// cache blocks and pages.
func Cases() []Case {
	var cases []Case
	for i, size := range [][2]int{{1, 1}, {3, 7}, {5, 16}, {13, 33}, {70, 128}, {131, 200}, {9, 1064}} {
		cases = append(cases, rowCases(size[0], size[1], i)...)
	}
	cases = append(cases, linearCases()...)
	cases = slices.DeleteFunc(cases, func(c Case) bool {
		return c.weightType.Quantised() && (c.Transposed || c.isNorm())
	})
	// The inputs are exact in bfloat16, so rounding them changes nothing.
	for _, c := range cases {
		if c.MayRound = c.weightType == dtype.BF16 && (c.Kind == backend.Linear && !c.Grouped || c.Kind == backend.CrossEntropy); c.MayRound {
			cases = append(cases, c)
		}
	}
	return append(cases, attentionCases()...)
}

func rowCases(rows, width, variant int) []Case {
	one, gain := []int{width}, [][2]int{{1, width}}
	odd := variant%2 == 1
	cases := []Case{
		{Op: backend.Op{Kind: backend.GELU}, in: one},
		{Op: backend.Op{Kind: backend.GELU, Exact: true}, in: one},
		{Op: backend.Op{Kind: backend.SwiGLU}, in: []int{2 * width}},
		{Op: backend.Op{Kind: backend.GeGLU}, in: []int{2 * width}},
		{Op: backend.Op{Kind: backend.Dropout, Rate: 0.3, Stream: 5}, in: one, residual: odd},
		{Op: backend.Op{Kind: backend.Add}, in: []int{width, width}},
		{Op: backend.Op{Kind: backend.Scale, Multiplier: 1.5}, in: one},
		{Op: backend.Op{Kind: backend.Mul}, in: []int{width, width}},
		{Op: backend.Op{Kind: backend.Activation, Function: backend.ReLU}, in: one},
		{Op: backend.Op{Kind: backend.Activation, Function: backend.Sigmoid}, in: one},
		{Op: backend.Op{Kind: backend.Slice, FirstCol: variant}, in: []int{width + 2*variant}},
		{Op: backend.Op{Kind: backend.Slice, FirstCol: -width / 3}, in: []int{1 + width/2}},
		{Op: backend.Op{Kind: backend.GatherRows}, in: one},
		{Op: backend.Op{Kind: backend.AdamW, Groups: groups(rows * width)}, in: []int{width, width, width, width}},
		{Op: backend.Op{Kind: backend.Muon, Momentum: 0.9, Multiplier: 3, Matrices: flatMatrices(rows, width)}, in: []int{width, width, width}},
	}
	for _, typ := range weightTypes {
		vocabulary := []int{2, 257, 50, 1031}[variant%4]
		tables := [][2]int{{vocabulary, width}, {maxPosition(rows), width}}
		for _, c := range []Case{
			{Op: backend.Op{Kind: backend.Embedding}, weights: tables[:1+variant%2]},
			{Op: backend.Op{Kind: backend.Embedding, Multiplier: 2.5}, weights: tables[:2-variant%2]},
			{Op: backend.Op{Kind: backend.RMSNorm, Epsilon: 1e-2, GainOffset: 1}, in: one, weights: gain, residual: odd},
			{Op: backend.Op{Kind: backend.LayerNorm, Epsilon: 1e-2}, in: one, weights: gain, bias: variant%3 > 0, residual: odd},
			{Op: backend.Op{Kind: backend.RMSNorm, Epsilon: 1e-2}, in: one, weights: gain, residual: !odd},
			{Op: backend.Op{Kind: backend.CrossEntropy}, in: one, weights: tables[:1]},
		} {
			c.weightType = typ
			cases = append(cases, c)
		}
	}
	for i := range cases {
		cases[i].rows, cases[i].out = rows, width
	}
	return cases
}

// groups leaves a gap, where there is room.
func groups(count int) []backend.Group {
	all := []backend.Group{{From: 0, To: count / 3, RateFactor: 1, Decays: true}, {From: count / 3, To: count / 2, RateFactor: 3, Decays: true}, {From: count * 2 / 3, To: count, RateFactor: 0.5}}
	return slices.DeleteFunc(all, func(g backend.Group) bool { return g.From == g.To })
}

// flatMatrices has wide and tall ones, two of them alike but apart, and gaps.
func flatMatrices(rows, width int) []backend.FlatMatrix {
	if rows < 4 {
		return []backend.FlatMatrix{{Rows: rows, Cols: width, Scale: 1}}
	}
	part := rows / 4
	return []backend.FlatMatrix{
		{Start: 0, Rows: part, Cols: width, Scale: 1},
		{Start: part * width, Rows: width, Cols: part, Scale: 1.5},
		{Start: 2*part*width + 1, Rows: part, Cols: width, Scale: 2},
		{Start: 3*part*width + 1, Rows: part, Cols: part, Scale: 1},
	}
}

func linearCases() []Case {
	var cases []Case
	for i, size := range []struct {
		rows, width int
		outputs     []int
	}{
		{1, 1, []int{1}}, {1, 72, []int{40, 8, 8}}, {1, 515, []int{131}}, {2, 33, []int{17, 3}}, {3, 128, []int{64, 64}},
		{4, 576, []int{96}}, {7, 40, []int{1031}}, {8, 256, []int{48, 16, 16}}, {13, 7, []int{5, 31}}, {16, 264, []int{72}},
		{17, 64, []int{257}}, {50, 300, []int{33, 47}}, {131, 128, []int{128, 32, 32}}, {530, 48, []int{290}}, {25, 1100, []int{24}},
		{1, 2080, []int{40, 19}}, {5, 4128, []int{32}},
	} {
		for j, typ := range weightTypes {
			for _, transposed := range []bool{false, true} {
				c := Case{
					Op: backend.Op{Kind: backend.Linear, Transposed: transposed}, rows: size.rows, in: []int{size.width},
					weightType: typ, bias: (i+j)%2 == 0, residual: (i+j)%3 == 0,
				}
				for _, n := range size.outputs {
					shape := [2]int{n, size.width}
					if transposed {
						shape = [2]int{size.width, n}
					}
					c.weights, c.out = append(c.weights, shape), c.out+n
				}
				cases = append(cases, c)
				if rank := []int{16, 3, 8}[i%3]; !transposed && !typ.Quantised() && len(size.outputs) > 1 {
					c.Grouped, c.in, c.weights = true, []int{rank * len(size.outputs)}, nil
					for _, n := range size.outputs {
						c.weights = append(c.weights, [2]int{n, rank})
					}
					cases = append(cases, c)
				}
			}
		}
	}
	return cases
}

func attentionCases() []Case {
	var cases []Case
	for _, size := range []struct{ sequences, length, heads, kvHeads, dim int }{
		{1, 1, 1, 1, 2}, {3, 5, 2, 1, 6}, {2, 33, 4, 2, 16}, {2, 64, 4, 4, 32}, {3, 71, 9, 3, 64},
		{2, 130, 2, 2, 40}, {1, 300, 7, 1, 8}, {2, 97, 2, 1, 128}, {1, 257, 2, 2, 64}, {1, 40, 18, 1, 32}, {1, 420, 1, 1, 32},
		{2, 150, 4, 1, 256},
	} {
		op := backend.Op{SequenceLength: size.length, Stream: 2, Layer: 1}
		op.Heads, op.KVHeads, op.HeadDim = size.heads, size.kvHeads, size.dim
		for i := range size.dim / 2 {
			op.Frequencies = append(op.Frequencies, float32(math.Pow(1e4, -2*float64(i)/float64(size.dim))))
		}
		width := (size.heads + 2*size.kvHeads) * size.dim
		add := func(kind backend.Kind, rate float32, out int) {
			op.Kind, op.Rate = kind, rate
			cases = append(cases, Case{Op: op, rows: size.sequences * size.length, in: []int{width}, out: out})
		}
		cases = append(cases, ropeCases(op, size.sequences*size.length, width)...)
		add(backend.Attention, 0, size.heads*size.dim)
		add(backend.Attention, 0.25, size.heads*size.dim)
		add(backend.CachedAttention, 0, size.heads*size.dim)
		op.Window, op.Scale = 1+size.length/size.heads/3, 0.3
		add(backend.Attention, 0, size.heads*size.dim)
		add(backend.CachedAttention, 0, size.heads*size.dim)
		cases = append(cases, packedCases(op, width)...)
	}
	return cases
}

// packedCases take an op with a window. Their sequences start and end at all sorts of places in a tile.
func packedCases(op backend.Op, width int) []Case {
	windowed := Case{Op: op, in: []int{width}, out: op.Heads * op.HeadDim}
	for _, length := range []int{op.SequenceLength/3 + 1, 1, op.SequenceLength, 64, 7} {
		length = min(length, op.SequenceLength)
		windowed.lengths, windowed.rows = append(windowed.lengths, length), windowed.rows+length
	}
	windowed.Kind = backend.Attention
	dropped := windowed
	dropped.Window, dropped.Scale, dropped.Rate = 0, 0, 0.25 // a sharp softmax would magnify the rounding of bf16
	rows := dropped
	rows.Kind, rows.out = backend.Dropout, width
	return []Case{windowed, dropped, rows}
}

func ropeCases(op backend.Op, rows, width int) (cases []Case) {
	op.Epsilon = 1e-2
	for _, typ := range []dtype.Type{dtype.F32, dtype.F32, dtype.BF16} {
		c := Case{Op: op, rows: rows, in: []int{width}, out: width}
		c.Kind = backend.RoPE
		if typ == dtype.F32 {
			cases = append(cases, c)
		}
		c.Kind, c.weights, c.weightType = backend.NormedRoPE, [][2]int{{1, op.HeadDim}, {1, op.HeadDim}}, typ
		cases = append(cases, c)
		op.Frequencies, op.Multiplier, op.GainOffset = op.Frequencies[:1+op.HeadDim/8], 1.25, 1
	}
	return cases
}
