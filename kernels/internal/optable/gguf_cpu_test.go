package optable

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// randomGGUF returns a matrix of any bits whose float16 numbers are all small, and its values.
func (r *runner) randomGGUF(typ dtype.Type, rows, cols int) (backend.Tensor, matrix) {
	stored := dtype.Matrix{Type: typ, Data: make([]byte, typ.MatrixSize(rows, cols)), Rows: rows, Cols: cols}
	for pair := range slices.Chunk(stored.Data, 2) {
		binary.LittleEndian.PutUint16(pair, uint16(r.random.Uint32())&0x8fff)
	}
	t, err := backend.NewTensor(r.Backend, rows, cols, typ)
	r.must(err)
	r.t.Cleanup(t.Buffer.Free)
	r.must(t.Buffer.Write(0, stored.Data))
	values, row := newMatrix(rows, cols), make([]float32, cols)
	for i := range rows {
		stored.Row(row, i)
		for j, v := range row {
			values.row(i)[j] = float64(v)
		}
	}
	return t, values
}

func TestCPULinearMixesGGUFTypes(t *testing.T) {
	const cols = 512
	types := []dtype.Type{dtype.Q4_K, dtype.Q6_K, dtype.Q5_0, dtype.F16, dtype.Q8_0, dtype.Q4_0, dtype.Q4_1, dtype.Q5_1, dtype.Q5_K}
	for _, rows := range []int{1, 2, 19} {
		t.Run(fmt.Sprint(rows), func(t *testing.T) {
			r := &runner{problem: &problem{Case: Case{Op: backend.Op{Kind: backend.Linear}, rows: rows}, random: rand.New(rand.NewPCG(1, 2))}, Subject: openCPU(t, "", 3), t: t}
			x := r.noise(rows, cols, 1)
			x.snap(dtype.BlockCols, math.MaxInt8, 4)
			step := backend.Step{Op: r.Op, In: []backend.Tensor{r.activation(cols, x.values)}}
			var weights, biases []float64
			for i, typ := range types {
				w, values := r.randomGGUF(typ, 8+12*i, cols)
				bias := r.noise(1, w.Rows, 1).values
				step.Weights, step.Biases = append(step.Weights, w), append(step.Biases, r.tensor(1, w.Rows, dtype.F32, bias))
				weights, biases = append(weights, values.values...), append(biases, bias...)
			}
			outputs := len(biases)
			residual := r.noise(rows, outputs, 1).values
			step.Residual, step.Out = r.activation(outputs, residual), []backend.Tensor{r.activation(outputs, nil)}
			executable, call := r.compile(step), r.newCall()
			if count := testing.AllocsPerRun(3, func() { r.must(executable.Run(&call)) }); count > 0 {
				t.Errorf("a run allocates %g times", count)
			}
			for i, got := range r.read(step.Out[0], rows*outputs) {
				want, size := residual[i]+biases[i%outputs], 1.0
				for k, v := range x.row(i / outputs) {
					term := v * weights[i%outputs*cols+k]
					want, size = want+term, size+math.Abs(term)
				}
				if !(math.Abs(got-want) < 2e-6*size) {
					t.Fatalf("row %d, output %d is %g, want %g", i/outputs, i%outputs, got, want)
				}
			}
		})
	}
}
