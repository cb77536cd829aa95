package gemm

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

func TestRoundedProductsMatchFloat64OnRoundedRows(t *testing.T) {
	pairs := simd.Available()[0].Pairs
	if !pairs.Usable() {
		t.Skip("this machine or build has no faster bfloat16 products")
	}
	random, workers := rand.New(rand.NewPCG(1, 2)), pool.New(3)
	defer workers.Close()
	normal := func(rows, cols int) Matrix {
		m := Matrix{make([]float32, rows*cols), cols}
		for i := range m.Data {
			m.Data[i] = float32(random.NormFloat64())
		}
		return m
	}
	narrow := func(v float32) float64 { return float64(dtype.FromBF16(dtype.ToBF16(v))) }
	r := NewRounder(pairs, workers)
	for m := 1; m < 70; m++ {
		k := 2 * simd.PairUnit * (1 + random.IntN(m))
		a, products, weights := normal(m, k), make([]Product, 1+m%(maxProducts+2)), []Matrix{}
		for i := range products {
			n := 1 + random.IntN(70)
			weights = append(weights, normal(n, k))
			b := simd.Stored{Data: make([]byte, 2*n*k), Type: dtype.BF16, Stride: k}
			dtype.BF16.Encode(b.Data, weights[i].Data)
			products[i] = Product{M: m, N: n, K: k, A: a, B: b, BTransposed: true, C: normal(m, n), Bias: normal(1, n).Data, Addend: normal(m, n)}
			if r.Reserve(m, k); !products[i].Pairable() {
				t.Fatalf("%d×%d×%d is refused", m, n, k)
			}
		}
		r.Multiply(products)
		for i, p := range products {
			for at, got := range p.C.Data {
				want := float64(p.Bias[at%p.N]) + float64(p.Addend.Data[at])
				for j, x := range a.Row(at/p.N, k) {
					want += narrow(x) * narrow(weights[i].Row(at%p.N, k)[j])
				}
				if !(math.Abs(float64(got)-want) < 1e-5*math.Sqrt(float64(k))) {
					t.Fatalf("%d×%d×%d: element %d is %g, want %g", m, p.N, k, at, got, want)
				}
			}
		}
	}
}
