package cpu

import (
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

func TestUnknownInstructionSetIsRefused(t *testing.T) {
	t.Setenv("MINIGPT_CPU", "sse9")
	if _, err := New(1); err == nil || !strings.Contains(err.Error(), "plain") {
		t.Errorf("got %v, want an error that lists the choices", err)
	}
}

func TestCompileRefusesMissingAndMisshapenOperands(t *testing.T) {
	b, err := New(1)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	var steps []backend.Step
	for _, kind := range backend.Kinds() {
		steps = append(steps, backend.Step{Op: backend.Op{Kind: kind}})
	}
	memory := b.(backend.Host).Wrap(make([]byte, 64))
	x := backend.Tensor{Buffer: memory, Rows: 2, Cols: 4}
	for _, y := range []backend.Tensor{
		{Buffer: memory, Rows: 2, Cols: 3},
		{Buffer: memory, Rows: 2, Cols: 4, Offset: 36},
		{Buffer: memory, Rows: 2, Cols: 4, Type: dtype.BF16},
	} {
		steps = append(steps, backend.Step{Op: backend.Op{Kind: backend.GELU}, In: []backend.Tensor{x}, Out: []backend.Tensor{y}})
	}
	for i, step := range steps {
		if _, err := b.Compile(&backend.Program{Steps: []backend.Step{step}}); err == nil {
			t.Errorf("step %d (%v) compiled", i, step.Kind)
		}
	}
}

func TestCompileNamesWhatTheDeviceLacks(t *testing.T) {
	b, err := New(1)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	x := backend.Tensor{Buffer: b.(backend.Host).Wrap(make([]byte, 64)), Rows: 2, Cols: 2}
	half := x
	half.Type = dtype.F16
	linear := backend.Step{Op: backend.Op{Kind: backend.Linear}, In: []backend.Tensor{x}, Weights: []backend.Tensor{half}, Out: []backend.Tensor{x}}
	wantRefusal := func(want string) {
		if _, err := b.Compile(&backend.Program{Steps: []backend.Step{linear}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	types, compile := weightTypes, compilers[backend.Linear]
	defer func() { weightTypes, compilers[backend.Linear] = types, compile }()
	weightTypes = []dtype.Type{dtype.F32}
	wantRefusal("no kernels for f16 weights")
	delete(compilers, backend.Linear)
	wantRefusal("(Linear): the CPU has no kernel")
}
