package gemm

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

func randomMatrix(random *rand.Rand, rows, cols, gap int, transposed bool) Matrix {
	if transposed {
		rows, cols = cols, rows
	}
	m := Matrix{make([]float32, rows*(cols+gap)), cols + gap}
	for i := range m.Data {
		m.Data[i] = float32(random.NormFloat64())
	}
	return m
}

func element(m Matrix, row, col int, transposed bool) float64 {
	if transposed {
		row, col = col, row
	}
	return float64(m.Data[row*m.Stride+col])
}

// randomProduct returns a product and, by brute force, all that C should hold after it.
func randomProduct(random *rand.Rand, m, n, k, layout int, typ dtype.Type) (Product, []float32) {
	p := Product{M: m, N: n, K: k, ATransposed: layout%6 >= 4, BTransposed: layout%2 == 1}
	p.A, p.C = randomMatrix(random, m, k, 1, p.ATransposed), randomMatrix(random, m, n, 3, false)
	b := randomMatrix(random, k, n, 2, p.BTransposed)
	p.B = simd.Stored{Data: make([]byte, len(b.Data)*typ.Size()), Type: typ, Stride: b.Stride}
	typ.Encode(p.B.Data, b.Data)
	typ.Decode(b.Data, p.B.Data)
	p.Bias = [][]float32{nil, randomMatrix(random, 1, n, 0, false).Data}[random.IntN(2)]
	p.Addend = []Matrix{{}, p.C, randomMatrix(random, m, n, 5, false)}[random.IntN(3)]
	want := slices.Clone(p.C.Data)
	for row := range m {
		for col := range n {
			sum := 0.0
			for i := range k {
				sum += element(p.A, row, i, p.ATransposed) * element(b, i, col, p.BTransposed)
			}
			if p.Bias != nil {
				sum += float64(p.Bias[col])
			}
			if p.Addend.Data != nil {
				sum += element(p.Addend, row, col, false)
			}
			want[row*p.C.Stride+col] = float32(sum)
		}
	}
	return p, want
}

func newMultiplier(t testing.TB, set *simd.Set, threads int) *Multiplier {
	workers := pool.New(threads)
	t.Cleanup(workers.Close)
	return NewMultiplier(set, workers)
}

func TestProductsAreRightAndTheSameOnAnyThreads(t *testing.T) {
	shapes := [][3]int{{1, 1, 1}, {1, 2101, 67}, {3, 70, 401}, {4, 333, 130}, {16, 131, 77}, {17, 150, 385}, {50, 33, 9}, {1030, 17, 5}, {101, 90, 257}}
	for _, set := range simd.Available() {
		checkProducts(t, set, shapes, 3)
	}
}

// checkProducts takes B from the first so many types.
func checkProducts(t *testing.T, set *simd.Set, shapes [][3]int, types int) {
	multipliers := []*Multiplier{newMultiplier(t, set, 1), newMultiplier(t, set, 3), newMultiplier(t, set, 16)}
	random := rand.New(rand.NewPCG(3, 4))
	for trial := range 12 * len(shapes) {
		shape := shapes[trial%len(shapes)]
		p, want := randomProduct(random, shape[0], shape[1], shape[2], trial/len(shapes), dtype.Type(random.IntN(types)))
		before := slices.Clone(p.C.Data)
		multipliers[0].Multiply(p)
		for i, got := range p.C.Data {
			if !(math.Abs(float64(got-want[i])) <= 2e-4) {
				t.Fatalf("%s, trial %d, %v: element %d is %g, want %g", set.Name, trial, shape, i, got, want[i])
			}
		}
		alone := slices.Clone(p.C.Data)
		for _, m := range multipliers[1:] {
			copy(p.C.Data, before)
			if m.Multiply(p); !slices.Equal(p.C.Data, alone) {
				t.Fatalf("%s, trial %d, %v: %d threads differ from one", set.Name, trial, shape, m.pool.Size())
			}
		}
	}
}

func BenchmarkLayouts(b *testing.B) {
	for _, shape := range [][3]int{{768, 128, 512}, {2048, 384, 1536}} {
		rows, in, out := shape[0], shape[1], shape[2]
		random := rand.New(rand.NewPCG(5, 6))
		x, w, y := randomMatrix(random, rows, in, 0, false), randomMatrix(random, out, in, 0, false), randomMatrix(random, rows, out, 0, false)
		for i, p := range []Product{
			{M: rows, N: out, K: in, A: x, B: w.Stored(), BTransposed: true, C: y},
			{M: rows, N: in, K: out, A: y, B: w.Stored(), C: x},
			{M: out, N: in, K: rows, A: y, ATransposed: true, B: x.Stored(), C: w, Addend: w},
		} {
			b.Run(fmt.Sprint([]string{"y", "dx", "dw"}[i], shape), func(b *testing.B) {
				m := newMultiplier(b, simd.Available()[0], 2)
				for b.Loop() {
					m.Multiply(p)
				}
				b.ReportMetric(2*float64(rows*in*out)*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
			})
		}
	}
}
