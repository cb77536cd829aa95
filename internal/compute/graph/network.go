// Package graph defines the fused Gorgonia ops that models are built from, and
// plans a built graph into a backend.Program. The central type is [Builder].
// Gorgonia owns shapes and differentiation; backends own the arithmetic.
package graph

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Role is what a parameter does. Initialising, weight decay and quantising go by it.
type Role uint8

// The roles. An embedding that is tied to the head is an Embedding.
const (
	Hidden Role = iota
	Embedding
	Head
	Gain
	Bias
	// LowRank is either factor of an Adapter.
	LowRank
)

// IsMatrix reports whether parameters of this role have two dimensions.
func (r Role) IsMatrix() bool { return r != Gain && r != Bias }

// Param is one stored tensor, in the shape and type that its file has.
type Param struct {
	Name  string
	Role  Role
	Shape []int
	// EndsSublayer marks a Hidden matrix whose output joins the residual stream.
	EndsSublayer bool
	// Frozen keeps it out of training: it has no gradient or moments, and keeps its Type.
	Frozen bool
	// Transposed marks a linear weight stored as [inputs, outputs].
	Transposed bool
	// InterleavedHeads, unless 0, marks rows that are all queries, all keys and all values
	// here, but in a model folder the query, key and value of each of that many heads in turn.
	InterleavedHeads int
	// Cancelled lists ranges of a vector's elements that change no result but by rounding.
	Cancelled [][2]int
	// Adapter, if set, is added to this Hidden matrix.
	Adapter *Adapter
	Type    dtype.Type
	// Data is aligned for Type. It may be a read-only mapping of a file.
	Data []byte
}

// Adapter is the update Scale·B·A of "LoRA: Low-Rank Adaptation of Large Language Models" (Hu et al., 2021).
// A is [rank, inputs] and B is [outputs, rank], however the matrix that they adapt is stored.
type Adapter struct {
	A, B  *Param
	Scale float32
}

// Dims is the shape as a matrix; a vector is one row.
func (p *Param) Dims() (rows, cols int) {
	if len(p.Shape) == 1 {
		return 1, p.Shape[0]
	}
	return p.Shape[0], p.Shape[1]
}

// Len is the number of elements.
func (p *Param) Len() int {
	rows, cols := p.Dims()
	return rows * cols
}

// Matrix is the data, by its Dims.
func (p *Param) Matrix() dtype.Matrix {
	rows, cols := p.Dims()
	return dtype.Matrix{Type: p.Type, Data: p.Data, Rows: rows, Cols: cols}
}

// Widen fills dst with the elements.
func (p *Param) Widen(dst []float32) {
	m := p.Matrix()
	for row := range m.Rows {
		m.Row(dst[row*m.Cols:], row)
	}
}

// Uncancelled is p, or a copy with zeros for the elements that cancel.
func (p *Param) Uncancelled() *Param {
	if len(p.Cancelled) == 0 {
		return p
	}
	kept, size := *p, p.Type.Size()
	kept.Data = slices.Clone(p.Data)
	for _, span := range p.Cancelled {
		clear(kept.Data[span[0]*size : span[1]*size])
	}
	return &kept
}

// Network is a model as the engine needs it.
type Network struct {
	// Params lists each parameter once, in the order of first use.
	Params []*Param
	// Forward defines the model and returns what Builder.Head gave it.
	Forward func(*Builder) *gorgonia.Node

	// MayRound lets products round their inputs to the type of their weights, except in training.
	MayRound bool

	// Fingerprint, after Trace, tells its arithmetic from that of another definition with the same weights.
	Fingerprint string
	// Family is the model_type of its config.
	Family              string
	Vocabulary, Context int
	// Pages is for the layers that attend to every position, and WindowPages for those
	// with a window. Either may have no layers. The decoder chooses their Type.
	Pages, WindowPages backend.PageShape
}

// CacheBytes is the KV cache that a sequence of so many tokens keeps, with activations of the given type.
func (n *Network) CacheBytes(tokens int, activations dtype.Type) int64 {
	full, windowed := n.Pages, n.WindowPages
	full.Type, windowed.Type = activations, activations
	return full.Bytes(tokens) + windowed.Bytes(tokens)
}

// WeightType is the quantised type with the most elements, or else the first parameter's.
func (n *Network) WeightType() dtype.Type {
	commonest, elements := n.Params[0].Type, map[dtype.Type]int{}
	for _, p := range n.Params {
		if p.Type.Quantised() {
			if elements[p.Type] += p.Len(); elements[p.Type] > elements[commonest] {
				commonest = p.Type
			}
		}
	}
	return commonest
}

// Holder lets a public type carry a Network without exporting it.
type Holder interface{ heldNetwork() *Network }

func (n *Network) heldNetwork() *Network { return n }

// NetworkOf returns the Network inside h, such as a *model.Model.
func NetworkOf(h Holder) *Network { return h.heldNetwork() }
