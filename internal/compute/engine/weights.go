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
// widens any weight as it reads it. An accelerator has one type for all that is not
// quantised, and takes f16 as f32, because bf16 would round it.
func StoredPrecision(b backend.Backend, network *graph.Network) dtype.Type {
	stored := network.WeightType()
	if _, onHost := b.(backend.Host); !onHost && (stored == dtype.BF16 || stored.Quantised()) {
		return dtype.BF16
	}
	return dtype.F32
}

// storedWeights makes parameters that will not be trained readable by the backend.
func (r *resources) storedWeights(params []*graph.Param) map[*graph.Param]backend.Tensor {
	uncancelled := make([]*graph.Param, len(params))
	for i, p := range params {
		uncancelled[i] = p.Uncancelled()
	}
	tensors := r.place(uncancelled)
	for i, p := range params {
		tensors[p] = tensors[uncancelled[i]]
	}
	return tensors
}

// place lets a host use parameters where they lie, if it has kernels for their type, and
// a Tiler keep the quantised ones so. The rest are converted to the precision.
func (r *resources) place(params []*graph.Param) map[*graph.Param]backend.Tensor {
	host, onHost := r.backend.(backend.Host)
	tensors, direct := map[*graph.Param]backend.Tensor{}, r.backend.Info().Weights
	tiler, tiles := r.backend.(backend.Tiler)
	var tiled, converted []*graph.Param
	for _, p := range params {
		switch rows, cols := p.Dims(); {
		case onHost && slices.Contains(direct, p.Type):
			tensors[p] = backend.Tensor{Buffer: host.Wrap(p.Data), Rows: rows, Cols: cols, Type: p.Type}
		case tiles && r.precision == dtype.BF16 && p.Type.Quantised() && slices.Contains(direct, p.Type):
			tiled = append(tiled, p)
		default:
			converted = append(converted, p)
		}
	}
	if len(tiled) > 0 {
		maps.Copy(tensors, r.uploadTiles(tiler, tiled))
	}
	if r.refuseConversion(converted, "this device"); len(converted) > 0 {
		_, uploaded := r.upload(newLayout(converted), r.precision)
		maps.Copy(tensors, uploaded)
	}
	return tensors
}

// storedBytes is about what storedWeights holds.
func (r *resources) storedBytes(params []*graph.Param) (bytes int) {
	_, onHost := r.backend.(backend.Host)
	for _, p := range params {
		if onHost || r.precision == dtype.BF16 && p.Type.Quantised() {
			bytes += len(p.Data)
		} else {
			bytes += p.Len() * r.precision.Size()
		}
	}
	return bytes
}

// refuseConversion keeps a type that was chosen for its speed from being widened again.
func (r *resources) refuseConversion(params []*graph.Param, user string) {
	for _, p := range params {
		if r.err == nil && !p.Type.InFiles() {
			r.err = fmt.Errorf("%s cannot use %v weights, which are only for running a model; choose auto, f32 or bf16 weights", user, p.Type)
		}
	}
}

// uploadTiles copies quantised matrices, end to end, to one buffer on the device.
func (r *resources) uploadTiles(tiler backend.Tiler, params []*graph.Param) map[*graph.Param]backend.Tensor {
	starts, total, largest := make([]int, len(params)), 0, 0
	for i, p := range params {
		starts[i], total, largest = total, total+tiler.TiledBytes(p.Matrix()), max(largest, len(p.Data))
	}
	r.requireMemory(total+largest, "the model", "use a smaller one")
	buffer, tensors := r.alloc(total), map[*graph.Param]backend.Tensor{}
	for i, p := range params {
		if r.err == nil {
			tensors[p], r.err = tiler.WriteTiles(buffer, starts[i], p.Matrix())
		}
	}
	return tensors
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
