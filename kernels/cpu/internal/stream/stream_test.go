package stream

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

func TestProductsMatchPlainGo(t *testing.T) {
	sets := simd.Available()
	for _, set := range sets {
		t.Run(set.Name, func(t *testing.T) { checkProducts(t, set, sets[len(sets)-1]) })
	}
}

func checkProducts(t *testing.T, set, plainSet *simd.Set) {
	lanes := kernelsFor(set.Name).lanes
	if lanes == 0 {
		t.Skip("this instruction set has no such kernels")
	}
	random, workers := rand.New(rand.NewPCG(1, 2)), pool.New(3)
	defer workers.Close()
	noise := func(rows, cols int) gemm.Matrix {
		m := gemm.Matrix{Data: make([]float32, rows*cols), Stride: cols}
		for i := range m.Data {
			m.Data[i] = float32(random.NormFloat64())
		}
		return m
	}
	m, plain := NewMultiplier(set, workers), gemm.NewMultiplier(plainSet, workers)
	for trial := range 3 * MaxRows {
		rows, n, k := 1+trial%MaxRows, tileCols+random.IntN(1+trial), lanes*(1+random.IntN(12))
		p := gemm.Product{M: rows, N: n, K: k, A: noise(rows, k), C: noise(rows, n+2), BTransposed: true}
		p.B = simd.Stored{Data: make([]byte, 2*n*k), Type: dtype.BF16, Stride: k}
		dtype.BF16.Encode(p.B.Data, noise(n, k).Data)
		if trial%2 == 0 {
			p.Bias = noise(1, n).Data
		}
		if trial%3 == 0 {
			p.Addend = noise(rows, n+1)
		}
		want := p
		want.C.Data = slices.Clone(p.C.Data)
		if !m.Suits([]gemm.Product{p}) {
			t.Fatalf("%d×%d×%d does not suit", rows, n, k)
		}
		m.Multiply([]gemm.Product{p})
		plain.Multiply(want)
		for i, v := range p.C.Data {
			if !(math.Abs(float64(v-want.C.Data[i])) < 1e-4) {
				t.Fatalf("%d×%d×%d: element %d is %g, want %g", rows, n, k, i, v, want.C.Data[i])
			}
		}
	}
}
