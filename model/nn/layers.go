package nn

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Params declares the layers that have weights, the [Embedding] first. A layer's tensors are
// saved as its name and ".weight" or ".bias". One that is applied twice shares its weights.
type Params graph.Declarations

func (p *Params) declare() *graph.Declarations { return (*graph.Declarations)(p) }

// Embedding has a row of the model's width for each token.
type Embedding struct {
	// Scale, unless 0, multiplies the result.
	Scale float32

	tokens, positions *graph.Param
}

// Embedding declares the token embeddings.
func (p *Params) Embedding(name string) Embedding { return Embedding{tokens: p.declare().Tokens(name)} }

// EmbeddingWithPositions also declares a learnt row for each position, which is added to the token's.
func (p *Params) EmbeddingWithPositions(tokens, positions string) Embedding {
	return Embedding{tokens: p.declare().Tokens(tokens), positions: p.declare().Positions(positions)}
}

// Apply looks the tokens up.
func (e Embedding) Apply(tokens Tokens) Tensor {
	return Tensor(tokens).requiring(e.tokens != nil, "Embedding").then(func(b *graph.Builder, _ *gorgonia.Node) *gorgonia.Node {
		return b.Embedding(e.tokens, e.positions, e.Scale)
	})
}

// Dense is a linear layer, for [Linear].
type Dense struct{ dense graph.Dense }

// Dense declares a linear layer.
func (p *Params) Dense(name string, inputs, outputs int, bias bool) Dense {
	return Dense{p.declare().Dense(name, inputs, outputs, bias)}
}

// Output declares a linear layer of the model's width whose result joins the residual stream.
// It starts smaller than the others, or at zero, as the run's initialization says.
func (p *Params) Output(name string, inputs int, bias bool) Dense {
	return Dense{p.declare().Output(name, inputs, bias)}
}

// Linear applies layers to x in one product, and puts their results side by side. All or none must have a bias.
func Linear(x Tensor, layer Dense, more ...Dense) Tensor {
	layers := []graph.Dense{layer.dense}
	for _, d := range more {
		layers = append(layers, d.dense)
	}
	return x.requiring(!slices.Contains(layers, graph.Dense{}), "Dense").then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
		return b.Linear(x, layers...)
	})
}

// Norm normalises each row.
type Norm struct {
	norm    graph.Norm
	centred bool
}

// RMSNorm declares a norm that divides a row by its root mean square, and then applies a gain.
func (p *Params) RMSNorm(name string, width int) Norm {
	return Norm{norm: p.declare().Norm(name, width, false)}
}

// LayerNorm declares a norm that also takes away the row's mean.
func (p *Params) LayerNorm(name string, width int, bias bool) Norm {
	return Norm{p.declare().Norm(name, width, bias), true}
}

// Apply normalises x.
func (n Norm) Apply(x Tensor) Tensor {
	return x.requiring(n != Norm{}, "Norm").then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
		if n.centred {
			return b.LayerNorm(x, n.norm)
		}
		return b.RMSNorm(x, n.norm)
	})
}

// Head scores every token of the vocabulary.
type Head struct{ weight *graph.Param }

// Head declares the output head. Where the config ties it to the embedding, it has no tensor of its own.
func (p *Params) Head(name string) Head { return Head{p.declare().Head(name)} }

// Apply ends the model.
func (h Head) Apply(x Tensor) Logits {
	return Logits(x.requiring(h.weight != nil, "Head").then(func(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
		return b.Head(x, h.weight)
	}))
}
