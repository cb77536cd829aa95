package quant

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
)

// halvesAt is where each type's blocks have their float16 numbers.
var halvesAt = map[dtype.Type][]int{
	dtype.Q8_0: {0}, dtype.Q4_0: {0}, dtype.Q4_1: {0, 2}, dtype.Q5_0: {0}, dtype.Q5_1: {0, 2},
	dtype.Q4_K: {0, 2}, dtype.Q5_K: {0, 2}, dtype.Q6_K: {208},
}

// randomBlocks has any bits but in its scales, and starts at an address that is 2 modulo 4.
func randomBlocks(random *rand.Rand, typ dtype.Type, rows, cols int, next func() byte) dtype.Matrix {
	data := make([]byte, 2+typ.MatrixSize(rows, cols))[2:]
	for i := range data {
		data[i] = next()
	}
	for block := range slices.Chunk(data, typ.Size()) {
		for _, at := range halvesAt[typ] {
			binary.LittleEndian.PutUint16(block[at:], dtype.ToF16(float32(random.NormFloat64()/1000)))
		}
	}
	return dtype.Matrix{Type: typ, Data: data, Rows: rows, Cols: cols}
}

func anyByte(random *rand.Rand) func() byte { return func() byte { return byte(random.Uint32()) } }

func eachSetAndType(t *testing.T, test func(t *testing.T, set string, typ dtype.Type, random *rand.Rand)) {
	eachSet(t, func(t *testing.T, set string, random *rand.Rand) {
		for typ := dtype.Q8_0; typ <= dtype.Q6_K; typ++ {
			t.Run(typ.String(), func(t *testing.T) { test(t, set, typ, random) })
		}
	})
}

// checkRuns compares a product with float64 arithmetic on x as rounding to 8 bits leaves it.
func checkRuns(t *testing.T, set string, x gemm.Matrix, p Product) {
	t.Helper()
	outputs, cols := p.Weights.Rows, p.Weights.Cols
	var rounded []float64
	for run := range slices.Chunk(x.Data, dtype.BlockCols) {
		top := max(slices.Max(run), -slices.Min(run), 1e-30)
		for _, v := range run {
			rounded = append(rounded, math.RoundToEven(float64(v*(127/top)))*float64(top)/127)
		}
	}
	got, w := product(set, 2, x, p), make([]float32, cols)
	for output := range outputs {
		p.Weights.Row(w, output)
		for row := range len(x.Data) / cols {
			var want, size float64
			for k, element := range rounded[row*cols:][:cols] {
				want, size = want+element*float64(w[k]), size+math.Abs(element*float64(w[k]))
			}
			if p.Bias != nil {
				want, size = want+float64(p.Bias[output]), size+1
			}
			if p.Addend.Data != nil {
				want, size = want+float64(p.Addend.Row(row, outputs)[output]), size+1
			}
			if v := got[row*outputs+output]; !(math.Abs(float64(v)-want) <= 2e-6*size) {
				t.Fatalf("%d×%d×%d: row %d, output %d is %g, want %g", len(x.Data)/cols, outputs, cols, row, output, v, want)
			}
		}
	}
}

func TestRunsMatchFloat64(t *testing.T) {
	eachSetAndType(t, func(t *testing.T, set string, typ dtype.Type, random *rand.Rand) {
		_, unit := typ.Block()
		for _, rows := range []int{1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, taskRows + 1} {
			for variant := range min(4, 200/rows) {
				outputs, cols := 1+random.IntN(70), unit*(1+random.IntN(3))
				p := Product{Weights: randomBlocks(random, typ, outputs, cols, anyByte(random))}
				if variant&1 > 0 {
					p.Bias = noise(random, 1, outputs).Data
				}
				if variant&2 > 0 {
					p.Addend = noise(random, rows, outputs)
				}
				checkRuns(t, set, noise(random, rows, cols), p)
			}
		}
	})
}

func TestRunsOfExtremeIntegersDoNotOverflow(t *testing.T) {
	eachSetAndType(t, func(t *testing.T, set string, typ dtype.Type, random *rand.Rand) {
		const outputs, cols = 16, 256
		for _, fill := range []byte{0xff, 0x80, 0x7f} {
			p := Product{Weights: randomBlocks(random, typ, outputs, cols, func() byte { return fill })}
			for i, value := range []float32{1, -1, 1e20, -1e-20, 0} {
				checkRuns(t, set, gemm.Matrix{Data: slices.Repeat([]float32{value}, (1+i/2)*cols), Stride: cols}, p)
			}
		}
	})
}

func TestRunsDoNotHideNaN(t *testing.T) {
	eachSetAndType(t, func(t *testing.T, set string, typ dtype.Type, random *rand.Rand) {
		const outputs, cols = 17, 256
		p := Product{Weights: randomBlocks(random, typ, outputs, cols, anyByte(random))}
		for col := 0; col < cols; col += 7 {
			x := noise(random, 1, cols)
			x.Data[col] = float32([]float64{math.NaN(), math.Inf(1), math.Inf(-1)}[col%3])
			if got := product(set, 1, x, p); slices.ContainsFunc(got, func(v float32) bool { return math.Abs(float64(v)) <= math.MaxFloat32 }) {
				t.Fatalf("%g in column %d gave %v", x.Data[col], col, got)
			}
		}
	})
}

func TestNeighboursAndThreadsChangeNoBitOfRuns(t *testing.T) {
	eachSetAndType(t, func(t *testing.T, set string, typ dtype.Type, random *rand.Rand) {
		const rows, outputs, cols = 7, 300, 512
		x, p := noise(random, rows, cols), Product{Weights: randomBlocks(random, typ, outputs, cols, anyByte(random))}
		together := product(set, 5, x, p)
		for row := range rows {
			if alone := product(set, 1+row%3, gemm.Matrix{Data: x.Row(row, cols), Stride: cols}, p); !slices.Equal(alone, together[row*outputs:][:outputs]) {
				t.Fatalf("row %d differs when it is alone", row)
			}
		}
	})
}

// BenchmarkRuns streams more weights than a cache holds through one thread. It reports its
// best pass, which other work on the machine disturbs the least.
func BenchmarkRuns(b *testing.B) {
	const outputs, matrices = 1536, 192
	random, workers := rand.New(rand.NewPCG(1, 2)), pool.New(1)
	defer workers.Close()
	m := NewMultiplier(available()[0].name, workers)
	for typ := dtype.Int8; typ <= dtype.Q6_K; typ++ {
		_, unit := typ.Block()
		cols := ceilDiv(576, unit) * unit
		w := quantized(noise(random, outputs, cols))
		if typ != dtype.Int8 {
			w = randomBlocks(random, typ, outputs, cols, anyByte(random))
		}
		all := slices.Repeat(w.Data, matrices)
		for _, rows := range []int{1, 2, 8, 512} {
			b.Run(fmt.Sprint(typ, "/", rows), func(b *testing.B) {
				m.Reserve(rows, w)
				x, products, best := noise(random, rows, cols), []Product{{Weights: w, Y: noise(random, rows, outputs)}}, time.Hour
				for i, pass := 0, ceilDiv(16, rows); b.Loop(); {
					start := time.Now()
					for end := i + pass; i < end; i++ {
						products[0].Weights.Data = all[i%matrices*len(w.Data):]
						m.Multiply(x, rows, products)
					}
					best = min(best, time.Since(start)/time.Duration(pass))
				}
				b.ReportMetric(float64(len(w.Data))/float64(best), "GB/s")
				b.ReportMetric(float64(2*rows*outputs*cols)/float64(best), "GOP/s")
			})
		}
	}
}
