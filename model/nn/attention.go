package nn

import (
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Heads describes a layer's attention. Its input has the queries, keys and values side by
// side, and so is (Heads+2·KVHeads)·HeadDim wide. All the layers without a Window must agree
// in KVHeads and HeadDim, and those with one in the Window too.
type Heads struct {
	// Heads query heads share KVHeads key and value heads in equal groups.
	Heads, KVHeads, HeadDim int
	// Scale multiplies the scores; 0 means 1/√HeadDim.
	Scale float32
	// Window is how many positions a query sees, its own included; 0 means all.
	Window int
}

// Attention is causal self-attention, with a result Heads·HeadDim wide.
func Attention(qkv Tensor, heads Heads) Tensor {
	return qkv.then(func(b *graph.Builder, qkv *gorgonia.Node) *gorgonia.Node {
		return b.Attention(qkv, backend.AttentionSpec(heads))
	})
}

// Rotation is how [RoPE] turns a head: elements i and i+len(Frequencies) by the position times Frequencies[i].
type Rotation struct {
	Frequencies []float32
	// Multiplier, unless 0, multiplies what is turned.
	Multiplier float32
}

// NewRotation turns the first dim elements of a head, at frequencies that fall from 1 towards 1/theta.
func NewRotation(dim int, theta float64) Rotation {
	var r Rotation
	for i := range dim / 2 {
		r.Frequencies = append(r.Frequencies, 1/graph.RotaryPeriod(i, dim, theta))
	}
	return r
}

// RoPE turns the queries and keys in qkv by their positions.
func RoPE(qkv Tensor, heads Heads, rotation Rotation) Tensor {
	return qkv.then(func(b *graph.Builder, qkv *gorgonia.Node) *gorgonia.Node {
		return b.RoPE(qkv, backend.AttentionSpec(heads), graph.Rotation(rotation))
	})
}

// NormedRoPE is [RoPE] after an RMS norm, HeadDim wide, of each query head and each key head.
func NormedRoPE(qkv Tensor, heads Heads, rotation Rotation, query, key Norm) Tensor {
	return qkv.requiring(query != Norm{} && key != Norm{}, "Norm").then(func(b *graph.Builder, qkv *gorgonia.Node) *gorgonia.Node {
		if query.centred || key.centred {
			b.Fail(errors.New("NormedRoPE takes RMS norms, and not a LayerNorm"))
		}
		return b.NormedRoPE(qkv, backend.AttentionSpec(heads), graph.Rotation(rotation), query.norm, key.norm)
	})
}
