package graph

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// backward returns the gradient of each of op's operands, given that of its
// first result.
func (b *Builder) backward(op *fusedOp, dy *gorgonia.Node) gorgonia.Nodes {
	switch op.Kind {
	case backend.Add:
		return gorgonia.Nodes{dy, dy}
	case backend.Mul:
		return gorgonia.Nodes{b.Mul(dy, op.in[1]), b.Mul(dy, op.in[0])}
	case backend.CrossEntropy:
		// Its gradients are for dy = 1, which holds because no op takes a scalar.
		return op.views[1:]
	}
	var gradients gorgonia.Nodes
	steps := op.Kind.Definition().Gradient
	b.require(len(steps) > 0, "%v has no gradient", op.Kind)
	for _, step := range steps {
		from := operands{
			in:      slices.Concat(gorgonia.Nodes{dy}, when(step.Inputs, op.in), when(step.Outputs, op.views)),
			weights: when(step.Weights, op.weights),
		}
		var results []result
		for _, x := range when(step.ByInputs, op.in) {
			results = append(results, like(x))
		}
		// The step that gives the inputs' gradients is the last, and they go first.
		gradients = slices.Concat(b.apply(op.Backward(step.Kind), from, append(results, when(step.ByParams, op.gradients())...)...), gradients)
	}
	return gradients
}

func when[S ~[]E, E any](wanted bool, items S) S {
	if wanted {
		return items
	}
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
