//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/calldata"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/driver"
)

// mostGraphs bounds the shapes that one program remembers.
const mostGraphs = 256

// executable launches a program's kernels one by one the first time that it meets a
// shape of call, which also lets cuBLASLt prepare. From the second time on, it replays
// them as one CUDA graph. A row count is part of the shape, so no work is padded.
type executable struct {
	device             *device
	steps              []backend.Step
	pages, windowPages *pageStore
	maxRows, maxLogits int

	scratch   *sharedBuffer
	constants map[any]*buffer
	graphs    map[calldata.Shape]*driver.Graph // nil for a shape met once

	staging
	answers answers
}

func (d *device) Compile(program *backend.Program) (backend.Executable, error) {
	e := &executable{
		device: d, steps: slices.Clone(program.Steps), maxRows: math.MaxInt, maxLogits: math.MaxInt,
		constants: map[any]*buffer{}, graphs: map[calldata.Shape]*driver.Graph{},
	}
	e.pages, _ = program.Pages.(*pageStore)
	e.windowPages, _ = program.WindowPages.(*pageStore)
	for i := range e.steps {
		if err := e.check(&e.steps[i]); err != nil {
			return nil, fmt.Errorf("%s cannot run %v: %w", d.name, e.steps[i].Kind, err)
		}
	}
	if err := d.Do(e.prepare); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *executable) check(s *backend.Step) error {
	typ := activationsOf(s)
	var pages backend.PageShape
	if store := backend.ByWindow(s.Window, e.pages, e.windowPages); store != nil && store.Type == typ {
		pages = store.PageShape
	}
	rows, err := s.Check(backend.Target{Activations: typ, Weights: weightTypes, Pages: pages, SizeOf: func(b backend.Buffer) (int, bool) {
		own, ok := b.(*buffer)
		if !ok {
			return 0, false
		}
		return own.bytes, own.device == e.device
	}})
	if s.OnLogitRows {
		e.maxLogits = min(e.maxLogits, rows)
	} else {
		e.maxRows = min(e.maxRows, rows)
	}
	otherType := func(t backend.Tensor) bool { return t.Type != typ && (typ != dtype.BF16 || !t.Type.Quantised()) }
	switch {
	case launchers[s.Kind] == nil:
		return errors.New("it has no kernel for that; use the device cpu")
	case err != nil:
		return err
	case typ == dtype.F16 || slices.ContainsFunc(s.Weights, otherType) || slices.ContainsFunc(s.Biases, otherType):
		return errors.New("weights and activations must be all f32 or all bf16, and quantised weights need bf16")
	case slices.ContainsFunc(s.Weights, tilesMisplaced):
		return errors.New("a quantised matrix is not aligned or lies outside its buffer")
	case s.HeadDim > maxHeadDim:
		return fmt.Errorf("heads may have at most %d values, not %d; use the device cpu", maxHeadDim, s.HeadDim)
	case isNorm(s.Kind) && s.In[0].Cols > maxWidth:
		return fmt.Errorf("a model may be at most %d wide, not %d; use the device cpu", maxWidth, s.In[0].Cols)
	}
	return nil
}

// prepare walks the largest call without launching, to load its kernels and size its scratch.
func (e *executable) prepare() (err error) {
	for _, event := range []*cu.Event{&e.uploaded, &e.read} {
		if *event, err = cu.MakeEvent(cu.DisableTiming); err != nil {
			return err
		}
	}
	largest := calldata.Shape{Rows: e.maxRows % math.MaxInt, LogitRows: e.maxLogits % math.MaxInt} // no limit means no rows
	if e.logits().Present() {
		largest.Chooses, largest.Adjusts = true, true
		if err := e.answers.reserve(largest.LogitRows); err != nil {
			return err
		}
	}
	dry := pass{executable: e, Layout: largest.Layout(), dryRun: true}
	if err := dry.all(); err != nil {
		return err
	}
	e.scratch, err = e.device.acquireScratch(dry.mostScratch)
	return err
}

func (e *executable) Run(call *backend.Call) error {
	layout, err := e.accept(call)
	if err != nil {
		return err
	}
	return e.device.Do(func() error {
		if err := e.upload(call, &layout, false); err != nil {
			return e.device.failed(err)
		}
		return e.start(layout)
	})
}

func (e *executable) accept(call *backend.Call) (calldata.Layout, error) {
	layout := calldata.ShapeOf(call).Layout()
	if layout.Rows > e.maxRows || layout.LogitRows > e.maxLogits {
		return layout, fmt.Errorf("a call of %d rows and %d logit rows is more than was planned", layout.Rows, layout.LogitRows)
	}
	if layout.Chooses && (len(call.Choices) != layout.LogitRows || !e.logits().Present()) {
		return layout, fmt.Errorf("%d choices do not match the rows of logits", len(call.Choices))
	}
	e.answers.count = len(call.Choices)
	return layout, nil
}

// start runs the call that is in the block.
func (e *executable) start(layout calldata.Layout) error {
	graph, met := e.graphs[layout.Shape]
	if !met {
		if len(e.graphs) == mostGraphs {
			e.forgetGraphs()
		}
		e.graphs[layout.Shape] = nil
		return e.launchAll(layout)
	}
	if graph == nil {
		if err := e.device.BeginCapture(); err != nil {
			return err
		}
		captured, err := e.device.EndCapture(e.launchAll(layout))
		if err != nil {
			return err
		}
		graph, e.graphs[layout.Shape] = &captured, &captured
	}
	return e.device.Launch(*graph)
}

func (e *executable) launchAll(layout calldata.Layout) error {
	p := pass{executable: e, Layout: layout, block: uint64(e.block.address), scratchStart: uint64(e.scratch.address)}
	return p.all()
}

func (e *executable) forgetGraphs() {
	for _, graph := range e.graphs {
		if graph != nil {
			graph.Destroy()
		}
	}
	clear(e.graphs)
}

func (e *executable) Close() {
	_ = e.device.Do(func() error {
		e.freeBlock()
		e.answers.memory.Free()
		for _, constant := range e.constants {
			constant.free()
		}
		if e.scratch != nil {
			e.scratch.release()
		}
		e.scalars.Free()
		for _, event := range []*cu.Event{&e.uploaded, &e.read} {
			if *event != (cu.Event{}) {
				_ = cu.DestroyEvent(event)
			}
		}
		*e = executable{device: e.device}
		return nil
	})
}
