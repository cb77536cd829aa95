package graph

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Purpose is what a graph is built for.
type Purpose uint8

// The purposes.
const (
	// Train gives the loss and the gradient of every parameter that is not frozen.
	Train Purpose = iota
	// Score gives the loss alone.
	Score
	// Generate attends to the KV cache and gives the logits of chosen rows.
	Generate
)

// Options size a graph. A call may bring fewer rows, but never more.
type Options struct {
	Purpose        Purpose
	Rows           int
	SequenceLength int     // Train and Score
	LogitRows      int     // Generate
	Dropout        float32 // Train
}

// Builder adds ops to a graph. It keeps the first error, after which its methods
// return nil and accept it, so that a model's definition needs no checks.
type Builder struct {
	options Options
	graph   *gorgonia.ExprGraph
	inputs  map[*Param]*gorgonia.Node
	err     error

	mayRound bool

	ops            uint32
	dropoutStreams uint32
	adapted        bool
	head           *gorgonia.Node // once the model has ended
	// These describe the attention so far, to Generate.
	pages, windowPages backend.PageShape
	// origins names the last layer that each node went through.
	origins map[*gorgonia.Node]string

	// interpret runs one op on Gorgonia's own values. Only tests set it, to use
	// the TapeMachine as a reference.
	interpret func(gorgonia.Op, []gorgonia.Value) (gorgonia.Value, error)
}

// built is a finished graph.
type built struct {
	*Builder
	output    *gorgonia.Node
	gradients gorgonia.Nodes // in the order of Network.Params; only to Train
}

// building guards the globals that Gorgonia changes while it builds a graph.
var building sync.Mutex

func build(network *Network, options Options) (*built, error) {
	building.Lock()
	defer building.Unlock()

	b := &Builder{options: options, graph: gorgonia.NewGraph(), inputs: map[*Param]*gorgonia.Node{}, origins: map[*gorgonia.Node]string{}}
	b.mayRound = network.MayRound && options.Purpose != Train
	g := &built{Builder: b, output: network.Forward(b)}
	if b.err != nil {
		return nil, b.err
	}
	if options.Purpose != Train {
		return g, nil
	}
	var err error
	if g.gradients, err = gorgonia.Grad(g.output, b.params(network.Params...)...); err != nil {
		return nil, fmt.Errorf("differentiating the model: %w", err)
	}
	return g, nil
}

// params returns the input node of each parameter that is not nil.
func (b *Builder) params(params ...*Param) gorgonia.Nodes {
	var nodes gorgonia.Nodes
	for _, p := range params {
		if p == nil {
			continue
		}
		if b.inputs[p] == nil {
			// Inputs of one shape and name would merge, so the name is made unique.
			name := fmt.Sprintf("%d:%s", len(b.inputs), p.Name)
			rows, cols := p.Dims()
			b.inputs[p] = gorgonia.NewMatrix(b.graph, tensor.Float32, gorgonia.WithShape(rows, cols), gorgonia.WithName(name))
			b.origins[b.inputs[p]] = p.Name
		}
		nodes = append(nodes, b.inputs[p])
	}
	return nodes
}

// shown is a node in an error message.
type shown struct {
	width  int
	origin string
}

func (s shown) String() string { return fmt.Sprintf("[tokens, %d] from %s", s.width, s.origin) }

func (b *Builder) show(x *gorgonia.Node) shown { return shown{x.Shape()[1], b.origins[x]} }

// Fail records an error, unless there is one already.
func (b *Builder) Fail(err error) { b.err = cmp.Or(b.err, err) }

// require records an error unless ok, and reports whether building can go on.
func (b *Builder) require(ok bool, format string, args ...any) bool {
	if !ok && b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
	return b.err == nil
}

// apply adds an op and returns a node for each of its results.
func (b *Builder) apply(op backend.Op, from operands, results ...result) gorgonia.Nodes {
	nodes := make(gorgonia.Nodes, len(results))
	defer func() { b.origins[nodes[0]] = b.origins[append(slices.Clip(from.weights), from.in...)[0]] }()
	fused := &fusedOp{
		identity: b.newIdentity(op.Kind.String()), Op: op, builder: b,
		operands: from, results: results, views: nodes,
	}
	node := b.applyOp(fused, from.all()...)
	if len(results) == 1 {
		nodes[0] = node
		return nodes
	}
	for i := range nodes {
		nodes[i] = b.applyOp(&viewOp{identity: b.newIdentity("View"), of: fused, index: i}, node)
	}
	return nodes
}

func (b *Builder) applyOp(op gorgonia.Op, children ...*gorgonia.Node) *gorgonia.Node {
	if b.err != nil {
		return nil
	}
	node, err := gorgonia.ApplyOp(op, children...)
	b.require(err == nil, "adding %v to the graph: %w", op, err)
	return node
}

func (b *Builder) newIdentity(name string) identity {
	b.ops++
	return identity{id: b.ops, name: name}
}
