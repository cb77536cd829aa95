package gemm

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

// withMatrixUnit is the best set with its unit, or else with a model of it in Go. It is nil if the set can have none.
func withMatrixUnit() *simd.Set {
	set := simd.Available()[0]
	if set.Thirds == nil {
		return nil
	}
	if !set.Thirds.Usable() {
		set.Thirds.Usable, set.Thirds.Multiply = func() bool { return true }, multiplyAsTheUnitDoes
	}
	return set
}

func multiplyAsTheUnitDoes(sums []float32, stride int, left, right []simd.Square, _ []simd.Span) {
	for row := range side {
		for col := range len(right) / len(left) * side {
			var sum float32
			for step := range left {
				for _, thirds := range [][2]int{{2, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}, {0, 0}} {
					var part float32
					b := &right[col/side*len(left)+step][thirds[1]][col%side/16]
					for i, a := range &left[step][thirds[0]][row/16][row%16] {
						part += dtype.FromBF16(a[0])*dtype.FromBF16(b[i][col%16][0]) + dtype.FromBF16(a[1])*dtype.FromBF16(b[i][col%16][1])
					}
					sum += part
				}
			}
			sums[row*stride+col] = sum
		}
	}
}

func TestThirdsAreRightAndTheSameOnAnyThreads(t *testing.T) {
	set := withMatrixUnit()
	if set == nil {
		t.Skip("splitting needs AVX-512")
	}
	checkProducts(t, set, [][3]int{{17, 64, 64}, {33, 421, 65}, {70, 67, 833}, {96, 96, 128}}, 1)
}

// Leaving out any of the six products would multiply the error. Without the unit, only the splitting is tested.
func TestThirdsAreAsAccurateAsFloat32(t *testing.T) {
	unit, vectors := withMatrixUnit(), simd.Available()[0]
	if vectors.Thirds = nil; unit == nil {
		t.Skip("splitting needs AVX-512")
	}
	const m, n, k = 32, 64, 384
	random := rand.New(rand.NewPCG(7, 8))
	for name, shape := range map[string]func(float64) float64{
		"normal": func(v float64) float64 { return v }, "positive": math.Abs,
		"of many sizes": func(v float64) float64 { return v * math.Exp(4*v) }, "tiny": func(v float64) float64 { return 1e-14 * v },
	} {
		a, b, c := randomMatrix(random, m, k, 0, false), randomMatrix(random, k, n, 0, false), randomMatrix(random, m, n, 0, false)
		for _, values := range [][]float32{a.Data, b.Data} {
			for i, v := range values {
				values[i] = float32(shape(float64(v)))
			}
		}
		errorOf := func(set *simd.Set) (squares float64) {
			multiplier := newMultiplier(t, set, 1)
			if multiplier.Multiply(Product{M: m, N: n, K: k, A: a, B: b.Stored(), C: c}); (multiplier.thirds != nil) != (set == unit) {
				t.Fatal("the product went the wrong way")
			}
			for at, got := range c.Data {
				want, size := 0.0, 0.0
				for i := range k {
					term := element(a, at/n, i, false) * element(b, i, at%n, false)
					want, size = want+term, size+math.Abs(term)
				}
				squares += math.Pow((float64(got)-want)/size, 2)
			}
			return math.Sqrt(squares / (m * n))
		}
		got, usual := errorOf(unit), errorOf(vectors)
		if t.Logf("%s: the error is %.2g, and %.2g without the unit", name, got, usual); !(got <= 1.5*usual) {
			t.Fail()
		}
	}
}
