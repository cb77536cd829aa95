package graph

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Plan is a graph as a list of steps whose values have places in one arena. It
// holds no memory, so its size can be checked before any is taken.
type Plan struct {
	// ArenaBytes is the size of the buffer that Bind needs.
	ArenaBytes int
	steps      []*step
	output     *value
}

// value is a parameter, a parameter's gradient, or a tensor in the arena.
type value struct {
	param      *Param
	isGradient bool

	rows, cols  int
	typ         dtype.Type
	onLogitRows bool
	offset      int
}

type step struct {
	op                                          backend.Op
	in, weights, biases, weightGrads, biasGrads []*value
	out                                         []*value
	residual                                    *value
	fusion                                      backend.Fusion
}

func (s *step) reads() []*value {
	if s.residual == nil {
		return s.in
	}
	return append(slices.Clip(s.in), s.residual)
}

// NewPlan builds the network's graph, differentiates it if it is to Train, and
// plans it with activations stored as the given type.
func NewPlan(network *Network, options Options, activations dtype.Type) (*Plan, error) {
	g, err := build(network, options)
	if err != nil {
		return nil, err
	}
	p, err := lower(g, activations)
	if err != nil {
		return nil, err
	}
	p.dropUnneeded()
	p.foldAdditions()
	if g.adapted {
		p.recomputeCheapInputs()
	}
	p.markFusions()
	p.placeValues()
	return p, nil
}

// isGradientSum recognises the unexported stock op with which gorgonia.Grad adds
// up the gradients of a value that is used twice.
func isGradientSum(op gorgonia.Op) bool { return op.String() == "+ false" }

// lowering turns nodes into steps. It keys on node pointers: hashes can collide.
type lowering struct {
	activations dtype.Type
	values      map[*gorgonia.Node]*value
	steps       []*step
}

func lower(g *built, activations dtype.Type) (*Plan, error) {
	l := lowering{activations: activations, values: map[*gorgonia.Node]*value{}}
	for param, node := range g.inputs {
		l.values[node] = &value{param: param}
	}
	for _, node := range g.graph.AllNodes() { // in the order of creation, so operands come first
		if node.IsVar() || node.IsScalar() && g.graph.From(node.ID()).Len() == 0 {
			continue // a parameter, or the constant 1 that Grad starts from
		}
		switch op := node.Op().(type) {
		case *fusedOp:
			l.addFused(op)
		case *viewOp: // its fusedOp gave it a value
		default:
			if !isGradientSum(op) {
				return nil, fmt.Errorf("no backend runs the op %v", op)
			}
			l.addSum(g.graph, node)
		}
	}
	return &Plan{steps: l.steps, output: l.values[g.output]}, nil
}

func (l *lowering) valuesOf(nodes gorgonia.Nodes) []*value {
	values := make([]*value, len(nodes))
	for i, node := range nodes {
		values[i] = l.values[node]
	}
	return values
}

func (l *lowering) addFused(op *fusedOp) {
	s := &step{op: op.Op, in: l.valuesOf(op.in), weights: l.valuesOf(op.weights), biases: l.valuesOf(op.biases)}
	onLogitRows := op.Kind == backend.GatherRows || len(s.in) > 0 && s.in[0].onLogitRows
	for i, r := range op.results {
		v := &value{rows: r.rows, cols: r.cols, typ: dtype.F32, onLogitRows: onLogitRows}
		switch r.role {
		case weightGrad:
			v.param, v.isGradient = l.values[r.of].param, true
			s.weightGrads = append(s.weightGrads, v)
		case biasGrad:
			v.param, v.isGradient = l.values[r.of].param, true
			s.biasGrads = append(s.biasGrads, v)
		case activation:
			v.typ = l.activations
			fallthrough
		default:
			s.out = append(s.out, v)
		}
		l.values[op.views[i]] = v
	}
	l.steps = append(l.steps, s)
}

func (l *lowering) addSum(g *gorgonia.ExprGraph, node *gorgonia.Node) {
	var terms []*value
	for children := g.From(node.ID()); children.Next(); {
		terms = append(terms, l.values[children.Node().(*gorgonia.Node)])
	}
	sum := *terms[0]
	l.values[node] = &sum
	if !sum.isGradient { // steps add to a parameter's gradient by themselves
		l.steps = append(l.steps, &step{op: backend.Op{Kind: backend.Add}, in: terms, out: []*value{&sum}})
	}
}

// dropUnneeded removes the steps that serve only the gradients of frozen parameters.
func (p *Plan) dropUnneeded() {
	read := map[*value]bool{p.output: true}
	needed := func(v *value) bool { return read[v] || v.isGradient && !v.param.Frozen }
	for i, s := range slices.Backward(p.steps) {
		if !slices.ContainsFunc(slices.Concat(s.out, s.weightGrads, s.biasGrads), needed) {
			p.steps[i] = nil
			continue
		}
		for _, v := range s.in {
			read[v] = true
		}
	}
	p.steps = slices.DeleteFunc(p.steps, func(s *step) bool { return s == nil })
}

// foldAdditions makes each Add, where it can, the residual of the step that
// computes its later operand, which saves a pass over memory.
func (p *Plan) foldAdditions() {
	uses := map[*value]int{p.output: 1}
	for _, s := range p.steps {
		for _, v := range s.in {
			uses[v]++
		}
	}
	madeBy := map[*value]int{}
	var kept []*step
	for _, s := range p.steps {
		if s.op.Kind == backend.Add {
			earlier, later := s.in[0], s.in[1]
			if madeBy[earlier] > madeBy[later] {
				earlier, later = later, earlier
			}
			maker := kept[madeBy[later]]
			if maker.op.Kind.Definition().TakesResidual && maker.residual == nil && uses[later] == 1 {
				maker.residual, maker.out[0] = earlier, s.out[0]
				madeBy[s.out[0]] = madeBy[later]
				continue
			}
		}
		for _, v := range s.out {
			madeBy[v] = len(kept)
		}
		kept = append(kept, s)
	}
	p.steps = kept
}

// cheapKinds take little time, and their backward steps keep their inputs alive in any case.
var cheapKinds = []backend.Kind{backend.LayerNorm, backend.RMSNorm, backend.GELU, backend.SwiGLU, backend.GeGLU}

// recomputeCheapInputs makes a linear layer's input again for its weights' gradients, in place of
// keeping it. That saves a third of the activations, which are most of the memory of training adapters.
func (p *Plan) recomputeCheapInputs() {
	madeBy := map[*value]*step{}
	var steps []*step
	for _, s := range p.steps {
		if slices.Contains(cheapKinds, s.op.Kind) && s.residual == nil {
			madeBy[s.out[0]] = s
		}
		if s.op.Kind == backend.LinearBackwardWeights && madeBy[s.in[1]] != nil {
			again, x := *madeBy[s.in[1]], *s.in[1]
			again.out, s.in[1] = []*value{&x}, &x
			steps = append(steps, &again)
		}
		steps = append(steps, s)
	}
	p.steps = steps
}

// Memory is where a plan's values live.
type Memory struct {
	Arena              backend.Buffer
	Weights, Gradients map[*Param]backend.Tensor
	Pages, WindowPages backend.PageStore
}

// Bind returns the plan as a program over memory, and where the network's output
// will be.
func (p *Plan) Bind(memory Memory) (*backend.Program, backend.Tensor) {
	program := &backend.Program{Pages: memory.Pages, WindowPages: memory.WindowPages}
	for _, s := range p.steps {
		bound := backend.Step{
			Op: s.op, In: memory.tensors(s.in), Out: memory.tensors(s.out),
			Weights: memory.tensors(s.weights), Biases: memory.tensors(s.biases),
			WeightGrads: memory.tensors(s.weightGrads), BiasGrads: memory.tensors(s.biasGrads),
			OnLogitRows: len(s.out) > 0 && s.out[0].onLogitRows, Fusion: s.fusion,
		}
		if s.residual != nil {
			bound.Residual = memory.tensor(s.residual)
		}
		program.Steps = append(program.Steps, bound)
	}
	return program, memory.tensor(p.output)
}

func (m Memory) tensor(v *value) backend.Tensor {
	switch {
	case v.isGradient && v.param.Frozen:
		return backend.Tensor{Rows: v.rows, Cols: v.cols}
	case v.isGradient:
		return m.Gradients[v.param]
	case v.param != nil:
		return m.Weights[v.param]
	}
	return backend.Tensor{Buffer: m.Arena, Offset: v.offset, Rows: v.rows, Cols: v.cols, Type: v.typ}
}

func (m Memory) tensors(values []*value) []backend.Tensor {
	var tensors []backend.Tensor
	for _, v := range values {
		tensors = append(tensors, m.tensor(v))
	}
	return tensors
}
