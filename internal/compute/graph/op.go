package graph

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// identity is the part of gorgonia.Op that all our ops share. Gorgonia merges
// ops whose hashes and inputs are equal, so each hashes a number of its own.
type identity struct {
	id   uint32
	name string
}

func (i identity) String() string        { return fmt.Sprintf("%s#%d", i.name, i.id) }
func (i identity) Hashcode() uint32      { return i.id }
func (i identity) WriteHash(h hash.Hash) { h.Write(binary.LittleEndian.AppendUint32(nil, i.id)) }
func (identity) ReturnsPtr() bool        { return false }
func (identity) CallsExtern() bool       { return false }
func (identity) OverwritesInput() int    { return -1 }

// operands are an op's children, by their place in a backend.Step.
type operands struct {
	in, weights, biases gorgonia.Nodes
}

func inputs(nodes ...*gorgonia.Node) operands { return operands{in: nodes} }

func (o operands) all() gorgonia.Nodes { return slices.Concat(o.in, o.weights, o.biases) }

// role is a result's place in a backend.Step.
type role uint8

const (
	activation role = iota // an Out in the plan's storage type
	precise                // an Out that is always float32
	scalar                 // a precise [1,1] that Gorgonia sees as a number
	weightGrad
	biasGrad
)

type result struct {
	role       role
	rows, cols int
	of         *gorgonia.Node // the parameter whose gradient this is
}

func like(node *gorgonia.Node) result {
	return result{rows: node.Shape()[0], cols: node.Shape()[1]}
}

func (r result) shape() tensor.Shape {
	if r.role == scalar {
		return tensor.ScalarShape()
	}
	return tensor.Shape{r.rows, r.cols}
}

// functionType is fresh on every call, because Gorgonia recycles what it gets.
func functionType(arity int, returns result) hm.Type {
	types := make([]hm.Type, arity+1)
	for i := range types {
		types[i] = gorgonia.TensorType{Dims: 2, Of: tensor.Float32}
	}
	if returns.role == scalar {
		types[arity] = tensor.Float32
	}
	return hm.NewFnType(types...)
}

// fusedOp is one backend op as a Gorgonia op. A node has one value, so several
// results are packed into one row and taken apart by viewOps.
type fusedOp struct {
	identity
	backend.Op
	operands
	builder *Builder
	results []result
	views   gorgonia.Nodes // the node of each result
}

func (op *fusedOp) packed() result {
	if len(op.results) == 1 {
		return op.results[0]
	}
	return result{rows: 1, cols: op.start(len(op.results))}
}

// start is where result index begins in the packed row.
func (op *fusedOp) start(index int) (elements int) {
	for _, r := range op.results[:index] {
		elements += r.rows * r.cols
	}
	return elements
}

func (op *fusedOp) Arity() int    { return len(op.in) + len(op.weights) + len(op.biases) }
func (op *fusedOp) Type() hm.Type { return functionType(op.Arity(), op.packed()) }

func (op *fusedOp) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) {
	return op.packed().shape(), nil
}

func (op *fusedOp) Do(values ...gorgonia.Value) (gorgonia.Value, error) {
	if op.builder.interpret == nil {
		return nil, errors.New("fused ops run through a Plan")
	}
	return op.builder.interpret(op, values)
}

func (op *fusedOp) DiffWRT(inputs int) []bool { return slices.Repeat([]bool{true}, inputs) }

func (op *fusedOp) SymDiff(_ gorgonia.Nodes, _, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	return op.builder.backward(op, grad), op.builder.err
}

// viewOp is one result of a packed fusedOp.
type viewOp struct {
	identity
	of    *fusedOp
	index int
}

func (v *viewOp) Arity() int    { return 1 }
func (v *viewOp) Type() hm.Type { return functionType(1, v.of.results[v.index]) }

func (v *viewOp) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) {
	return v.of.results[v.index].shape(), nil
}

func (v *viewOp) Do(values ...gorgonia.Value) (gorgonia.Value, error) {
	return v.of.builder.interpret(v, values)
}

func (v *viewOp) DiffWRT(int) []bool { return []bool{true} }

// SymDiff passes the gradient through: that of a pack is that of its first
// result, since the others only serve the backward pass.
func (v *viewOp) SymDiff(_ gorgonia.Nodes, _, grad *gorgonia.Node) (gorgonia.Nodes, error) {
	if v.index != 0 {
		return nil, fmt.Errorf("result %d of %v has no gradient", v.index, v.of)
	}
	return gorgonia.Nodes{grad}, nil
}
