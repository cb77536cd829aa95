package optable

import (
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Subject is a backend under test.
type Subject struct {
	Backend backend.Backend
	// Activations is the storage type of activations and of trained weights.
	Activations dtype.Type
}

// outcome is a case's forward result and the gradient of each operand.
type outcome struct {
	forward   []float64
	gradients [][]float64
}

// priorGradient is in every gradient beforehand, since steps must add to it.
const priorGradient = 0.5

// runner runs one problem on one subject.
type runner struct {
	*problem
	Subject
	t     testing.TB
	pages backend.PageStore
}

func (r *runner) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}

// tensor holds values, followed by NaN that no step may read or overwrite.
func (r *runner) tensor(rows, cols int, typ dtype.Type, values []float64) backend.Tensor {
	t, err := backend.NewTensor(r.Backend, rows, cols, typ)
	r.must(err)
	r.t.Cleanup(t.Buffer.Free)
	narrow := slices.Repeat([]float32{float32(math.NaN())}, t.Len())
	for i, v := range values {
		narrow[i] = float32(v)
	}
	data := make([]byte, t.Size())
	dtype.Matrix{Type: typ, Data: data, Rows: rows, Cols: cols}.SetRows(0, narrow)
	r.must(t.Buffer.Write(0, data))
	return t
}

// activation has room for more rows than the call uses.
func (r *runner) activation(cols int, values []float64) backend.Tensor {
	return r.tensor(r.rows+max(r.SequenceLength, 3), cols, r.Activations, values)
}

func (r *runner) read(t backend.Tensor, count int) []float64 {
	narrow := make([]float32, t.Len())
	r.must(t.ReadFloats(narrow))
	values := make([]float64, count)
	for i, v := range narrow {
		if i < count {
			values[i] = float64(v)
		} else if !math.IsNaN(float64(v)) {
			r.t.Fatalf("element %d was written, but only %d are in use", i, count)
		}
	}
	return values
}

func (r *runner) compile(steps ...backend.Step) backend.Executable {
	executable, err := r.Backend.Compile(&backend.Program{Steps: steps, Pages: r.pages, WindowPages: r.pages})
	r.must(err)
	r.t.Cleanup(executable.Close)
	return executable
}

func (r *runner) run() outcome {
	switch r.Kind {
	case backend.AdamW, backend.Muon:
		return outcome{forward: r.runOptimizer()}
	case backend.CachedAttention:
		return outcome{forward: r.runCached()}
	}
	forward, count := r.forwardStep()
	r.must(r.compile(forward).Run(&r.call))
	result := outcome{forward: r.read(forward.Out[0], count)}
	if r.differentiable() {
		result.gradients = r.runBackward(forward)
	}
	return result
}

// forwardStep also returns how many elements of its output are in use.
func (r *runner) forwardStep() (backend.Step, int) {
	step := backend.Step{Op: r.Op, Out: []backend.Tensor{r.activation(r.out, nil)}}
	for _, m := range r.inputs {
		step.In = append(step.In, r.activation(m.cols, m.values))
	}
	typ := r.weightType
	if typ == dtype.F32 {
		typ = r.Activations
	}
	for _, m := range r.params {
		step.Weights = append(step.Weights, r.tensor(m.rows, m.cols, typ, m.values))
	}
	if typ.Quantised() {
		typ = dtype.BF16
	}
	for _, m := range r.biases {
		step.Biases = append(step.Biases, r.tensor(m.rows, m.cols, typ, m.values))
	}
	if r.hasForwardResidual() {
		step.Residual = r.activation(r.out, r.addend.values)
	}
	switch r.Kind {
	case backend.Attention:
		step.Out = append(step.Out, r.tensor(step.Out[0].Rows, r.Heads, dtype.F32, nil))
	case backend.GatherRows:
		step.OnLogitRows = true
		return step, len(r.call.LogitRows) * r.out
	case backend.CrossEntropy:
		step.Out[0] = r.tensor(1, 1, dtype.F32, nil)
		return step, 1
	}
	return step, r.rows * r.out
}

func (r *runner) gradientsOf(params []matrix) (tensors []backend.Tensor) {
	for _, m := range params {
		tensors = append(tensors, r.tensor(m.rows, m.cols, dtype.F32, slices.Repeat([]float64{priorGradient}, len(m.values))))
	}
	return tensors
}

func (r *runner) runBackward(forward backend.Step) (gradients [][]float64) {
	dy := []backend.Tensor{r.activation(r.out, r.dy.values)}
	var dx []backend.Tensor
	for _, m := range r.inputs {
		dx = append(dx, r.activation(m.cols, nil))
	}
	weightGrads, biasGrads := r.gradientsOf(r.params), r.gradientsOf(r.biases)
	if r.Kind.Definition().InPlace { // as the planner has it
		dx = dy
	}
	var steps []backend.Step
	for _, backward := range r.Kind.Definition().Gradient {
		step := backend.Step{Op: r.Backward(backward.Kind), In: dy}
		if backward.Inputs {
			step.In = slices.Concat(step.In, forward.In)
		}
		if backward.Outputs {
			step.In = slices.Concat(step.In, forward.Out)
		}
		if backward.Weights {
			step.Weights = forward.Weights
		}
		if backward.ByInputs {
			step.Out = dx
		}
		if backward.ByParams {
			step.WeightGrads, step.BiasGrads = weightGrads, biasGrads
		}
		if r.residual && step.Kind != r.Kind && step.Kind.Definition().TakesResidual {
			step.Residual = r.activation(r.inputs[0].cols, r.inputs[0].values)
		}
		steps = append(steps, step)
	}
	if r.Kind == backend.CrossEntropy {
		forward.Out, forward.WeightGrads = slices.Concat(forward.Out, dx), weightGrads
		steps = append(steps, forward)
	}
	r.must(r.compile(steps...).Run(&r.call))

	for _, t := range dx {
		gradients = append(gradients, r.read(t, r.rows*t.Cols))
	}
	if steps[len(steps)-1].Residual.Present() {
		addScaled(gradients[0], -1, r.inputs[0].values)
	}
	for _, t := range slices.Concat(weightGrads, biasGrads) {
		values := r.read(t, t.Len())
		addScaled(values, -priorGradient, slices.Repeat([]float64{1}, len(values)))
		gradients = append(gradients, values)
	}
	return gradients
}

// muonNorm is the norm that Muon is told of.
const muonNorm = 4

func (r *runner) runOptimizer() (values []float64) {
	step := backend.Step{Op: r.Op}
	for _, m := range r.inputs {
		step.Out = append(step.Out, r.tensor(1, len(m.values), dtype.F32, m.values))
	}
	if r.Kind == backend.Muon {
		step.Out = append(step.Out, backend.Tensor{})
	}
	step.Out = append(step.Out, r.tensor(1, 1, dtype.F32, []float64{muonNorm}))
	r.must(r.compile(step).Run(&backend.Call{Update: r.call.Update}))
	for _, t := range step.Out {
		if t.Present() {
			values = append(values, r.read(t, t.Len())...)
		}
	}
	return values
}

// segment gives a window only the pages that it needs.
func (r *runner) segment(past, rows int, pages []int32) backend.Segment {
	if r.Window == 0 {
		return backend.Segment{Past: past, Rows: rows, Pages: pages}
	}
	gone := r.FirstKey(past) / backend.PageTokens
	return backend.Segment{Past: past, Rows: rows, WindowPages: append(slices.Repeat([]int32{backend.NoPage}, gone), pages[gone:]...)}
}

// runCached feeds the sequences in ragged pieces through scattered pages, moving
// a page now and then as a copy on write does.
func (r *runner) runCached() []float64 {
	var err error
	r.pages, err = r.Backend.NewPageStore(backend.PageShape{Layers: r.Layer + 2, KVHeads: r.KVHeads, HeadDim: r.HeadDim, Type: r.Activations})
	r.must(err)
	r.t.Cleanup(r.pages.Free)
	length, qkv := r.SequenceLength, r.inputs[0]
	sequences, pagesEach := r.rows/length, (length+backend.PageTokens-1)/backend.PageTokens
	var ids []int32
	for _, id := range r.random.Perm(sequences*pagesEach + 1) {
		ids = append(ids, int32(id))
	}
	r.must(r.pages.Reserve(len(ids)))
	spare := &ids[len(ids)-1]

	in, out := r.activation(qkv.cols, nil), r.activation(r.out, nil)
	executable := r.compile(backend.Step{Op: r.Op, In: []backend.Tensor{in}, Out: []backend.Tensor{out}})
	// Pages are reused, so each starts as an earlier owner might leave it: full of NaN.
	for _, id := range ids {
		rows := min(in.Rows, backend.PageTokens)
		r.must(executable.Run(&backend.Call{
			Tokens: make([]int32, rows), Positions: make([]int32, rows), Segments: []backend.Segment{r.segment(0, rows, []int32{id})},
		}))
	}
	y, past := newMatrix(r.rows, r.out), make([]int, sequences)
	for slices.Min(past) < length {
		var call backend.Call
		var rows []int
		var fed []float32
		largest := []int{1, 1, 3, 20, 100}[r.random.IntN(5)]
		for s := range sequences {
			count := min(r.random.IntN(largest)+1, length-past[s])
			if count == 0 {
				continue
			}
			pages := ids[s*pagesEach:][:(past[s]+count+backend.PageTokens-1)/backend.PageTokens]
			moved := &pages[past[s]/backend.PageTokens]
			r.must(r.pages.Copy(*spare, *moved))
			*spare, *moved = *moved, *spare
			call.Segments = append(call.Segments, r.segment(past[s], count, pages))
			for range count {
				rows, call.Positions = append(rows, s*length+past[s]), append(call.Positions, int32(past[s]))
				for _, v := range qkv.row(s*length + past[s]) {
					fed = append(fed, float32(v))
				}
				past[s]++
			}
		}
		call.Tokens = make([]int32, len(rows))
		r.must(in.WriteFloats(fed))
		r.must(executable.Run(&call))
		got := make([]float32, len(rows)*r.out)
		r.must(out.ReadFloats(got))
		for i, v := range got {
			y.row(rows[i/r.out])[i%r.out] = float64(v)
		}
	}
	return y.values
}
