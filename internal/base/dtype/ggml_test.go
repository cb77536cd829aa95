package dtype

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

func TestWideningMatchesTheGGUFPackage(t *testing.T) {
	const rows, cols = 2, 256
	for typ := Q8_0; typ <= Q6_K; typ++ {
		golden, err := os.ReadFile("testdata/" + typ.String() + ".bin")
		size := typ.MatrixSize(rows, cols)
		if err != nil || len(golden) != size+4*rows*cols {
			t.Fatalf("%v: %d bytes, %v", typ, len(golden), err)
		}
		got, want := make([]float32, rows*cols), make([]float32, rows*cols)
		F32.Decode(want, golden[size:])
		if typ.Decode(got, golden[:size]); !slices.Equal(got, want) {
			t.Errorf("%v: got %v, want %v", typ, got, want)
		}
		if (Matrix{typ, golden[:size], rows, cols}).Row(got, 1); !slices.Equal(got[:cols], want[cols:]) {
			t.Errorf("%v: the second row is %v, want %v", typ, got[:cols], want[cols:])
		}
	}
}

func throughType(typ Type, values []float32) []float32 {
	m, got := Matrix{typ, make([]byte, typ.MatrixSize(1, len(values))), 1, len(values)}, make([]float32, len(values))
	m.SetRows(0, values)
	m.Row(got, 0)
	return got
}

func TestNarrowingLosesNoMoreThanTheFormatMust(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// These are the gguf package's errors on normal numbers, over their deviation.
	for typ, limit := range map[Type]float64{Q8_0: 0.0055, Q4_0: 0.086} {
		for _, deviation := range []float64{0.02, 1, 1000} {
			values, squares := make([]float32, 1<<15), 0.0
			for i := range values {
				values[i] = float32(random.NormFloat64() * deviation)
			}
			for i, v := range throughType(typ, values) {
				squares += math.Pow(float64(v-values[i])/deviation, 2)
			}
			if got := math.Sqrt(squares / float64(len(values))); !(got < limit) {
				t.Errorf("%v at a deviation of %g: the error is %g of that, want under %g", typ, deviation, got, limit)
			}
		}
	}
}

func TestNarrowingKeepsZeroAndDoesNotHideNaN(t *testing.T) {
	for _, typ := range []Type{Q8_0, Q4_0} {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			values := make([]float32, 3*BlockCols)
			values[7], values[2*BlockCols] = float32(bad), 1e-42
			got := throughType(typ, values)
			if math.Abs(float64(got[7])) <= math.MaxFloat32 || got[BlockCols] != 0 || got[2*BlockCols] != 0 {
				t.Errorf("%v: %g among zeros became %v", typ, bad, got)
			}
		}
	}
}
