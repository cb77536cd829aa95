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
	var decayed, undecayed simd.AdamStep
	update := func(_, index int) {
		from, to := index*chunk, min(len(weights), (index+1)*chunk)
		split := max(from, min(to, s.Decayed))
		e.set.AdamW(weights[from:split], grads[from:], first[from:], second[from:], decayed)
		e.set.AdamW(weights[split:to], grads[split:], first[split:], second[split:], undecayed)
	}
	return func() {
		e.pool.Run(len(squares), measure)
		total := 0.0
		for _, square := range squares {
			total += float64(square)
		}
		norm.data[0] = float32(math.Sqrt(total))
		decayed = adamStep(e.call.Update, math.Sqrt(total))
		undecayed = decayed
		undecayed.Decay = 1
		e.pool.Run(len(squares), update)
	}
}

func adamStep(u backend.Update, gradNorm float64) simd.AdamStep {
	correction := func(beta float32) float64 { return 1 - math.Pow(float64(beta), float64(u.Step)) }
	step := simd.AdamStep{
		GradScale: 1, Beta1: u.Beta1, Beta2: u.Beta2, Epsilon: u.Epsilon,
		Decay:       float32(1 - float64(u.LearningRate)*float64(u.WeightDecay)),
		StepSize:    float32(float64(u.LearningRate) / correction(u.Beta1)),
		SecondScale: float32(1 / math.Sqrt(correction(u.Beta2))),
	}
	if u.ClipNorm > 0 {
		step.GradScale = float32(min(1, float64(u.ClipNorm)/(gradNorm+1e-6)))
	}
	return step
}
