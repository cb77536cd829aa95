//go:build gpu

package cuda_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// The table of ops covers float32. Here the iteration is in bfloat16, which holds it to a few percent.
func TestMuonInBfloat16FollowsTheCPU(t *testing.T) {
	op, total := backend.Op{Kind: backend.Muon, Momentum: 0.95, Multiplier: 5}, 0
	for _, shape := range [][2]int{{64, 64}, {200, 64}, {64, 64}, {64, 200}, {200, 64}, {13, 18}, {18, 13}, {13, 18}} {
		op.Matrices = append(op.Matrices, backend.FlatMatrix{Start: total, Rows: shape[0], Cols: shape[1], Scale: 1 + float32(len(op.Matrices))})
		total += shape[0]*shape[1] + 8
	}
	random, gradients := rand.New(rand.NewPCG(1, 2)), make([]float32, total)
	for i := op.Matrices[1].Start; i < total; i++ { // the first has none, as behind a projection that starts at zero
		gradients[i] = float32(random.NormFloat64())
	}
	update := func(name string) (weights, rounded []float32) {
		device := backend.Of(open(t, name))
		tensor := func(typ dtype.Type, values []float32) backend.Tensor {
			made := must(backend.NewTensor(device, 1, len(values), typ))
			t.Cleanup(made.Buffer.Free)
			return must(made, made.WriteFloats(values))
		}
		weights, rounded = make([]float32, total), make([]float32, total)
		out := []backend.Tensor{tensor(dtype.F32, weights), tensor(dtype.F32, gradients), tensor(dtype.F32, weights), {}, tensor(dtype.F32, []float32{3})}
		if name == "cuda" {
			out = append(out, tensor(dtype.BF16, rounded))
		}
		program := must(device.Compile(&backend.Program{Steps: []backend.Step{{Op: op, Out: out}}}))
		defer program.Close()
		must(0, program.Run(&backend.Call{Update: backend.Update{Step: 1, LearningRate: 0.01, ClipNorm: 1}}))
		if name == "cuda" {
			must(0, out[5].ReadFloats(rounded))
		}
		return must(weights, out[0].ReadFloats(weights)), rounded
	}
	want, _ := update("cpu")
	got, rounded := update("cuda")
	for _, m := range op.Matrices {
		var off, size float64
		for i := m.Start; i < m.Start+m.Len(); i++ {
			off, size = off+math.Pow(float64(got[i]-want[i]), 2), size+math.Pow(float64(want[i]), 2)
		}
		if !(math.Sqrt(off) <= 0.06*math.Sqrt(size)) || (size == 0) != (m.Start == 0) {
			t.Errorf("%+v is %g off in %g", m, math.Sqrt(off), math.Sqrt(size))
		}
	}
	if !slices.EqualFunc(got, rounded, func(a, b float32) bool { return math.Abs(float64(a-b)) <= math.Abs(float64(a))/256 }) {
		t.Error("the bfloat16 copy is not the new weights")
	}
}
