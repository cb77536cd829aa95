package cpu

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

// executable is a program as closures, built once so that running them allocates nothing.
type executable struct {
	*device
	steps                 []step
	pages, windowPages    *pageStore
	angles                []*angleTable
	maxRows, maxLogitRows int
	widened               []float32 // some rows of a quantised matrix

	// The call and the step under way.
	call backend.Call
	rows int
}

type step struct {
	kind        backend.Kind
	onLogitRows bool
	run         func()
}

func (d *device) Compile(program *backend.Program) (backend.Executable, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.closed {
		return nil, errClosed
	}
	e := &executable{device: d, maxRows: math.MaxInt, maxLogitRows: math.MaxInt}
	e.pages, _ = program.Pages.(*pageStore)
	e.windowPages, _ = program.WindowPages.(*pageStore)
	target := backend.Target{Activations: dtype.F32, Weights: weightTypes, SizeOf: hostSize}
	for i := range program.Steps {
		s := program.Steps[i]
		target.Pages = backend.PageShape{}
		if store := backend.ByWindow(s.Window, e.pages, e.windowPages); store != nil {
			target.Pages = store.PageShape
		}
		rows, err := s.Check(target)
		if compilers[s.Kind] == nil {
			err = errors.New("the CPU has no kernel for it")
		}
		if err != nil {
			return nil, fmt.Errorf("step %d (%v): %w", i, s.Kind, err)
		}
		onLogitRows := s.OnLogitRows || s.Kind == backend.GatherRows
		if onLogitRows {
			e.maxLogitRows = min(e.maxLogitRows, rows)
		} else {
			e.maxRows = min(e.maxRows, rows)
		}
		e.steps = append(e.steps, step{s.Kind, onLogitRows, compilers[s.Kind](e, &s)})
	}
	return e, nil
}

var compilers = map[backend.Kind]func(*executable, *backend.Step) func(){
	backend.Embedding:             (*executable).embedding,
	backend.EmbeddingBackward:     (*executable).embeddingBackward,
	backend.Linear:                (*executable).linear,
	backend.LinearBackwardInput:   (*executable).linearBackwardInput,
	backend.LinearBackwardWeights: (*executable).linearBackwardWeights,
	backend.LayerNorm:             (*executable).norm,
	backend.LayerNormBackward:     (*executable).normBackward,
	backend.RMSNorm:               (*executable).norm,
	backend.RMSNormBackward:       (*executable).normBackward,
	backend.RoPE:                  (*executable).rope,
	backend.RoPEBackward:          (*executable).rope,
	backend.NormedRoPE:            (*executable).normedRoPE,
	backend.NormedRoPEBackward:    (*executable).normedRoPEBackward,
	backend.Attention:             (*executable).attention,
	backend.AttentionBackward:     (*executable).attentionBackward,
	backend.CachedAttention:       (*executable).cachedAttention,
	backend.GELU:                  (*executable).gelu,
	backend.GELUBackward:          (*executable).geluBackward,
	backend.SwiGLU:                (*executable).swiGLU,
	backend.SwiGLUBackward:        (*executable).swiGLUBackward,
	backend.GeGLU:                 (*executable).geGLU,
	backend.GeGLUBackward:         (*executable).geGLUBackward,
	backend.Dropout:               (*executable).dropout,
	backend.Add:                   (*executable).add,
	backend.Scale:                 (*executable).scale,
	backend.Mul:                   (*executable).mul,
	backend.Activation:            (*executable).activation,
	backend.ActivationBackward:    (*executable).activationBackward,
	backend.Slice:                 (*executable).slice,
	backend.GatherRows:            (*executable).gatherRows,
	backend.CrossEntropy:          (*executable).crossEntropy,
	backend.AdamW:                 (*executable).adamW,
	backend.Muon:                  (*executable).muon,
}

func (e *executable) Run(call *backend.Call) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch {
	case e.closed:
		return errClosed
	case e.maxRows < 0:
		return errors.New("the program is closed")
	case len(call.Tokens) > e.maxRows:
		return fmt.Errorf("%d rows do not fit in a program planned for %d", len(call.Tokens), e.maxRows)
	case len(call.LogitRows) > e.maxLogitRows:
		return fmt.Errorf("%d logit rows do not fit in a program planned for %d", len(call.LogitRows), e.maxLogitRows)
	}
	e.call = *call
	defer func() { e.call = backend.Call{} }()
	for _, s := range e.steps {
		e.rows = len(call.Tokens)
		if s.onLogitRows {
			e.rows = len(call.LogitRows)
		}
		if e.rows > 0 || s.kind.IsOptimizer() || (s.kind == backend.CrossEntropy && !s.onLogitRows) {
			s.run()
		}
		if e.cancelled() {
			return context.Canceled
		}
	}
	return nil
}

func (e *executable) cancelled() bool {
	select {
	case <-e.call.Cancel:
		return true
	default:
		return false
	}
}

func (e *executable) Close() {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.steps, e.angles, e.maxRows = nil, nil, -1
}

// taskFloats is how many elements of a row-wise step are worth a task.
const taskFloats = 8 << 10

// overRows returns a step that calls body on ranges of the rows in use, which do
// not depend on the number of threads.
func (e *executable) overRows(cols int, body func(from, to int)) func() {
	rows := ceilDiv(taskFloats, cols)
	task := func(_, index int) { body(index*rows, min(e.rows, (index+1)*rows)) }
	return func() { e.pool.Run(ceilDiv(e.rows, rows), task) }
}

// matrix is a dense float32 tensor; data is nil when it is absent.
type matrix struct {
	data []float32
	cols int
}

func (m matrix) row(row int) []float32 { return m.rows(row, row+1) }

func (m matrix) rows(from, to int) []float32 { return m.data[from*m.cols : to*m.cols] }

func (m matrix) from(row, col int) gemm.Matrix {
	return gemm.Matrix{Data: m.data, Stride: m.cols}.From(row, col)
}

func matrixOf(t backend.Tensor) matrix {
	if !t.Present() {
		return matrix{}
	}
	return matrix{dtype.View[float32](storedOf(t).Data), t.Cols}
}

func storedOf(t backend.Tensor) simd.Stored {
	if !t.Present() {
		return simd.Stored{}
	}
	data := t.Buffer.(backend.HostBuffer).Bytes()
	return simd.Stored{Data: data[t.Offset:][:t.Size():t.Size()], Type: t.Type, Stride: t.Cols}
}

// vector is a small parameter, such as a bias, that is used as float32.
type vector struct {
	stored simd.Stored
	values []float32 // nil when it is absent
	offset float32   // added to each stored value
}

func vectorOf(t backend.Tensor) vector {
	if !t.Present() || t.Type == dtype.F32 {
		return vector{values: matrixOf(t).data}
	}
	return vector{stored: storedOf(t), values: make([]float32, t.Len())}
}

// gainOf is one of a step's weights plus its GainOffset.
func gainOf(s *backend.Step, index int) vector {
	t := s.Weights[index]
	if s.GainOffset == 0 {
		return vectorOf(t)
	}
	return vector{storedOf(t), make([]float32, t.Len()), s.GainOffset}
}

// refresh brings values up to date with the parameter.
func (v *vector) refresh() {
	if v.stored.Data != nil {
		v.stored.Type.Decode(v.values, v.stored.Data)
	}
	if values, offset := v.values, v.offset; offset != 0 {
		for i := range values {
			values[i] += offset
		}
	}
}

func hostSize(buffer backend.Buffer) (int, bool) {
	if host, ok := buffer.(backend.HostBuffer); ok {
		return len(host.Bytes()), true
	}
	return 0, false
}
