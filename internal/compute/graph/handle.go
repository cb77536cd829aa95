package graph

import (
	"errors"

	"gorgonia.org/gorgonia"
)

// Handle is a node with its builder. Public types are defined as one, which shows nothing of either.
type Handle struct {
	builder *Builder
	node    *gorgonia.Node
}

// Handle wraps a node, which may be nil.
func (b *Builder) Handle(node *gorgonia.Node) Handle { return Handle{b, node} }

// Open returns the builder of some handles, and their nodes. If they are not all of
// one graph it has failed, and so takes any nodes.
func Open(handles ...Handle) (*Builder, gorgonia.Nodes) {
	var b *Builder
	nodes, whole := make(gorgonia.Nodes, len(handles)), true
	for i, h := range handles {
		if b == nil {
			b = h.builder
		}
		nodes[i], whole = h.node, whole && h.builder == b && b != nil
	}
	if b == nil {
		b = &Builder{}
	}
	if !whole || len(handles) == 0 {
		b.Fail(errors.New("the model uses a Tensor that no layer made in this call"))
	}
	return b, nodes
}

// Failed reports whether building has stopped.
func (b *Builder) Failed() bool { return b.err != nil }

// Result returns the node that a model's definition ended with.
func (b *Builder) Result(h Handle) *gorgonia.Node {
	if other, _ := Open(h); other != b || b.err == nil && h.node != b.head {
		b.Fail(other.err)
		b.Fail(errors.New("the model returns Logits that its head did not make in this call"))
	}
	return h.node
}
