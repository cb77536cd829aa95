package model

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// gpt2 is the model of "Language Models are Unsupervised Multitask Learners"
// (Radford et al., 2019).
type gpt2 struct {
	tokens, positions *graph.Param
	layers            []gpt2Layer
	norm              graph.Norm
	head              *graph.Param
}

func (m gpt2) forward(b *graph.Builder) *gorgonia.Node {
	x := b.Dropout(b.Embedding(m.tokens, m.positions))
	for _, layer := range m.layers {
		x = b.Add(x, b.Dropout(layer.attention.apply(b, x)))
		x = b.Add(x, b.Dropout(layer.mlp.apply(b, x)))
	}
	return b.Head(b.LayerNorm(x, m.norm), m.head)
}

type gpt2Layer struct {
	attention gpt2Attention
	mlp       gpt2MLP
}

type gpt2Attention struct {
	norm     graph.Norm
	qkv, out graph.Dense
	heads    graph.Heads
}

func (a gpt2Attention) apply(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
	qkv := b.Linear(b.LayerNorm(x, a.norm), a.qkv)
	return b.Linear(b.Attention(qkv, a.heads), a.out)
}

type gpt2MLP struct {
	norm      graph.Norm
	up, down  graph.Dense
	exactGELU bool
}

func (m gpt2MLP) apply(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
	hidden := b.GELU(b.Linear(b.LayerNorm(x, m.norm), m.up), m.exactGELU)
	return b.Linear(hidden, m.down)
}

// newGPT2 declares the parameters under the names that transformers gives them.
func newGPT2(c Config, d *declarations) gpt2 {
	m := gpt2{
		tokens:    d.embedding("transformer.wte", c.VocabularySize),
		positions: d.embedding("transformer.wpe", c.ContextLength),
	}
	for i := range c.Layers {
		prefix := fmt.Sprintf("transformer.h.%d.", i)
		m.layers = append(m.layers, gpt2Layer{
			attention: gpt2Attention{
				norm:  d.norm(prefix+"ln_1", c.Bias),
				qkv:   d.dense(prefix+"attn.c_attn", c.Width, 3*c.Width, c.Bias),
				out:   d.residualDense(prefix+"attn.c_proj", c.Width, c.Bias),
				heads: graph.Heads{Query: c.Heads, KV: c.Heads, Dim: c.HeadDim},
			},
			mlp: gpt2MLP{
				norm:      d.norm(prefix+"ln_2", c.Bias),
				up:        d.dense(prefix+"mlp.c_fc", c.Width, c.MLPWidth, c.Bias),
				down:      d.residualDense(prefix+"mlp.c_proj", c.MLPWidth, c.Bias),
				exactGELU: c.variant.exactGELU,
			},
		})
	}
	m.norm = d.norm("transformer.ln_f", c.Bias)
	m.head = d.head(m.tokens)
	return m
}
