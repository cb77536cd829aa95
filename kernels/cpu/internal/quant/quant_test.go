package quant

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
)

func noise(random *rand.Rand, rows, cols int) gemm.Matrix {
	m := gemm.Matrix{Data: make([]float32, rows*cols), Stride: cols}
	for i := range m.Data {
		m.Data[i] = float32(random.NormFloat64())
	}
	return m
}

func quantized(m gemm.Matrix) dtype.Matrix {
	rows := len(m.Data) / m.Stride
	w := dtype.Matrix{Type: dtype.Int8, Data: make([]byte, dtype.Int8.MatrixSize(rows, m.Stride)), Rows: rows, Cols: m.Stride}
	w.SetRows(0, m.Data)
	return w
}

func product(set string, threads int, x gemm.Matrix, p Product) []float32 {
	workers := pool.New(threads)
	defer workers.Close()
	m, rows := NewMultiplier(set, workers), len(x.Data)/x.Stride
	m.Reserve(rows, p.Weights)
	p.Y = gemm.Matrix{Data: make([]float32, rows*p.Weights.Rows), Stride: p.Weights.Rows}
	m.Multiply(x, rows, []Product{p})
	return p.Y.Data
}

func eachSet(t *testing.T, test func(t *testing.T, set string, random *rand.Rand)) {
	for _, k := range available() {
		t.Run(k.name, func(t *testing.T) { test(t, k.name, rand.New(rand.NewPCG(1, 2))) })
	}
}

func TestProductsMatchFloat64AndPlainGo(t *testing.T) {
	eachSet(t, func(t *testing.T, set string, random *rand.Rand) {
		for _, rows := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16, 17, 31, 32, taskRows + 1} {
			for variant := range 4 {
				outputs, cols := 1+random.IntN(70), 1+random.IntN(150)
				x, p := noise(random, rows, cols), Product{Weights: quantized(noise(random, outputs, cols))}
				bias, addend := make([]float32, outputs), gemm.Matrix{Data: make([]float32, rows*outputs), Stride: outputs}
				if variant&1 > 0 {
					bias = noise(random, 1, outputs).Data
					p.Bias = bias
				}
				if variant&2 > 0 {
					addend = noise(random, rows, outputs)
					p.Addend = addend
				}
				got, plain, w := product(set, 2, x, p), product("plain", 1, x, p), make([]float32, cols)
				for i, v := range got {
					p.Weights.Row(w, i%outputs)
					want := float64(bias[i%outputs]) + float64(addend.Data[i])
					for k, element := range x.Row(i/outputs, cols) {
						want += float64(element) * float64(w[k])
					}
					if typical := math.Sqrt(float64(cols)); !(math.Abs(float64(v)-want) < 2e-4*typical) || math.Abs(float64(v-plain[i])) > 2e-6*typical {
						t.Fatalf("%d×%d×%d: element %d is %g, want %g, and %g in plain Go", rows, outputs, cols, i, v, want, plain[i])
					}
				}
			}
		}
	})
}

func TestNeighboursAndThreadsChangeNoBit(t *testing.T) {
	eachSet(t, func(t *testing.T, set string, random *rand.Rand) {
		const rows, outputs, cols = 59, 300, 4260
		x, p := noise(random, rows, cols), Product{Weights: quantized(noise(random, outputs, cols))}
		together := product(set, 5, x, p)
		for row := range rows {
			if alone := product(set, 1, gemm.Matrix{Data: x.Row(row, cols), Stride: cols}, p); !slices.Equal(alone, together[row*outputs:][:outputs]) {
				t.Fatalf("row %d differs when it is alone", row)
			}
		}
	})
}

func TestExtremeRows(t *testing.T) {
	eachSet(t, func(t *testing.T, set string, _ *rand.Rand) {
		const outputs, cols = 17, 70
		p := Product{Weights: quantized(gemm.Matrix{Data: slices.Repeat([]float32{127}, outputs*cols), Stride: cols})}
		for _, value := range []float64{0, 1, -1, 1e30, -1e-25} {
			for _, got := range product(set, 1, gemm.Matrix{Data: slices.Repeat([]float32{float32(value)}, cols), Stride: cols}, p) {
				if want := 127 * cols * value; !(math.Abs(float64(got)-want) <= 1e-6*math.Abs(want)) {
					t.Fatalf("got %g, want %g", got, want)
				}
			}
		}
		for col := range cols {
			x := gemm.Matrix{Data: make([]float32, cols), Stride: cols}
			x.Data[col] = float32([]float64{math.NaN(), math.Inf(1), math.Inf(-1)}[col%3])
			if got := product(set, 1, x, p); slices.ContainsFunc(got, func(v float32) bool { return !math.IsNaN(float64(v)) }) {
				t.Fatalf("%g in column %d gave %v", x.Data[col], col, got)
			}
		}
	})
}

// BenchmarkMultiply streams more weights than a cache holds.
func BenchmarkMultiply(b *testing.B) {
	const outputs, cols, matrices = 1536, 576, 128
	random, workers := rand.New(rand.NewPCG(1, 2)), pool.New(2)
	defer workers.Close()
	m, w := NewMultiplier(available()[0].name, workers), quantized(noise(random, outputs, cols))
	all := slices.Repeat(w.Data, matrices)
	for _, rows := range []int{1, 4, 8, 16, 512} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			m.Reserve(rows, w)
			x, products := noise(random, rows, cols), []Product{{Weights: w, Y: noise(random, rows, outputs)}}
			b.SetBytes(int64(len(w.Data)))
			for i := 0; b.Loop(); i++ {
				products[0].Weights.Data = all[i%matrices*len(w.Data):]
				m.Multiply(x, rows, products)
			}
			b.ReportMetric(float64(2*rows*outputs*cols*b.N)/float64(b.Elapsed()), "GOP/s")
		})
	}
}
