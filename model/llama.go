package model

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Llama has rotary positions, RMSNorm, grouped queries and a SwiGLU
// feed-forward network. Qwen2 and SmolLM2 are of this kind.
const Llama Architecture = "llama"

var llamaFamily = family{
	modelType: "llama", architecture: Llama, class: "LlamaForCausalLM",
	decode: decodeLlama, encode: encodeLlama, complete: completeLlama, validate: validateLlama, define: defineLlama,
}

type llamaVariant struct {
	rope rope
	// These take layers out of Config.Bias.
	noQKVBias, noOutputBias, noMLPBias bool
}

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
	heads                  backend.AttentionSpec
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

func defineLlama(c Config, d *declarations) forward {
	v := variantOf[llamaVariant](c)
	qkvBias, outputBias, mlpBias := c.Bias && !v.noQKVBias, c.Bias && !v.noOutputBias, c.Bias && !v.noMLPBias
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	frequencies := v.rope.frequencies(c.HeadDim)

	m := llama{tokens: d.embedding("model.embed_tokens", c.VocabularySize)}
	for i := range c.Layers {
		prefix := fmt.Sprintf("model.layers.%d.", i)
		m.layers = append(m.layers, llamaLayer{
			attention: llamaAttention{
				norm:        d.norm(prefix+"input_layernorm", false),
				query:       d.dense(prefix+"self_attn.q_proj", c.Width, queries, qkvBias),
				key:         d.dense(prefix+"self_attn.k_proj", c.Width, keys, qkvBias),
				value:       d.dense(prefix+"self_attn.v_proj", c.Width, keys, qkvBias),
				out:         d.residualDense(prefix+"self_attn.o_proj", queries, outputBias),
				heads:       c.attention(),
				frequencies: frequencies,
			},
			mlp: llamaMLP{
				norm: d.norm(prefix+"post_attention_layernorm", false),
				gate: d.dense(prefix+"mlp.gate_proj", c.Width, c.MLPWidth, mlpBias),
				up:   d.dense(prefix+"mlp.up_proj", c.Width, c.MLPWidth, mlpBias),
				down: d.residualDense(prefix+"mlp.down_proj", c.MLPWidth, mlpBias),
			},
		})
	}
	m.norm = d.norm("model.norm", false)
	m.head = d.head(m.tokens)
	return m.forward
}

func completeLlama(c *Config) {
	v := variantOf[llamaVariant](*c)
	v.rope.theta = cmp.Or(v.rope.theta, defaultRoPETheta)
	c.MLPWidth, c.variant = cmp.Or(c.MLPWidth, (8*c.Width+95)/96*32), v
}

func validateLlama(c Config) error {
	if c.HeadDim%2 != 0 {
		return fmt.Errorf("rotary positions need an even head dimension, not %d; change the width or the number of heads", c.HeadDim)
	}
	return nil
}

func decodeLlama(r *keyReader) Config {
	c, v := decodeLlamaShape(r, 2048)
	if attention, mlp := r.flag("attention_bias", false), r.flag("mlp_bias", false); attention || mlp {
		c.Bias, v.noQKVBias, v.noOutputBias, v.noMLPBias = true, !attention, !attention, !mlp
	}
	refuseWindow(r, 0, c.ContextLength)
	c.variant = v
	return c
}

// decodeLlamaShape reads the keys that Llama's descendants share.
func decodeLlamaShape(r *keyReader, defaultContext int) (Config, llamaVariant) {
	r.require("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
	c := Config{
		ContextLength:  r.size("max_position_embeddings", defaultContext, maxContext),
		Width:          r.size("hidden_size", 0, maxWidth),
		Layers:         r.size("num_hidden_layers", 0, maxLayers),
		Heads:          r.size("num_attention_heads", 0, maxHeads),
		KVHeads:        r.size("num_key_value_heads", 0, maxHeads),
		HeadDim:        r.size("head_dim", 0, maxHeadDim),
		MLPWidth:       r.size("intermediate_size", 0, maxMLPWidth),
		TiedEmbeddings: r.flag("tie_word_embeddings", false),
		Dropout:        r.number("attention_dropout", 0),
		normEpsilon:    r.positive("rms_norm_eps", 1e-6),
	}
	if activation := r.text("hidden_act", "silu"); activation != "silu" && activation != "swish" {
		r.unsupported("hidden_act", "silu")
	}
	r.only("rope_interleaved", false)
	for _, layerType := range typed[[]any](r, "layer_types", nil, "a list") {
		if layerType != "full_attention" && (layerType != slidingAttention || !r.has(windowKey)) {
			r.unsupported("layer_types", "full_attention in every layer")
			break
		}
	}
	return c, llamaVariant{rope: decodeRoPE(r, c.ContextLength)}
}

const windowKey, slidingAttention = "sliding_window", "sliding_attention"

// refuseWindow lets a sliding window pass if it holds the whole context, and so hides nothing.
func refuseWindow(r *keyReader, fallback, context int) {
	if _, stated := r.keys[windowKey]; stated {
		fallback = 0 // null is no window
	}
	if window := r.size(windowKey, fallback, math.MaxInt32); window != 0 && window < context {
		r.failf("a %s of %d tokens in a context of %d is not supported; lower max_position_embeddings to %[2]d", windowKey, window, context)
	}
}

func encodeLlama(c Config) keys {
	object, v := encodeLlamaShape(c), variantOf[llamaVariant](c)
	object["attention_bias"], object["mlp_bias"] = c.Bias && !v.noQKVBias, c.Bias && !v.noMLPBias
	return object
}

// encodeLlamaShape uses the keys of transformers 4, which 5 reads too.
func encodeLlamaShape(c Config) keys {
	rope := variantOf[llamaVariant](c).rope
	return keys{
		"max_position_embeddings": c.ContextLength,
		"hidden_size":             c.Width,
		"num_hidden_layers":       c.Layers,
		"num_attention_heads":     c.Heads,
		"num_key_value_heads":     c.KVHeads,
		"head_dim":                c.HeadDim,
		"intermediate_size":       c.MLPWidth,
		"hidden_act":              "silu",
		"rms_norm_eps":            decimal(c.normEpsilon),
		"attention_dropout":       decimal(c.Dropout),
		"rope_theta":              decimal(rope.theta),
		"rope_scaling":            encodeRoPEScaling(rope),
	}
}
