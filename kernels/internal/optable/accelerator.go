package optable

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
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
	for _, size := range [][2]int{{140, 7000}, {2501, 77}, {301, 768}, {150, 1000}} {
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

// chain builds steps that a device may fuse, each of which takes the output of the last.
type chain struct {
	runner
	steps   []backend.Step
	results []backend.Tensor
}

func (c *chain) input(cols int) backend.Tensor {
	return c.activation(cols, c.noise(c.rows, cols, 1).values)
}

func (c *chain) parameter(rows, cols int, scale float64) []backend.Tensor {
	return []backend.Tensor{c.tensor(rows, cols, c.Activations, c.noise(rows, cols, scale).values)}
}

// then adds a step with an output of that width, which is compared unless the fusion lets it go unwritten.
func (c *chain) then(s backend.Step, cols int, fusion backend.Fusion) {
	if len(c.steps) > 0 {
		s.In = slices.Concat(c.steps[len(c.steps)-1].Out, s.In)
	}
	if s.Out, s.Fusion = []backend.Tensor{c.activation(cols, nil)}, fusion; fusion != backend.Fused {
		c.results = append(c.results, s.Out[0])
	}
	c.steps = append(c.steps, s)
}

func (c *chain) linear(kind backend.Kind, transposed bool, inputs, outputs int) backend.Step {
	s := backend.Step{Op: backend.Op{Kind: kind, Transposed: transposed}, Weights: c.parameter(outputs, inputs, 1/math.Sqrt(float64(inputs)))}
	if w := &s.Weights[0]; transposed == (kind == backend.Linear) {
		w.Rows, w.Cols = w.Cols, w.Rows
	}
	if kind == backend.Linear && c.rows%2 == 1 {
		s.Biases = c.parameter(1, outputs, 1)
	}
	if len(c.steps) == 0 {
		s.In = []backend.Tensor{c.input(inputs)}
	}
	return s
}

// biasGradient ends the chain with the step that sums its columns.
func (c *chain) biasGradient(cols int) {
	grads := c.gradientsOf([]matrix{newMatrix(1, cols)})
	c.results = append(c.results, grads[0])
	c.steps = append(c.steps, backend.Step{
		Op: backend.Op{Kind: backend.LinearBackwardWeights}, In: append(slices.Clip(c.steps[len(c.steps)-1].Out), c.input(8)),
		WeightGrads: c.gradientsOf([]matrix{newMatrix(cols, 8)}), BiasGrads: grads,
	})
}

func (c *chain) run() (results [][]float64) {
	c.must(c.compile(c.steps...).Run(&c.call))
	for _, t := range c.results {
		results = append(results, c.read(t, min(t.Rows, c.rows)*t.Cols))
	}
	return results
}

// chains maps names to ways of building one with products of this size.
func chains(inputs, outputs int, transposed bool) map[string]func(*chain) {
	mlp := func(norm backend.Op, activation backend.Op, halves int) func(*chain) {
		return func(c *chain) {
			s := backend.Step{Op: norm, In: []backend.Tensor{c.input(inputs)}, Weights: c.parameter(1, inputs, 0.5)}
			if s.Epsilon = 1e-2; s.Kind == backend.LayerNorm {
				s.Biases = c.parameter(1, inputs, 1)
			}
			c.then(s, inputs, backend.Fused)
			c.then(c.linear(backend.Linear, transposed, inputs, halves*outputs), halves*outputs, backend.Fused)
			c.then(backend.Step{Op: activation}, outputs, backend.Unfused)
		}
	}
	layerNorm, gelu := backend.Op{Kind: backend.LayerNorm}, backend.Op{Kind: backend.GELU}
	dropout := func(withResidual bool) func(*chain) {
		return func(c *chain) {
			c.then(c.linear(backend.Linear, transposed, inputs, outputs), outputs, backend.Fused)
			s := backend.Step{Op: backend.Op{Kind: backend.Dropout, Rate: 0.3, Stream: 4}}
			if withResidual {
				s.Residual = c.input(outputs)
			}
			c.then(s, outputs, backend.Unfused)
		}
	}
	return map[string]func(*chain){
		"SwiGLU":    mlp(backend.Op{Kind: backend.RMSNorm}, backend.Op{Kind: backend.SwiGLU}, 2),
		"GeGLU":     mlp(backend.Op{Kind: backend.RMSNorm, GainOffset: 1}, backend.Op{Kind: backend.GeGLU}, 2),
		"GELU":      mlp(layerNorm, gelu, 1),
		"exactGELU": mlp(layerNorm, backend.Op{Kind: backend.GELU, Exact: true}, 1),
		"dropout":   dropout(false), "residual": dropout(true),
		"keptGELU": func(c *chain) {
			c.then(c.linear(backend.Linear, transposed, inputs, outputs), outputs, backend.FusedAndKept)
			c.then(backend.Step{Op: gelu}, outputs, backend.Unfused)
		},
		"GELUBackward": func(c *chain) {
			c.then(c.linear(backend.LinearBackwardInput, transposed, inputs, outputs), outputs, backend.Fused)
			c.then(backend.Step{Op: backend.Op{Kind: backend.GELUBackward}, In: []backend.Tensor{c.input(outputs)}}, outputs, backend.Unfused)
			c.biasGradient(outputs)
		},
		"attentionBackward": func(c *chain) {
			op := backend.Op{Kind: backend.Attention, AttentionSpec: backend.AttentionSpec{Heads: 2, KVHeads: 1, HeadDim: 64}, SequenceLength: min(c.rows, 643)}
			qkv, y, logSums := c.input(4*64), c.activation(2*64, nil), c.tensor(c.rows, 2, dtype.F32, nil)
			c.must(c.compile(backend.Step{Op: op, In: []backend.Tensor{qkv}, Out: []backend.Tensor{y, logSums}}).Run(&c.call))
			c.then(backend.Step{Op: op.Backward(backend.AttentionBackward), In: []backend.Tensor{c.input(y.Cols), qkv, y, logSums}}, qkv.Cols, backend.Unfused)
			c.biasGradient(qkv.Cols)
		},
		"normBackward": func(c *chain) {
			s := backend.Step{
				Op: backend.Op{Kind: backend.RMSNormBackward, Epsilon: 1e-2}, In: []backend.Tensor{c.input(inputs), c.input(inputs)},
				Weights: c.parameter(1, inputs, 1), WeightGrads: c.gradientsOf([]matrix{newMatrix(1, inputs)}), Residual: c.input(inputs),
			}
			if transposed { // which has no other meaning here
				c.then(s, inputs, backend.FusedAndKept)
				s = backend.Step{Op: backend.Op{Kind: backend.Dropout, Rate: 0.3, Stream: 4}}
			}
			c.then(s, inputs, backend.Unfused)
			c.biasGradient(inputs)
		},
	}
}

// AgreeOnFusions is Agree for runs of steps that a device may fuse.
func AgreeOnFusions(t *testing.T, subject, twin Subject, tolerance float64) {
	sizes := [][3]int{{1, 576, 200}, {1, 2048, 24}, {1, 2080, 24}, {3, 160, 24}, {11, 128, 40}, {8, 96, 72}, {7, 2080, 40}, {13, 1032, 200}, {64, 256, 136}, {131, 72, 264}, {70, 33, 20}, {300, 392, 136}}
	if subject.Activations == dtype.BF16 && !testing.Short() {
		sizes = append(sizes, [3]int{4501, 200, 1000}) // three tiles for some multiprocessors
	}
	for _, size := range sizes {
		for _, transposed := range []bool{false, true} {
			for name, build := range chains(size[1], size[2], transposed) {
				t.Run(fmt.Sprint(name, "/", size, ",transposed=", transposed), func(t *testing.T) {
					t.Parallel()
					run := func(s Subject) [][]float64 {
						c := &chain{runner: runner{problem: &problem{Case: Case{Op: backend.Op{Kind: backend.Add}, rows: size[0]}, random: rand.New(rand.NewPCG(1, 2))}, Subject: s, t: t}}
						c.call = c.newCall()
						build(c)
						return c.run()
					}
					got := run(subject)
					for i, want := range run(twin) {
						requireClose(t, fmt.Sprint("result ", i), got[i], want, tolerance)
					}
				})
			}
		}
	}
}
