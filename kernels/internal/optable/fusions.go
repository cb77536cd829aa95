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

// decoding ends with the third step of sequences that are at scattered positions.
func (c *chain) decoding(kind backend.Kind, dim int) {
	spec := backend.AttentionSpec{Heads: 6, KVHeads: 2, HeadDim: dim}
	rope := backend.Step{Op: backend.Op{Kind: kind, AttentionSpec: spec, Multiplier: 1.1, Epsilon: 1e-2, GainOffset: 1}, In: []backend.Tensor{c.input(10 * dim)}}
	for i := range dim * 3 / 8 {
		rope.Frequencies = append(rope.Frequencies, 1/float32(1+i))
	}
	if kind == backend.NormedRoPE {
		rope.Weights = slices.Concat(c.parameter(1, dim, 0.25), c.parameter(1, dim, 0.25))
	}
	c.then(rope, 10*dim, backend.Fused)
	c.then(backend.Step{Op: backend.Op{Kind: backend.CachedAttention, AttentionSpec: spec}}, 6*dim, backend.Unfused)
	var err error
	c.pages, err = c.Backend.NewPageStore(backend.PageShape{Layers: 1, KVHeads: 2, HeadDim: dim, Type: c.Activations})
	c.must(err)
	c.t.Cleanup(c.pages.Free)
	c.must(c.pages.Reserve(c.rows))
	for past := range 3 {
		if past > 0 {
			c.must(c.compile(c.steps...).Run(&c.call))
			c.steps[0].In[0] = c.input(10 * dim)
		}
		c.call.Segments = nil
		for row := range int32(c.rows) {
			c.call.Segments, c.call.Positions[row] = append(c.call.Segments, c.segment(past, 1, []int32{row})), c.random.Int32N(5000)
		}
	}
}

func (c *chain) run() (results [][]float64) {
	c.must(c.compile(c.steps...).Run(&c.call))
	for _, t := range c.results {
		results = append(results, c.read(t, min(t.Rows, c.rows)*t.Cols))
	}
	return results
}

// chains maps names to ways of building one with products of this size.
func chains(rows, inputs, outputs int, transposed bool) map[string]func(*chain) {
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
	all := map[string]func(*chain){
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
	if dim := min(outputs, 64); rows <= 64 && !transposed {
		all["RoPE"] = func(c *chain) { c.decoding(backend.RoPE, dim) }
		all["NormedRoPE"] = func(c *chain) { c.decoding(backend.NormedRoPE, 2*dim) }
	}
	return all
}

// AgreeOnFusions is Agree for runs of steps that a device may fuse.
func AgreeOnFusions(t *testing.T, subject, twin Subject, tolerance float64) {
	sizes := [][3]int{{1, 576, 200}, {1, 2048, 24}, {1, 2080, 24}, {3, 160, 24}, {11, 128, 40}, {8, 96, 72}, {7, 2080, 40}, {13, 1032, 200}, {64, 256, 136}, {131, 72, 264}, {70, 33, 20}, {300, 392, 136}}
	if subject.Activations == dtype.BF16 && !testing.Short() {
		sizes = append(sizes, [3]int{4501, 200, 1000}) // three tiles for some multiprocessors
	}
	for _, size := range sizes {
		for _, transposed := range []bool{false, true} {
			for name, build := range chains(size[0], size[1], size[2], transposed) {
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
