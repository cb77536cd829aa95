// Package nn is the layers that a model is written in. A family declares its layers on [Params] and
// returns a [Forward] that applies them; model.Register then makes it an architecture.
//
// A [Tensor] has a row for each token. Only [Attention] looks across rows, so the one definition
// serves training and generation with the KV cache. Nothing here computes, returns an error or
// panics: the first mistake is kept, and reported by whatever builds the model.
package nn

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Forward applies a model's layers. It is called once for each graph, and not for each step.
type Forward func(Tokens) Logits

// Tokens is a model's input, for an [Embedding].
type Tokens graph.Handle

// Tensor is a matrix of the shape [tokens, width].
type Tensor graph.Handle

// Logits is a model's output, from its [Head].
type Logits graph.Handle

// apply calls op with the nodes of some tensors, unless there has been a mistake.
func apply(op func(b *graph.Builder, in gorgonia.Nodes) *gorgonia.Node, tensors ...Tensor) Tensor {
	handles := make([]graph.Handle, len(tensors))
	for i, t := range tensors {
		handles[i] = graph.Handle(t)
	}
	b, in := graph.Open(handles...)
	if b.Failed() {
		return Tensor(b.Handle(nil))
	}
	return Tensor(b.Handle(op(b, in)))
}

func (x Tensor) then(op func(*graph.Builder, *gorgonia.Node) *gorgonia.Node) Tensor {
	return apply(func(b *graph.Builder, in gorgonia.Nodes) *gorgonia.Node { return op(b, in[0]) }, x)
}

// requiring is x, or a mistake unless a layer of this type came from Params.
func (x Tensor) requiring(declared bool, layer string) Tensor {
	return x.then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
		if !declared {
			b.Fail(fmt.Errorf("the model applies an empty %s; declare it on Params", layer))
		}
		return x
	})
}

// Add is x+y.
func Add(x, y Tensor) Tensor {
	return apply(func(b *graph.Builder, in gorgonia.Nodes) *gorgonia.Node { return b.Add(in[0], in[1]) }, x, y)
}

// Mul is x·y, element by element.
func Mul(x, y Tensor) Tensor {
	return apply(func(b *graph.Builder, in gorgonia.Nodes) *gorgonia.Node { return b.Mul(in[0], in[1]) }, x, y)
}

// Scale is x times a factor other than 0.
func Scale(x Tensor, factor float32) Tensor {
	return x.then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node { return b.Scale(x, factor) })
}

// Slice is x[:, from:to].
func Slice(x Tensor, from, to int) Tensor {
	return x.then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node { return b.Slice(x, from, to) })
}

// Concat puts tensors side by side.
func Concat(parts ...Tensor) Tensor {
	return apply(func(b *graph.Builder, in gorgonia.Nodes) *gorgonia.Node { return b.Concat(in...) }, parts...)
}

// Dropout drops the share that the run's config gives, and only in training.
func Dropout(x Tensor) Tensor { return x.then((*graph.Builder).Dropout) }

// SwiGLU is silu(gate)·up, for an x that holds gate beside up.
func SwiGLU(x Tensor) Tensor { return x.then((*graph.Builder).SwiGLU) }

// GeGLU is [SwiGLU] with [GELU] in place of silu.
func GeGLU(x Tensor) Tensor { return x.then((*graph.Builder).GeGLU) }

// Function is what [Activation] applies.
type Function int

// The functions.
const (
	GELU      Function = iota + 1 // the tanh form
	ExactGELU                     // by the error function
	ReLU
	Sigmoid
)

// Activation applies a function to each element.
func Activation(x Tensor, f Function) Tensor {
	return x.then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
		switch f {
		case GELU, ExactGELU:
			return b.GELU(x, f == ExactGELU)
		case ReLU:
			return b.Activation(x, backend.ReLU)
		case Sigmoid:
			return b.Activation(x, backend.Sigmoid)
		}
		b.Fail(errors.New("an Activation needs GELU, ExactGELU, ReLU or Sigmoid"))
		return nil
	})
}
