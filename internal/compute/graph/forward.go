package graph

import (
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Dense is a linear layer's parameters. Bias may be nil.
type Dense struct{ Weight, Bias *Param }

// Norm is a normalisation layer's parameters. Bias may be nil.
type Norm struct {
	Gain, Bias *Param
	Epsilon    float32
	// GainOffset is added to each stored gain.
	GainOffset float32
}

// Rotation is how RoPE turns a head, in the terms of backend.Op.
type Rotation struct {
	Frequencies []float32
	Multiplier  float32
}

// RotaryPeriod is the inverse of the usual frequency of a pair, rounded as transformers rounds it.
func RotaryPeriod(pair, dim int, theta float64) float32 {
	return float32(math.Pow(float64(float32(theta)), float64(float32(2*pair)/float32(dim))))
}

// Embedding looks up the call's tokens and, unless positions is nil, adds the
// rows for its positions. It multiplies the sum, unless multiplier is 0.
func (b *Builder) Embedding(tokens, positions *Param, multiplier float32) *gorgonia.Node {
	_, width := tokens.Dims()
	b.require(finite(multiplier), "the scale of %s is not finite", tokens.Name)
	if !b.require(positions == nil || positions.Shape[1] == width, "the position and token embeddings differ in width") {
		return nil
	}
	from := operands{weights: b.params(tokens, positions)}
	return b.apply(backend.Op{Kind: backend.Embedding, Multiplier: multiplier}, from, result{rows: b.options.Rows, cols: width})[0]
}

// Linear applies each layer to x and puts the results side by side.
// Either all of the layers have an Adapter, of one rank and scale, or none has.
func (b *Builder) Linear(x *gorgonia.Node, layers ...Dense) *gorgonia.Node {
	if !slices.ContainsFunc(layers, func(layer Dense) bool { return layer.Weight.Adapter != nil }) {
		return b.linear(x, activation, layers)
	}
	update := b.lowRank(x, layers) // first, so that it becomes the residual of the large product
	return b.Add(update, b.linear(x, activation, layers))
}

// lowRank is what the layers' adapters add to their results.
func (b *Builder) lowRank(x *gorgonia.Node, layers []Dense) *gorgonia.Node {
	var down []Dense
	var up operands
	first, out := layers[0].Weight.Adapter, result{rows: b.options.Rows}
	for _, layer := range layers {
		a := layer.Weight.Adapter
		if !b.require(a != nil && a.Scale == first.Scale && a.A.Shape[0] == first.A.Shape[0],
			"%s is not adapted as the other layers of its product are", layer.Weight.Name) {
			return nil
		}
		down, up.weights, out.cols = append(down, Dense{Weight: a.A}), append(up.weights, b.params(a.B)...), out.cols+a.B.Shape[0]
	}
	narrow := b.linear(x, activation, down)
	if b.adapted = true; first.Scale != 1 {
		narrow = b.Scale(narrow, first.Scale)
	}
	up.in = gorgonia.Nodes{narrow}
	return b.apply(backend.Op{Kind: backend.Linear, Grouped: true}, up, out)[0]
}

func (b *Builder) linear(x *gorgonia.Node, as role, layers []Dense) *gorgonia.Node {
	if b.err != nil {
		return nil
	}
	first := layers[0]
	from, out := inputs(x), result{role: as, rows: x.Shape()[0]}
	for _, layer := range layers {
		outputs, width := layer.Weight.Dims()
		if layer.Weight.Transposed {
			outputs, width = width, outputs
		}
		b.requireWidth(x, width, layer.Weight.Name)
		b.require(layer.Bias == nil || layer.Bias.Len() == outputs, "the bias of %s has the wrong size", layer.Weight.Name)
		b.require(layer.Weight.Transposed == first.Weight.Transposed && (layer.Bias == nil) == (first.Bias == nil),
			"%s and %s are in one Linear, so both or neither must have a bias", first.Weight.Name, layer.Weight.Name)
		from.weights = append(from.weights, b.params(layer.Weight)...)
		from.biases = append(from.biases, b.params(layer.Bias)...)
		out.cols += outputs
	}
	return b.apply(backend.Op{Kind: backend.Linear, Transposed: first.Weight.Transposed, MayRound: b.mayRound}, from, out)[0]
}

// LayerNorm gives each row of x zero mean and unit variance, then a gain and a bias.
func (b *Builder) LayerNorm(x *gorgonia.Node, norm Norm) *gorgonia.Node {
	b.require(norm.Bias == nil || norm.Bias.Len() == norm.Gain.Len(), "the bias of %s has the wrong size", norm.Gain.Name)
	return b.norm(backend.LayerNorm, x, norm)
}

// RMSNorm divides each row of x by its root mean square, then applies a gain.
func (b *Builder) RMSNorm(x *gorgonia.Node, norm Norm) *gorgonia.Node {
	b.require(norm.Bias == nil, "%s is an RMS norm and cannot have a bias", norm.Gain.Name)
	return b.norm(backend.RMSNorm, x, norm)
}

func (b *Builder) norm(kind backend.Kind, x *gorgonia.Node, norm Norm) *gorgonia.Node {
	if !b.requireWidth(x, norm.Gain.Len(), norm.Gain.Name) {
		return nil
	}
	from := operands{in: gorgonia.Nodes{x}, weights: b.params(norm.Gain), biases: b.params(norm.Bias)}
	return b.apply(backend.Op{Kind: kind, Epsilon: norm.Epsilon, GainOffset: norm.GainOffset}, from, like(x))[0]
}

// RoPE turns the queries and keys in qkv by their positions.
func (b *Builder) RoPE(qkv *gorgonia.Node, heads backend.AttentionSpec, rotation Rotation) *gorgonia.Node {
	return b.rope(backend.Op{Kind: backend.RoPE, AttentionSpec: heads}, rotation, inputs(qkv))
}

// NormedRoPE is RoPE after an RMS norm of each query head and each key head.
func (b *Builder) NormedRoPE(qkv *gorgonia.Node, heads backend.AttentionSpec, rotation Rotation, query, key Norm) *gorgonia.Node {
	for _, norm := range []Norm{query, key} {
		b.require(norm.Gain.Len() == heads.HeadDim && norm == Norm{norm.Gain, nil, query.Epsilon, query.GainOffset},
			"%s is of [tokens, %d], but must be an RMS norm of one head, [tokens, %d]", norm.Gain.Name, norm.Gain.Len(), heads.HeadDim)
	}
	op := backend.Op{Kind: backend.NormedRoPE, AttentionSpec: heads, Epsilon: query.Epsilon, GainOffset: query.GainOffset}
	return b.rope(op, rotation, operands{in: gorgonia.Nodes{qkv}, weights: b.params(query.Gain, key.Gain)})
}

func (b *Builder) rope(op backend.Op, rotation Rotation, from operands) *gorgonia.Node {
	op.Frequencies, op.Multiplier = rotation.Frequencies, rotation.Multiplier
	b.require(len(op.Frequencies) > 0 && 2*len(op.Frequencies) <= op.HeadDim, "RoPE has %d frequencies for heads of %d", len(op.Frequencies), op.HeadDim)
	b.require(finite(op.Frequencies...) && finite(op.Multiplier), "RoPE has a frequency or multiplier that is not finite; is its theta above 0?")
	if !b.requireHeads(from.in[0], op.AttentionSpec) {
		return nil
	}
	return b.apply(op, from, like(from.in[0]))[0]
}

// Attention is causal self-attention; to Generate, it goes through the KV cache.
func (b *Builder) Attention(qkv *gorgonia.Node, heads backend.AttentionSpec) *gorgonia.Node {
	if !b.requireHeads(qkv, heads) {
		return nil
	}
	out := result{rows: b.options.Rows, cols: heads.Heads * heads.HeadDim}
	if b.options.Purpose == Generate {
		pages := backend.ByWindow(heads.Window, &b.pages, &b.windowPages)
		op := backend.Op{Kind: backend.CachedAttention, AttentionSpec: heads, Layer: pages.Layers}
		shape := backend.PageShape{Layers: pages.Layers, KVHeads: heads.KVHeads, HeadDim: heads.HeadDim, Window: heads.Window}
		b.require(pages.Layers == 0 || shape == *pages,
			"attention to %v has %d key-value heads of %d and a window of %d, but an earlier layer has %d of %d and %d; layers may differ only in having a window or none",
			b.show(qkv), shape.KVHeads, shape.HeadDim, shape.Window, pages.KVHeads, pages.HeadDim, pages.Window)
		*pages = shape
		pages.Layers++
		return b.apply(op, inputs(qkv), out)[0]
	}
	op := backend.Op{Kind: backend.Attention, AttentionSpec: heads, SequenceLength: b.options.SequenceLength}
	logSumExp := result{role: precise, rows: b.options.Rows, cols: heads.Heads}
	return b.apply(b.withDropout(op), inputs(qkv), out, logSumExp)[0]
}

// GELU is the tanh form of the activation, or the exact one.
func (b *Builder) GELU(x *gorgonia.Node, exact bool) *gorgonia.Node {
	if b.err != nil {
		return nil
	}
	return b.apply(backend.Op{Kind: backend.GELU, Exact: exact}, inputs(x), like(x))[0]
}

// SwiGLU is silu(gate)·up, for an x that holds gate beside up.
func (b *Builder) SwiGLU(x *gorgonia.Node) *gorgonia.Node { return b.gated(backend.SwiGLU, x) }

// GeGLU is gelu(gate)·up, with the tanh form of GELU.
func (b *Builder) GeGLU(x *gorgonia.Node) *gorgonia.Node { return b.gated(backend.GeGLU, x) }

func (b *Builder) gated(kind backend.Kind, x *gorgonia.Node) *gorgonia.Node {
	if b.err != nil || !b.require(x.Shape()[1]%2 == 0, "%v needs two halves of equal width, but gets %v", kind, b.show(x)) {
		return nil
	}
	out := like(x)
	out.cols /= 2
	return b.apply(backend.Op{Kind: kind}, inputs(x), out)[0]
}

// Dropout is x itself unless the graph is to Train with dropout.
func (b *Builder) Dropout(x *gorgonia.Node) *gorgonia.Node {
	op := b.withDropout(backend.Op{Kind: backend.Dropout})
	if b.err != nil || op.Rate == 0 {
		return x
	}
	return b.apply(op, inputs(x), like(x))[0]
}

func (b *Builder) withDropout(op backend.Op) backend.Op {
	if b.options.Purpose == Train {
		op.Rate, op.Stream = b.options.Dropout, b.dropoutStreams
		b.dropoutStreams++
	}
	return op
}

// Add is x+y.
func (b *Builder) Add(x, y *gorgonia.Node) *gorgonia.Node { return b.pairwise(backend.Add, x, y) }

// Mul is x·y, element by element.
func (b *Builder) Mul(x, y *gorgonia.Node) *gorgonia.Node { return b.pairwise(backend.Mul, x, y) }

func (b *Builder) pairwise(kind backend.Kind, x, y *gorgonia.Node) *gorgonia.Node {
	if b.err != nil || !b.require(x.Shape()[1] == y.Shape()[1], "%v needs equal shapes, but gets %v and %v", kind, b.show(x), b.show(y)) {
		return nil
	}
	if x == y { // Gorgonia would differentiate only one of them
		y = b.Scale(y, 1)
	}
	return b.apply(backend.Op{Kind: kind}, inputs(x, y), like(x))[0]
}

// Scale is x·factor.
func (b *Builder) Scale(x *gorgonia.Node, factor float32) *gorgonia.Node {
	if b.err != nil || !b.require(factor != 0 && finite(factor), "Scale of %v needs a finite factor other than 0, not %v", b.show(x), factor) {
		return nil
	}
	return b.apply(backend.Op{Kind: backend.Scale, Multiplier: factor}, inputs(x), like(x))[0]
}

// Activation applies a function to each element.
func (b *Builder) Activation(x *gorgonia.Node, function backend.Function) *gorgonia.Node {
	if b.err != nil {
		return nil
	}
	return b.apply(backend.Op{Kind: backend.Activation, Function: function}, inputs(x), like(x))[0]
}

// Slice is the columns of x from one up to another.
func (b *Builder) Slice(x *gorgonia.Node, from, to int) *gorgonia.Node {
	if b.err != nil || !b.require(0 <= from && from < to && to <= x.Shape()[1], "Slice cannot take the columns %d:%d of %v", from, to, b.show(x)) {
		return nil
	}
	return b.window(x, from, to-from)
}

// Concat puts at least one node side by side.
func (b *Builder) Concat(parts ...*gorgonia.Node) (whole *gorgonia.Node) {
	if b.err != nil {
		return nil
	}
	width, col := 0, 0
	for _, part := range parts {
		width += part.Shape()[1]
	}
	for _, part := range parts {
		if padded := b.window(part, -col, width); whole == nil {
			whole = padded
		} else {
			whole = b.Add(whole, padded)
		}
		col += part.Shape()[1]
	}
	return whole
}

func (b *Builder) window(x *gorgonia.Node, first, cols int) *gorgonia.Node {
	return b.apply(backend.Op{Kind: backend.Slice, FirstCol: first}, inputs(x), result{rows: x.Shape()[0], cols: cols})[0]
}

// Head ends a model: the logits to Generate, and otherwise the loss.
func (b *Builder) Head(x *gorgonia.Node, weight *Param) *gorgonia.Node {
	b.require(b.head == nil, "the model applies a head twice")
	b.head = b.end(x, weight)
	return b.head
}

func (b *Builder) end(x *gorgonia.Node, weight *Param) *gorgonia.Node {
	_, width := weight.Dims()
	b.require(!weight.Transposed, "the output head %s cannot be transposed", weight.Name)
	if !b.requireWidth(x, width, weight.Name) {
		return nil
	}
	if b.options.Purpose == Generate {
		chosen := b.apply(backend.Op{Kind: backend.GatherRows}, inputs(x), result{rows: b.options.LogitRows, cols: width})[0]
		return b.linear(chosen, precise, []Dense{{Weight: weight}})
	}
	from := operands{in: gorgonia.Nodes{x}, weights: b.params(weight)}
	results := []result{{role: scalar, rows: 1, cols: 1}}
	if b.options.Purpose == Train {
		// The gradients are taken while each chunk of logits is at hand.
		results = append(append(results, like(x)), from.gradients()...)
	}
	return b.apply(backend.Op{Kind: backend.CrossEntropy, MayRound: b.mayRound}, from, results...)[0]
}

func (b *Builder) requireWidth(x *gorgonia.Node, width int, user string) bool {
	return b.err == nil && b.require(x.Shape()[1] == width, "%s takes [tokens, %d], but gets %v", user, width, b.show(x))
}

func (b *Builder) requireHeads(qkv *gorgonia.Node, h backend.AttentionSpec) bool {
	b.require(h.KVHeads > 0 && h.Heads > 0 && h.Heads%h.KVHeads == 0, "%d query heads cannot share %d key-value heads", h.Heads, h.KVHeads)
	b.require(h.HeadDim > 0 && h.Window >= 0 && h.Scale >= 0 && finite(h.Scale), "attention needs a positive HeadDim, and a finite Window and Scale of 0 or more, but has %+v", h)
	return b.requireWidth(qkv, (h.Heads+2*h.KVHeads)*h.HeadDim, "attention, for its queries, keys and values,")
}

func finite(values ...float32) bool {
	return !slices.ContainsFunc(values, func(v float32) bool { return !(math.Abs(float64(v)) <= math.MaxFloat32) })
}
