package cpu

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

func (e *executable) adamW(s *backend.Step) func() {
	const chunk = taskFloats
	weights, grads := matrixOf(s.Out[0]).row(0), matrixOf(s.Out[1]).row(0)
	first, second, norm := matrixOf(s.Out[2]).row(0), matrixOf(s.Out[3]).row(0), matrixOf(s.Out[4])
	squares := make([]float32, ceilDiv(len(weights), chunk))
	measure := func(_, index int) {
		squares[index] = e.set.SquaredDistance(grads[index*chunk:min(len(grads), (index+1)*chunk)], 0)
	}
	steps := make([]simd.AdamStep, len(s.Groups))
	type piece struct{ from, to, group int }
	var pieces []piece
	for i, g := range s.Groups {
		for from := g.From; from < g.To; from += chunk {
			pieces = append(pieces, piece{from, min(g.To, from+chunk), i})
		}
	}
	update := func(_, index int) {
		p := pieces[index]
		e.set.AdamW(weights[p.from:p.to], grads[p.from:], first[p.from:], second[p.from:], steps[p.group])
	}
	return func() {
		e.pool.Run(len(squares), measure)
		total := 0.0
		for _, square := range squares {
			total += float64(square)
		}
		norm.data[0] = float32(math.Sqrt(total))
		for i, g := range s.Groups {
			steps[i] = adamStep(e.call.Update, g, math.Sqrt(total))
		}
		e.pool.Run(len(pieces), update)
	}
}

func adamStep(u backend.Update, g backend.Group, gradNorm float64) simd.AdamStep {
	correction := func(beta float32) float64 { return 1 - math.Pow(float64(beta), float64(u.Step)) }
	rate := float64(u.LearningRate) * float64(g.RateFactor)
	step := simd.AdamStep{
		GradScale: u.ClipFactor(gradNorm), Beta1: u.Beta1, Beta2: u.Beta2, Epsilon: u.Epsilon,
		Decay:       1,
		StepSize:    float32(rate / correction(u.Beta1)),
		SecondScale: float32(1 / math.Sqrt(correction(u.Beta2))),
	}
	if g.Decays {
		step.Decay = float32(1 - rate*float64(u.WeightDecay))
	}
	return step
}
