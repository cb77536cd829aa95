package model

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// llama is the model of "LLaMA: Open and Efficient Foundation Language Models"
// (Touvron et al., 2023), with grouped queries. The paper uses no dropout; small
// corpora need it, so it sits where GPT-2 has it.
type llama struct {
	tokens *graph.Param
	layers []llamaLayer
	norm   graph.Norm
	head   *graph.Param
}

func (m llama) forward(b *graph.Builder) *gorgonia.Node {
	x := b.Dropout(b.Embedding(m.tokens, nil))
	for _, layer := range m.layers {
		x = b.Add(x, b.Dropout(layer.attention.apply(b, x)))
		x = b.Add(x, b.Dropout(layer.mlp.apply(b, x)))
	}
	return b.Head(b.RMSNorm(x, m.norm), m.head)
}

type llamaLayer struct {
	attention llamaAttention
	mlp       llamaMLP
}

type llamaAttention struct {
	norm                   graph.Norm
	query, key, value, out graph.Dense
	heads                  graph.Heads
	frequencies            []float32
}

func (a llamaAttention) apply(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
	qkv := b.Linear(b.RMSNorm(x, a.norm), a.query, a.key, a.value)
	qkv = b.RoPE(qkv, a.heads, a.frequencies)
	return b.Linear(b.Attention(qkv, a.heads), a.out)
}

type llamaMLP struct {
	norm           graph.Norm
	gate, up, down graph.Dense
}

func (m llamaMLP) apply(b *graph.Builder, x *gorgonia.Node) *gorgonia.Node {
	hidden := b.SwiGLU(b.Linear(b.RMSNorm(x, m.norm), m.gate, m.up))
	return b.Linear(hidden, m.down)
}

// newLlama declares the parameters under the names that transformers gives them.
func newLlama(c Config, d *declarations) llama {
	bias := c.biases()
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	frequencies := c.variant.rope.frequencies(c.HeadDim)

	m := llama{tokens: d.embedding("model.embed_tokens", c.VocabularySize)}
	for i := range c.Layers {
		prefix := fmt.Sprintf("model.layers.%d.", i)
		m.layers = append(m.layers, llamaLayer{
			attention: llamaAttention{
				norm:        d.norm(prefix+"input_layernorm", false),
				query:       d.dense(prefix+"self_attn.q_proj", c.Width, queries, bias.qkv),
				key:         d.dense(prefix+"self_attn.k_proj", c.Width, keys, bias.qkv),
				value:       d.dense(prefix+"self_attn.v_proj", c.Width, keys, bias.qkv),
				out:         d.residualDense(prefix+"self_attn.o_proj", queries, bias.attentionOut),
				heads:       graph.Heads{Query: c.Heads, KV: c.KVHeads, Dim: c.HeadDim},
				frequencies: frequencies,
			},
			mlp: llamaMLP{
				norm: d.norm(prefix+"post_attention_layernorm", false),
				gate: d.dense(prefix+"mlp.gate_proj", c.Width, c.MLPWidth, bias.mlp),
				up:   d.dense(prefix+"mlp.up_proj", c.Width, c.MLPWidth, bias.mlp),
				down: d.residualDense(prefix+"mlp.down_proj", c.MLPWidth, bias.mlp),
			},
		})
	}
	m.norm = d.norm("model.norm", false)
	m.head = d.head(m.tokens)
	return m
}
