package optable

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// cases leaves an accelerator only those whose weights take the activations' type, and that have no window.
func (s Subject) cases() []Case {
	_, onHost := s.Backend.(backend.Host)
	return slices.DeleteFunc(Cases(), func(c Case) bool { return !onHost && (c.weightType != dtype.F32 || c.Window > 0) })
}

func (s Subject) run(t *testing.T, c Case) outcome {
	return (&runner{problem: newProblem(c), Subject: s, t: t}).run()
}

// Agree checks that subject computes what twin does on every case. No element
// may be further off than tolerance, as a share of the result's typical size.
func Agree(t *testing.T, subject, twin Subject, tolerance float64) {
	for _, c := range subject.cases() {
		t.Run(c.String(), func(t *testing.T) {
			got, want := subject.run(t, c), twin.run(t, c)
			requireClose(t, "the result", got.forward, want.forward, tolerance)
			for i := range want.gradients {
				requireClose(t, fmt.Sprint("gradient ", i), got.gradients[i], want.gradients[i], tolerance)
			}
		})
	}
}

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

func requireClose(t *testing.T, what string, got, want []float64, tolerance float64) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s has %d elements, want %d", what, len(got), len(want))
	}
	typical := max(math.Sqrt(dot(want, want)/float64(len(want))), 0.25)
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= tolerance*(typical+math.Abs(want[i]))) {
			t.Fatalf("element %d of %s is %g, want %g", i, what, got[i], want[i])
		}
	}
}
