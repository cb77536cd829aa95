package dtype

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func newInt8Matrix(rows, cols int) Matrix {
	return Matrix{Int8, make([]byte, Int8.MatrixSize(rows, cols)), rows, cols}
}

func TestInt8IsWithinHalfAStepByRowsOrColumns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		rows, cols, scale := 1+random.IntN(40), 1+random.IntN(100), math.Pow(10, random.Float64()*60-30)
		values, transposed := make([]float32, rows*cols), make([]float32, rows*cols)
		for i := range values {
			values[i] = float32(random.NormFloat64() * scale)
			transposed[i%cols*rows+i/cols] = values[i]
		}
		m, byColumns := newInt8Matrix(rows, cols), newInt8Matrix(rows, cols)
		m.SetRows(0, values)
		byColumns.SetColumns(0, transposed)
		if !bytes.Equal(m.Data, byColumns.Data) {
			t.Fatalf("a %d×%d matrix differs when set by columns", rows, cols)
		}
		got := make([]float32, cols)
		for row := range rows {
			m.Row(got, row)
			for col, v := range got {
				want := values[row*cols:][:cols]
				run := want[col-col%BlockCols : min(cols, col-col%BlockCols+BlockCols)]
				step := max(slices.Max(run), -slices.Min(run)) / 127
				if !(math.Abs(float64(v-want[col])) <= 0.505*float64(step)) {
					t.Fatalf("got %g, want %g in steps of %g", v, want[col], step)
				}
			}
		}
	}
}

func TestInt8KeepsZeroAndDoesNotHideNaN(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		m, values := newInt8Matrix(1, 2*BlockCols), make([]float32, 2*BlockCols)
		values[7] = float32(bad)
		m.SetRows(0, values)
		if m.Row(values, 0); !math.IsNaN(float64(values[7])) || values[BlockCols] != 0 {
			t.Errorf("%g among zeros became %v", bad, values)
		}
	}
}
