// Package graph defines the fused Gorgonia ops that models are built from, and
// plans a built graph into a backend.Program. The central type is [Builder].
// Gorgonia owns shapes and differentiation; backends own the arithmetic.
package graph

import (
	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Param is one stored tensor, in the shape and type that its file has.
type Param struct {
	Name string
	// Shape has one dimension (a gain or a bias) or two.
	Shape []int
	// Transposed marks a linear weight stored as [inputs, outputs].
	Transposed bool
	Type       dtype.Type
	// Data is aligned for Type. It may be a read-only mapping of a file.
	Data []byte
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

// Network is a model as the engine needs it.
type Network struct {
	// Params lists each parameter once, in the order of first use.
	Params []*Param
	// Forward defines the model and returns what Builder.Head gave it.
	Forward func(*Builder) *gorgonia.Node

	Vocabulary, Context int
	Pages               backend.PageShape
}

// WeightType is Int8 if any parameter is, and otherwise the first one's type.
func (n *Network) WeightType() dtype.Type {
	for _, p := range n.Params {
		if p.Type == dtype.Int8 {
			return p.Type
		}
	}
	return n.Params[0].Type
}

// Holder lets a public type carry a Network without exporting it.
type Holder interface{ heldNetwork() *Network }

func (n *Network) heldNetwork() *Network { return n }

// NetworkOf returns the Network inside h, such as a *model.Model.
func NetworkOf(h Holder) *Network { return h.heldNetwork() }
