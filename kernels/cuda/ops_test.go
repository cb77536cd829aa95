//go:build gpu

package cuda_test

import (
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/kernels/internal/optable"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, name string) *kernels.Device {
	device := must(kernels.Open(kernels.Options{Name: name, Threads: 4}))
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	return device
}

// withEveryKernel runs with the Hopper kernels, if the card has them, and without.
func withEveryKernel(t *testing.T, test func(*testing.T, *kernels.Device)) {
	t.Run("best", func(t *testing.T) { test(t, open(t, "cuda")) })
	t.Run("general", func(t *testing.T) {
		t.Setenv("MINIGPT_CUDA", "general")
		test(t, open(t, "cuda"))
	})
}

func TestOpsAgreeWithTheCPU(t *testing.T) {
	withEveryKernel(t, func(t *testing.T, gpu *kernels.Device) {
		cpu := optable.Subject{Backend: backend.Of(open(t, "cpu"))}
		// In bf16 the worst case is attention's gradient, a difference that should cancel
		// but has one side computed from the rounded output.
		for typ, tolerance := range map[dtype.Type]float64{dtype.F32: 3e-5, dtype.BF16: 8e-2} {
			t.Run(typ.String(), func(t *testing.T) {
				optable.Agree(t, optable.Subject{Backend: backend.Of(gpu), Activations: typ}, cpu, tolerance)
				optable.AgreeOnFusions(t, optable.Subject{Backend: backend.Of(gpu), Activations: typ}, cpu, tolerance)
			})
		}
	})
}

func TestCompileNamesWhatTheGPULacks(t *testing.T) {
	gpu := backend.Of(open(t, "cuda"))
	tensor := func(cols int, typ dtype.Type) []backend.Tensor {
		made := must(backend.NewTensor(gpu, 32, cols, typ))
		t.Cleanup(made.Buffer.Free)
		return []backend.Tensor{made}
	}
	wide := backend.AttentionSpec{Heads: 1, KVHeads: 1, HeadDim: 512}
	for want, step := range map[string]backend.Step{
		"need bf16": {Op: backend.Op{Kind: backend.Linear}, In: tensor(32, dtype.F32), Weights: tensor(32, dtype.Int8), Out: tensor(32, dtype.F32)},
		"at most 256 values": {
			Op: backend.Op{Kind: backend.Attention, AttentionSpec: wide, SequenceLength: 32},
			In: tensor(3*512, dtype.F32), Out: append(tensor(512, dtype.F32), tensor(1, dtype.F32)...),
		},
	} {
		if _, err := gpu.Compile(&backend.Program{Steps: []backend.Step{step}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
