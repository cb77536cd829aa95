package optable

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// cases leaves an accelerator only those whose weights take the activations' type, and adds its own.
func (s Subject) cases() []Case {
	if _, onHost := s.Backend.(backend.Host); onHost {
		return Cases()
	}
	return append(slices.DeleteFunc(Cases(), func(c Case) bool { return c.weightType != dtype.F32 }), acceleratorCases()...)
}

func (s Subject) run(t *testing.T, c Case) outcome {
	return (&runner{problem: newProblem(c), Subject: s, t: t}).run()
}

// Agree checks that subject computes what twin does on every case. No element
// may be further off than tolerance, as a share of the result's typical size.
func Agree(t *testing.T, subject, twin Subject, tolerance float64) {
	for _, c := range subject.cases() {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			got, want := subject.run(t, c), twin.run(t, c)
			requireClose(t, "the result", got.forward, want.forward, tolerance)
			for i := range want.gradients {
				requireClose(t, fmt.Sprint("gradient ", i), got.gradients[i], want.gradients[i], tolerance)
			}
		})
	}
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

func dot(a, b []float64) (sum float64) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

func addScaled(dst []float64, scale float64, src []float64) {
	for i, v := range src {
		dst[i] += scale * v
	}
}
