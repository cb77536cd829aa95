package engine

import (
	"fmt"
	"maps"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// paramAlignment is in elements. Real matrices are multiples of it, so those that
// one Linear uses lie end to end and a backend can treat them as one.
const paramAlignment = 64

// layout places every parameter in one flat array: the matrices, which get weight
// decay, and then the vectors.
type layout struct {
	starts          map[*graph.Param]int
	matrices, total int // in elements
}

func newLayout(params []*graph.Param) layout {
	l := layout{starts: map[*graph.Param]int{}}
	place := func(matrices bool) {
		for _, p := range params {
			if p.Role.IsMatrix() == matrices {
				l.starts[p] = l.total
				l.total += (p.Len() + paramAlignment - 1) / paramAlignment * paramAlignment
			}
		}
	}
	place(true)
	l.matrices = l.total
	place(false)
	return l
}

func (l layout) tensors(buffer backend.Buffer, typ dtype.Type) map[*graph.Param]backend.Tensor {
	tensors := make(map[*graph.Param]backend.Tensor, len(l.starts))
	for p, start := range l.starts {
		rows, cols := p.Dims()
		tensors[p] = backend.Tensor{Buffer: buffer, Offset: start * typ.Size(), Rows: rows, Cols: cols, Type: typ}
	}
	return tensors
}

// StoredPrecision is the type to compute in with weights as they are stored. A host
// widens any weight as it reads it. An accelerator has one type for everything, and
// takes f16 as f32, because bf16 would round it.
func StoredPrecision(b backend.Backend, network *graph.Network) dtype.Type {
	if _, onHost := b.(backend.Host); !onHost && network.Params[0].Type == dtype.BF16 {
		return dtype.BF16
	}
	return dtype.F32
}

// storedWeights makes the parameters readable by the backend. A host uses them where they
// lie, if it has kernels for their type. The rest are converted to the precision.
func (r *resources) storedWeights(params []*graph.Param) map[*graph.Param]backend.Tensor {
	host, onHost := r.backend.(backend.Host)
	tensors, direct := map[*graph.Param]backend.Tensor{}, r.backend.Info().Weights
	var converted []*graph.Param
	for _, p := range params {
		if rows, cols := p.Dims(); onHost && slices.Contains(direct, p.Type) {
			tensors[p] = backend.Tensor{Buffer: host.Wrap(p.Data), Rows: rows, Cols: cols, Type: p.Type}
		} else {
			converted = append(converted, p)
		}
	}
	if r.refuseConversion(converted, "a GPU"); len(converted) > 0 {
		_, uploaded := r.upload(newLayout(converted), r.precision)
		maps.Copy(tensors, uploaded)
	}
	return tensors
}

// refuseConversion keeps a type that was chosen for its speed from being widened again.
func (r *resources) refuseConversion(params []*graph.Param, user string) {
	for _, p := range params {
		if r.err == nil && !p.Type.InFiles() {
			r.err = fmt.Errorf("%s cannot use %v weights, which are for running a model on the CPU; choose auto, f32 or bf16 weights", user, p.Type)
		}
	}
}

// upload copies the parameters to one flat array of the given type on the device.
func (r *resources) upload(layout layout, typ dtype.Type) (backend.Tensor, map[*graph.Param]backend.Tensor) {
	flat := backend.Tensor{Rows: 1, Cols: layout.total, Type: typ}
	r.requireMemory(flat.Size(), "the model", "use a smaller one, or bf16 weights")
	flat.Buffer = r.alloc(flat.Size())
	tensors := layout.tensors(flat.Buffer, typ)
	for p, t := range tensors {
		switch {
		case r.err != nil:
		case p.Type == typ:
			r.err = t.Buffer.Write(t.Offset, p.Data)
		default:
			values := make([]float32, p.Len())
			p.Widen(values)
			r.err = t.WriteFloats(values)
		}
	}
	return flat, tensors
}
