package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Slot is one of the float32 arrays that training keeps for each parameter that is not frozen.
type Slot int

// The slots, in the order of backend.AdamW's operands.
const (
	Weights Slot = iota
	Gradients
	FirstMoment
	SecondMoment
	slotCount
)

// Trainer takes optimiser steps: Accumulate once or more, Update, then Result. It
// holds each batch back until the next call, so that the last one and the update run
// as one program.
type Trainer struct {
	resources
	runner    batchRunner
	optimizer Optimizer

	slots       [slotCount]map[*graph.Param]backend.Tensor
	rounded     map[*graph.Param]backend.Tensor // the weights as bfloat16, if that is the precision
	flatWeights backend.Tensor
	hostWeights []float32
	norm        backend.Tensor

	forward, backward, update, backwardAndUpdate compiled

	held        Batch   // a copy; it has no tokens when there is none
	loss        float64 // since the last Result
	lossPending bool    // the device may still be working on one more term
}

// TrainOptions are a Trainer's settings.
type TrainOptions struct {
	Dropout float32
	// Precision is F32 or BF16: the type of an accelerator's activations, and of the copy
	// of the weights that it computes with. A host always uses F32.
	Precision dtype.Type
	// Reducer, if set, sums the gradients over a job's processes before each update.
	Reducer   backend.Reducer
	Optimizer Optimizer
}

// NewTrainer returns a Trainer, which the caller must close. It moves the
// network's trained parameters into a float32 array of their own, which outlives it.
func NewTrainer(b backend.Backend, network *graph.Network, shape BatchShape, options TrainOptions) (*Trainer, error) {
	t := &Trainer{resources: resources{backend: b, err: shape.check(network)}, optimizer: options.Optimizer}
	if _, onHost := b.(backend.Host); !onHost {
		t.precision = options.Precision
	}
	var trained, frozen []*graph.Param
	for _, p := range network.Params {
		if p.Frozen {
			frozen = append(frozen, p)
		} else {
			trained = append(trained, p)
		}
	}
	if t.refuseConversion(network.Params, "training"); t.err == nil && len(trained) == 0 {
		t.err = errors.New("every parameter is frozen, so there is nothing to train")
	}
	training := shape.options(graph.Train)
	training.Dropout = options.Dropout
	backward, forward := t.plan(network, training), t.plan(network, shape.options(graph.Score))
	arenaBytes := max(backward.ArenaBytes, forward.ArenaBytes)
	layout := newLayout(trained)
	t.requireMemory(arenaBytes+int(slotCount)*4*layout.total+t.storedBytes(frozen), "training",
		"use more accumulation steps, a smaller batch or a smaller model")
	if t.err != nil {
		return nil, t.err
	}

	var operands []backend.Tensor
	for slot := range slotCount {
		flat := backend.Tensor{Rows: 1, Cols: layout.total}
		if slot == Weights {
			flat.Buffer = t.adoptWeights(layout)
		} else {
			flat.Buffer = t.alloc(flat.Size())
		}
		operands = append(operands, flat)
		t.slots[slot] = layout.tensors(flat.Buffer, dtype.F32)
	}
	t.flatWeights, t.norm = operands[Weights], backend.Tensor{Buffer: t.alloc(4), Rows: 1, Cols: 1}
	operands = append(operands, t.norm)
	memory := graph.Memory{Arena: t.alloc(arenaBytes), Weights: t.storedWeights(frozen), Gradients: t.slots[Gradients]}
	maps.Copy(memory.Weights, t.slots[Weights])
	if t.precision != dtype.F32 {
		var flat backend.Tensor
		flat, t.rounded = t.upload(layout, t.precision)
		operands = append(operands, flat)
		maps.Copy(memory.Weights, t.rounded)
	}

	steps := options.Optimizer.steps(layout, operands)
	t.update.Executable = t.compile(&backend.Program{Steps: steps})
	if options.Reducer == nil {
		t.backwardAndUpdate = t.bind(backward, memory, steps...)
	} else if t.err == nil {
		program, _ := backward.Bind(memory)
		buckets, update := layout.buckets(operands[Gradients]), t.update.Executable
		t.backwardAndUpdate.Executable = t.compileReducing(program.Steps, buckets, options.Reducer, update)
		t.update.Executable = t.compileReducing(nil, buckets, options.Reducer, update)
	}
	t.backward, t.forward = t.bind(backward, memory), t.bind(forward, memory)
	if err := t.finish(); err != nil {
		return nil, err
	}
	t.runner = t.newBatchRunner(network, shape)
	return t, nil
}

func (t *Trainer) adoptWeights(layout layout) backend.Buffer {
	t.hostWeights = make([]float32, layout.total)
	for p, start := range layout.starts {
		values := t.hostWeights[start : start+p.Len()]
		p.Widen(values)
		p.Type, p.Data = dtype.F32, dtype.Bytes(values)
	}
	if host, ok := t.backend.(backend.Host); ok {
		return host.Wrap(dtype.Bytes(t.hostWeights))
	}
	flat, _ := t.upload(layout, dtype.F32)
	return flat.Buffer
}

// Accumulate adds the batch's gradients to those held.
func (t *Trainer) Accumulate(b Batch) error {
	if err := t.runner.check(b); err != nil {
		return err
	}
	if err := t.startHeld(t.backward, backend.Update{}); err != nil {
		return err
	}
	t.held = b.copyInto(t.held)
	return nil
}

func (t *Trainer) startHeld(program compiled, update backend.Update) error {
	if len(t.held.Tokens) == 0 {
		return nil
	}
	err := t.start(program, update)
	t.lossPending = err == nil
	t.held.Tokens, t.held.Targets = t.held.Tokens[:0], t.held.Targets[:0]
	return err
}

func (t *Trainer) collectLoss() error {
	if !t.lossPending {
		return nil
	}
	loss, err := t.runner.read(t.backward.output)
	t.loss, t.lossPending = t.loss+loss, false
	return err
}

// settle finishes all that has been asked for.
func (t *Trainer) settle() error {
	if err := t.startHeld(t.backward, backend.Update{}); err != nil {
		return err
	}
	return t.collectLoss()
}

// Update takes one step of the optimiser and zeroes the gradients.
func (t *Trainer) Update(update backend.Update) error {
	if len(t.held.Tokens) > 0 {
		return t.startHeld(t.backwardAndUpdate, update)
	}
	return t.update.Run(t.runner.callFor(Batch{}, update))
}

// Result waits for the device. It returns the sum of the losses since it was last
// called, and the gradients' norm at the last Update, before clipping.
func (t *Trainer) Result() (loss, gradNorm float64, err error) {
	if err := t.settle(); err != nil {
		return 0, 0, err
	}
	loss, t.loss = t.loss, 0
	gradNorm, err = t.runner.read(t.norm)
	return loss, gradNorm, err
}

// Loss is Scorer.Loss for the current weights. It does not affect training.
func (t *Trainer) Loss(b Batch) (float64, error) {
	if err := t.settle(); err != nil { // the programs share an arena
		return 0, err
	}
	return t.runner.loss(t.forward, b)
}

// SyncWeights brings the Data of the network's parameters up to date.
func (t *Trainer) SyncWeights() error {
	if _, ok := t.backend.(backend.Host); ok {
		return nil
	}
	return t.flatWeights.ReadFloats(t.hostWeights)
}

func checkTrained(p *graph.Param) error {
	if p.Frozen {
		return fmt.Errorf("%s is frozen, so the trainer keeps nothing of it", p.Name)
	}
	return nil
}

// Read returns a parameter's values in a slot. On a host they are not a copy.
func (t *Trainer) Read(slot Slot, p *graph.Param) ([]float32, error) {
	if err := cmp.Or(checkTrained(p), t.settle()); err != nil {
		return nil, err
	}
	tensor := t.slots[slot][p]
	if host, ok := tensor.Buffer.(backend.HostBuffer); ok {
		return dtype.View[float32](host.Bytes()[tensor.Offset:][:tensor.Size()]), nil
	}
	values := make([]float32, tensor.Len())
	return values, tensor.ReadFloats(values)
}

// Write replaces a parameter's values in a slot.
func (t *Trainer) Write(slot Slot, p *graph.Param, values []float32) error {
	if len(values) != p.Len() {
		return fmt.Errorf("%s has %d values, not %d", p.Name, p.Len(), len(values))
	}
	err := cmp.Or(checkTrained(p), t.settle())
	if err == nil && slot == Weights && t.rounded != nil {
		err = t.rounded[p].WriteFloats(values)
	}
	if err != nil {
		return err
	}
	return t.slots[slot][p].WriteFloats(values)
}
