package graph

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// RunOnTapeMachine gives the loss and the gradients with no help from the
// planner: Gorgonia schedules the ops, holds the values and sums the gradients.
func RunOnTapeMachine(host backend.Host, network *Network, options Options, call *backend.Call) (float32, [][]float32, error) {
	g, err := build(network, options)
	if err != nil {
		return 0, nil, err
	}
	g.interpret = func(op gorgonia.Op, values []gorgonia.Value) (gorgonia.Value, error) {
		if v, ok := op.(*viewOp); ok {
			// It copies, because the TapeMachine's own addition overwrites its input.
			packed := values[0].Data().([]float32)
			return v.of.results[v.index].value(slices.Clone(packed[v.of.start(v.index):v.of.start(v.index+1)])), nil
		}
		return interpret(host, op.(*fusedOp), values, call)
	}
	for p, node := range g.inputs {
		if err := gorgonia.Let(node, like(node).value(slices.Clone(dtype.View[float32](p.Data)))); err != nil {
			return 0, nil, err
		}
	}
	machine := gorgonia.NewTapeMachine(g.graph)
	defer machine.Close()
	if err := machine.RunAll(); err != nil {
		return 0, nil, err
	}
	var gradients [][]float32
	for _, node := range g.gradients {
		gradients = append(gradients, slices.Clone(node.Value().Data().([]float32)))
	}
	return g.output.Value().Data().(float32), gradients, nil
}

func interpret(host backend.Host, op *fusedOp, values []gorgonia.Value, call *backend.Call) (gorgonia.Value, error) {
	wrap := func(data []float32, rows, cols int) backend.Tensor {
		return backend.Tensor{Buffer: host.Wrap(dtype.Bytes(data)), Rows: rows, Cols: cols}
	}
	var tensors []backend.Tensor
	for _, v := range values {
		tensors = append(tensors, wrap(v.Data().([]float32), v.Shape()[0], v.Shape()[1]))
	}
	in, weights := len(op.in), len(op.in)+len(op.weights)
	step := backend.Step{Op: op.Op, In: tensors[:in], Weights: tensors[in:weights], Biases: tensors[weights:]}
	packed := make([]float32, op.start(len(op.results)))
	for i, r := range op.results {
		list := map[role]*[]backend.Tensor{weightGrad: &step.WeightGrads, biasGrad: &step.BiasGrads}[r.role]
		if list == nil {
			list = &step.Out
		}
		*list = append(*list, wrap(packed[op.start(i):op.start(i+1)], r.rows, r.cols))
	}
	executable, err := host.Compile(&backend.Program{Steps: []backend.Step{step}})
	if err != nil {
		return nil, err
	}
	defer executable.Close()
	if err := executable.Run(call); err != nil {
		return nil, err
	}
	return op.packed().value(packed), nil
}

func (r result) value(data []float32) gorgonia.Value {
	if r.role == scalar {
		return gorgonia.NewF32(data[0])
	}
	return tensor.New(tensor.WithShape(r.shape()...), tensor.WithBacking(data))
}
