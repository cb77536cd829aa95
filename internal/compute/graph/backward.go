package graph

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// backward returns the gradient of each of op's operands, given that of its
// first result.
func (b *Builder) backward(op *fusedOp, dy *gorgonia.Node) gorgonia.Nodes {
	as := func(kind backend.Kind, from operands, results ...result) gorgonia.Nodes {
		attributes := op.Op
		attributes.Kind = kind
		return b.apply(attributes, from, results...)
	}
	if op.Kind == backend.Embedding {
		return as(backend.EmbeddingBackward, inputs(dy), op.gradients()...)
	}
	x := op.in[0]
	norm := func(kind backend.Kind) gorgonia.Nodes {
		from := operands{in: gorgonia.Nodes{dy, x}, weights: op.weights}
		return as(kind, from, append([]result{like(x)}, op.gradients()...)...)
	}
	switch op.Kind {
	case backend.Linear:
		dw := as(backend.LinearBackwardWeights, inputs(dy, x), op.gradients()...)
		dx := as(backend.LinearBackwardInput, operands{in: gorgonia.Nodes{dy}, weights: op.weights}, like(x))
		return slices.Concat(dx, dw)
	case backend.LayerNorm:
		return norm(backend.LayerNormBackward)
	case backend.RMSNorm:
		return norm(backend.RMSNormBackward)
	case backend.RoPE:
		return as(backend.RoPEBackward, inputs(dy), like(x))
	case backend.Attention:
		return as(backend.AttentionBackward, inputs(dy, x, op.views[0], op.views[1]), like(x))
	case backend.GELU:
		return as(backend.GELUBackward, inputs(dy, x), like(x))
	case backend.SwiGLU:
		return as(backend.SwiGLUBackward, inputs(dy, x), like(x))
	case backend.Dropout:
		return as(backend.Dropout, inputs(dy), like(x))
	case backend.Add:
		return gorgonia.Nodes{dy, dy}
	case backend.CrossEntropy:
		// Its gradients are for dy = 1, which holds because no op takes a scalar.
		return op.views[1:]
	}
	b.require(false, "%v has no gradient", op.Kind)
	return nil
}

// gradients describes a result for each parameter among the operands.
func (o operands) gradients() []result {
	var results []result
	for i, param := range slices.Concat(o.weights, o.biases) {
		r := like(param)
		r.role, r.of = weightGrad, param
		if i >= len(o.weights) {
			r.role = biasGrad
		}
		results = append(results, r)
	}
	return results
}
