package optable

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

type matrix struct {
	rows, cols int
	values     []float64
}

func newMatrix(rows, cols int) matrix { return matrix{rows, cols, make([]float64, rows*cols)} }

func (m matrix) row(i int) []float64 { return m.values[i*m.cols:][:m.cols] }

func (m matrix) each(change func(float64) float64) {
	for i, v := range m.values {
		m.values[i] = change(v)
	}
}

// snap makes quantisation exact. Each run of a row becomes integers times a power
// of two, which differs from run to run, and one of them has the magnitude limit.
func (m matrix) snap(run int, limit, roughMax float64) {
	_, exponent := math.Frexp(roughMax / limit)
	for row := range m.rows {
		count := row
		for values := range slices.Chunk(m.row(row), run) {
			unit := math.Ldexp(1, exponent-count%3)
			for i, v := range values {
				values[i] = unit * max(-limit, min(limit, math.Round(v/unit)))
			}
			largest := &values[count%len(values)]
			*largest = math.Copysign(unit*limit, *largest)
			count++
		}
	}
}

// problem is a case with its inputs.
type problem struct {
	Case
	inputs, params, biases []matrix
	// addend is the residual: of each step that takes one.
	addend, dy matrix
	call       backend.Call
	random     *rand.Rand
}

func maxPosition(rows int) int { return rows/2 + 2 }

func newProblem(c Case) *problem {
	seed := fnv.New64a()
	seed.Write([]byte(c.String()))
	p := &problem{Case: c, random: rand.New(rand.NewPCG(seed.Sum64(), 0))}
	inputScale, paramScale := 1.0, 1.0
	switch c.Kind {
	case backend.GELU, backend.Activation, backend.SwiGLU, backend.GeGLU:
		inputScale = 4 // reaches the flat tails
	case backend.Linear, backend.CrossEntropy:
		paramScale = 2 / math.Sqrt(float64(c.in[0]))
	}
	for _, width := range c.in {
		p.inputs = append(p.inputs, p.noise(c.rows, width, inputScale))
	}
	if c.Kind == backend.AdamW {
		for i, v := range p.inputs[3].values {
			p.inputs[3].values[i] = math.Abs(v)
		}
	}
	for _, shape := range c.weights {
		p.params = append(p.params, p.noise(shape[0], shape[1], paramScale))
		if c.Kind == backend.Linear && !c.Transposed {
			shape[1] = shape[0]
		}
		if c.bias {
			p.biases = append(p.biases, p.noise(1, shape[1], 1))
		}
	}
	if c.steep {
		p.inputs[0].each(func(v float64) float64 { return math.Copysign(1, v) })
		p.params[0].each(func(v float64) float64 { return 4 * math.Round(2*v/paramScale) })
	}
	if c.weightType == dtype.Int8 {
		for _, m := range p.inputs {
			m.snap(m.cols, 127<<8+127, 4) // the largest integer that the CPU rounds a row to
		}
		for _, m := range p.params {
			m.snap(dtype.BlockCols, math.MaxInt8, 2*paramScale)
		}
	}
	p.addend, p.dy = p.noise(c.rows, c.out, 1), p.noise(c.rows, c.out, 1)
	p.call = p.newCall()
	return p
}

// noise is exact in every storage type, so that all backends see the same input.
func (p *problem) noise(rows, cols int, scale float64) matrix {
	m := newMatrix(rows, cols)
	for i := range m.values {
		v := dtype.FromBF16(dtype.ToBF16(float32(p.random.NormFloat64() * scale)))
		m.values[i] = float64(dtype.FromF16(dtype.ToF16(v)))
	}
	return m
}

func (p *problem) newCall() backend.Call {
	call := backend.Call{
		LossScale: 0.375, DropoutSeed: p.random.Uint64(), FirstRow: 1000,
		Update: backend.Update{
			Step: 3, LearningRate: 0.25, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-3, WeightDecay: 0.5, ClipNorm: float32(p.rows % 3 * 4),
		},
	}
	vocabulary, positions := 1, maxPosition(p.rows)
	if p.Kind == backend.Embedding || p.Kind == backend.CrossEntropy {
		vocabulary = p.weights[0][0]
	}
	if p.isRoPE() {
		positions = 131072
	}
	for row := range p.rows {
		call.Tokens = append(call.Tokens, p.random.Int32N(int32(vocabulary)))
		call.Positions = append(call.Positions, p.random.Int32N(int32(positions)))
		if row%3 == 0 {
			call.LogitRows = append(call.LogitRows, int32(row))
		}
	}
	for _, length := range p.lengths {
		call.AddSequence(length, p.SequenceLength)
	}
	call.Targets = slices.Clone(call.Tokens)
	for row := 2; row < p.rows; row += 5 {
		call.Targets[row] = -1
	}
	return call
}

func (c Case) isNorm() bool { return c.Kind == backend.LayerNorm || c.Kind == backend.RMSNorm }

func (c Case) isRoPE() bool { return c.Kind == backend.RoPE || c.Kind == backend.NormedRoPE }

func (c Case) hasForwardResidual() bool { return c.residual && c.Kind.Definition().TakesResidual }

// differentiable reports whether the case has a backward pass.
func (p *problem) differentiable() bool {
	return (p.Kind.Definition().Gradient != nil || p.Kind == backend.CrossEntropy) && p.weightType == dtype.F32
}
