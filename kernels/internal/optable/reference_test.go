package optable

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// MatchReference checks each forward result against float64 arithmetic, and each
// gradient against central differences of that along a random direction.
func MatchReference(t *testing.T, subject Subject, tolerance float64) {
	for _, c := range subject.cases() {
		t.Run(c.String(), func(t *testing.T) {
			got, p := subject.run(t, c), newProblem(c)
			requireClose(t, "the result", got.forward, p.reference(), tolerance)
			for i, gradient := range got.gradients {
				operand := p.operands()[i]
				direction := p.noise(operand.rows, operand.cols, 1).values
				slope, want := dot(gradient, direction), p.slope(operand.values, direction)
				if !(math.Abs(slope-want) <= tolerance*(1+math.Sqrt(dot(gradient, gradient)))) {
					t.Errorf("gradient %d gives the slope %g, but finite differences give %g", i, slope, want)
				}
			}
		})
	}
}

// slope is the derivative of dy·y as operand moves along direction.
func (p *problem) slope(operand, direction []float64) float64 {
	const step = 0x1p-20
	dy := p.dy.values
	if p.Kind == backend.CrossEntropy {
		dy = []float64{1}
	}
	addScaled(operand, step, direction)
	ahead := dot(p.reference(), dy)
	addScaled(operand, -2*step, direction)
	behind := dot(p.reference(), dy)
	addScaled(operand, step, direction)
	return (ahead - behind) / (2 * step)
}

// reference computes the forward op in float64, straight from its definition.
func (p *problem) reference() []float64 {
	switch p.Kind {
	case backend.CrossEntropy:
		return []float64{p.crossEntropy()}
	case backend.AdamW:
		return p.adamW()
	case backend.Muon:
		return p.muon()
	case backend.GatherRows:
		var y []float64
		for _, row := range p.call.LogitRows {
			y = append(y, p.inputs[0].row(int(row))...)
		}
		return y
	}
	var y []float64
	for row := range p.rows {
		y = append(y, p.referenceRow(row)...)
	}
	if p.hasForwardResidual() {
		addScaled(y, 1, p.addend.values)
	}
	return y
}

func (p *problem) referenceRow(row int) []float64 {
	y := make([]float64, p.out)
	if p.Kind == backend.Embedding {
		addScaled(y, float64(p.Factor()), p.params[0].row(int(p.call.Tokens[row])))
		if len(p.params) > 1 {
			addScaled(y, float64(p.Factor()), p.params[1].row(int(p.call.Positions[row])))
		}
		return y
	}
	x := p.inputs[0].row(row)
	switch p.Kind {
	case backend.Linear:
		return p.linear(x)
	case backend.LayerNorm, backend.RMSNorm:
		return p.norm(x, p.params[0])
	case backend.Slice:
		for i := range y {
			if col := p.FirstCol + i; col >= 0 && col < len(x) {
				y[i] = x[col]
			}
		}
		return y
	case backend.NormedRoPE:
		x = slices.Clone(x)
		for head := range p.Heads + p.KVHeads {
			part, gain := x[head*p.HeadDim:][:p.HeadDim], p.params[0]
			if head >= p.Heads {
				gain = p.params[1]
			}
			copy(part, p.norm(part, gain))
		}
		fallthrough
	case backend.RoPE:
		return p.rope(x, p.call.Positions[row])
	case backend.Attention, backend.CachedAttention:
		return p.attention(row)
	}
	for i := range y {
		switch v := x[i]; {
		case p.Kind == backend.GELU && p.Exact:
			y[i] = v / 2 * (1 + math.Erf(v/math.Sqrt2))
		case p.Kind == backend.GELU:
			y[i] = v / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v)))
		case p.Kind == backend.GeGLU:
			y[i] = v / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v))) * x[p.out+i]
		case p.Kind == backend.SwiGLU:
			y[i] = v / (1 + math.Exp(-v)) * x[p.out+i]
		case p.Kind == backend.Dropout:
			y[i] = v * p.mask(p.call.FirstRow+p.padded(row), i)
		case p.Kind == backend.Scale:
			y[i] = v * float64(p.Multiplier)
		case p.Kind == backend.Activation && p.Function == backend.Sigmoid:
			y[i] = 1 / (1 + math.Exp(-v))
		case p.Kind == backend.Activation:
			y[i] = max(v, 0)
		case p.Kind == backend.Mul:
			y[i] = v * p.inputs[1].row(row)[i]
		case p.Kind == backend.Add:
			y[i] = v + p.inputs[1].row(row)[i]
		}
	}
	return y
}

func logSumExp(x []float64) float64 {
	top, sum := slices.Max(x), 0.0
	for _, v := range x {
		sum += math.Exp(v - top)
	}
	return top + math.Log(sum)
}

// padded is where a row would be if no sequence were short.
func (p *problem) padded(row int) int {
	for i, length := range p.lengths {
		if row < length {
			return i*p.SequenceLength + row
		}
		row -= length
	}
	return row
}

func (p *problem) mask(row, column int) float64 {
	key := backend.DropoutKey(p.call.DropoutSeed, p.Stream, row)
	if backend.DropoutKeeps(key, uint32(column), backend.DropoutThreshold(p.Rate)) {
		return 1 / (1 - float64(p.Rate))
	}
	return 0
}

func (p *problem) linear(x []float64) (y []float64) {
	for i, w := range p.params {
		var part []float64
		if p.Transposed {
			part = make([]float64, w.cols)
			for k, v := range x {
				addScaled(part, v, w.row(k))
			}
		} else {
			for n := range w.rows {
				part = append(part, dot(x[p.FirstInput(i, w.cols):][:w.cols], w.row(n)))
			}
		}
		if p.bias {
			addScaled(part, 1, p.biases[i].values)
		}
		y = append(y, part...)
	}
	return y
}

func (p *problem) norm(x []float64, gain matrix) []float64 {
	y, n := slices.Clone(x), float64(len(x))
	if p.Kind == backend.LayerNorm {
		mean := dot(x, slices.Repeat([]float64{1 / n}, len(x)))
		for i := range y {
			y[i] -= mean
		}
	}
	scale := 1 / math.Sqrt(dot(y, y)/n+float64(p.Epsilon))
	for i := range y {
		y[i] *= scale * (gain.values[i] + float64(p.GainOffset))
	}
	if p.bias {
		addScaled(y, 1, p.biases[0].values)
	}
	return y
}

func (p *problem) rope(x []float64, position int32) []float64 {
	y := slices.Clone(x)
	for head := range p.Heads + p.KVHeads {
		for i, frequency := range p.Frequencies {
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			sin, cos = sin*float64(p.Factor()), cos*float64(p.Factor())
			a, b := head*p.HeadDim+i, head*p.HeadDim+i+len(p.Frequencies)
			y[a], y[b] = x[a]*cos-x[b]*sin, x[a]*sin+x[b]*cos
		}
	}
	return y
}

func (p *problem) attention(row int) []float64 {
	at := func(row, head int) []float64 { return p.inputs[0].row(row)[head*p.HeadDim:][:p.HeadDim] }
	position := p.padded(row) % p.SequenceLength
	y, scores := make([]float64, p.out), make([]float64, position+1)
	for head := range p.Heads {
		key := p.Heads + head/(p.Heads/p.KVHeads)
		for j := range scores {
			scores[j] = dot(at(row, head), at(row-position+j, key)) * cmp.Or(float64(p.Scale), 1/math.Sqrt(float64(p.HeadDim)))
			if p.Window > 0 && position-j >= p.Window {
				scores[j] = math.Inf(-1)
			}
		}
		total := logSumExp(scores)
		for j, score := range scores {
			weight := math.Exp(score-total) * p.mask((p.call.FirstRow+p.padded(row))*p.Heads+head, j)
			addScaled(y[head*p.HeadDim:], weight, at(row-position+j, key+p.KVHeads))
		}
	}
	return y
}

func (p *problem) crossEntropy() (loss float64) {
	for row, target := range p.call.Targets {
		if target >= 0 {
			logits := p.linear(p.inputs[0].row(row))
			loss += logSumExp(logits) - logits[target]
		}
	}
	return loss * float64(p.call.LossScale)
}

// adamW returns the new weights, gradients and moments, and the norm, end to end.
func (p *problem) adamW() []float64 {
	u, g := p.call.Update, p.inputs[1].values
	w, m, v := slices.Clone(p.inputs[0].values), slices.Clone(p.inputs[2].values), slices.Clone(p.inputs[3].values)
	rate, beta1, beta2 := float64(u.LearningRate), float64(u.Beta1), float64(u.Beta2)
	norm, clip := math.Sqrt(dot(g, g)), 1.0
	if u.ClipNorm > 0 {
		clip = min(1, float64(u.ClipNorm)/(norm+1e-6))
	}
	g = slices.Clone(g)
	for _, group := range p.Groups {
		rate := rate * float64(group.RateFactor)
		for i := group.From; i < group.To; i++ {
			m[i] = beta1*m[i] + (1-beta1)*g[i]*clip
			v[i] = beta2*v[i] + (1-beta2)*g[i]*clip*g[i]*clip
			if g[i] = 0; group.Decays {
				w[i] *= 1 - rate*float64(u.WeightDecay)
			}
			first, second := m[i]/(1-math.Pow(beta1, float64(u.Step))), v[i]/(1-math.Pow(beta2, float64(u.Step)))
			w[i] -= rate * first / (math.Sqrt(second) + float64(u.Epsilon))
		}
	}
	return slices.Concat(w, g, m, v, []float64{norm})
}

// muon returns the new weights, gradients and momenta, and the norm, end to end.
func (p *problem) muon() []float64 {
	u, beta, clip := p.call.Update, float64(p.Momentum), 1.0
	w, g, m := slices.Clone(p.inputs[0].values), slices.Clone(p.inputs[1].values), slices.Clone(p.inputs[2].values)
	if u.ClipNorm > 0 {
		clip = min(1, float64(u.ClipNorm)/(muonNorm+1e-6))
	}
	rate := float64(u.LearningRate) * float64(p.Multiplier)
	for _, flat := range p.Matrices {
		x := make([]float64, flat.Len())
		for j := range x {
			i := flat.Start + j
			m[i] = beta*m[i] + (1-beta)*g[i]*clip
			x[j], g[i] = beta*m[i]+(1-beta)*g[i]*clip, 0
		}
		for j, update := range newtonSchulz(matrix{flat.Rows, flat.Cols, x}) {
			w[flat.Start+j] = w[flat.Start+j]*(1-rate*float64(u.WeightDecay)) - rate*float64(flat.Scale)*update
		}
	}
	return slices.Concat(w, g, m, []float64{muonNorm})
}

// newtonSchulz takes aX + bGX + cG(GX), and does not care which side is the shorter.
func newtonSchulz(x matrix) []float64 {
	blank := func() matrix { return matrix{x.rows, x.cols, make([]float64, len(x.values))} }
	timesGram := func(y matrix) matrix {
		product := blank()
		for i := range x.rows {
			for j := range x.rows {
				addScaled(product.row(i), dot(x.row(i), x.row(j)), y.row(j))
			}
		}
		return product
	}
	scaled := blank()
	addScaled(scaled.values, 1/math.Sqrt(dot(x.values, x.values)), x.values)
	x = scaled
	for range 5 {
		next, cubic := blank(), timesGram(x)
		addScaled(next.values, 3.4445, x.values)
		addScaled(next.values, -4.7750, cubic.values)
		addScaled(next.values, 2.0315, timesGram(cubic).values)
		x = next
	}
	return x.values
}

// operands are what the case is differentiated by.
func (p *problem) operands() []matrix { return slices.Concat(p.inputs, p.params, p.biases) }
