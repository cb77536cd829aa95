package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model/nn"
)

// GPTNeoX has rotary positions on part of each head, LayerNorm, and attention beside a
// GELU feed-forward network. Pythia is of this kind.
const GPTNeoX Architecture = "gpt_neox"

const neoXHeadLayer = "embed_out"

const neoXHeadName = neoXHeadLayer + ".weight"

var neoXFamily = family{
	modelType: "gpt_neox", architecture: GPTNeoX, class: "GPTNeoXForCausalLM", gguf: neoXGGUF,
	decode: decodeNeoX, encode: encodeNeoX, complete: completeNeoX, validate: validateNeoX, define: defineNeoX,
	storesBiases: true, annotate: annotateNeoX,
}

const neoXRotaryShare = 0.25

type neoXVariant struct {
	rope rope
	// rotaryShare is how much of a head RoPE turns.
	rotaryShare float64
	// sequential puts the feed-forward network after attention.
	sequential, tanhGELU, noAttentionBias bool
}

func (v neoXVariant) rotaryDim(headDim int) int { return int(float64(headDim) * v.rotaryShare) }

// defineNeoX is the model of "GPT-NeoX-20B: An Open-Source Autoregressive Language Model"
// (Black et al., 2022).
func defineNeoX(p *nn.Params, c Config) nn.Forward {
	v := variantOf[neoXVariant](c)
	rotation, attentionBias := v.rope.rotation(v.rotaryDim(c.HeadDim)), c.Bias && !v.noAttentionBias

	embedding := p.Embedding("gpt_neox.embed_in")
	var attentions, mlps []sublayer
	for i := range c.Layers {
		prefix, heads := fmt.Sprintf("gpt_neox.layers.%d.", i), c.heads(i)
		norm := p.LayerNorm(prefix+"input_layernorm", c.Width, c.Bias)
		qkv := p.Dense(prefix+"attention.query_key_value", c.Width, 3*c.Width, attentionBias)
		out := p.Output(prefix+"attention.dense", c.Width, attentionBias)
		attentions = append(attentions, func(x nn.Tensor) nn.Tensor {
			return nn.Linear(nn.Attention(nn.RoPE(nn.Linear(norm.Apply(x), qkv), heads, rotation), heads), out)
		})
		mlps = append(mlps, geluMLP(p, c, prefix+"post_attention_layernorm", prefix+"mlp.dense_h_to_4h", prefix+"mlp.dense_4h_to_h", !v.tanhGELU))
	}
	norm, head := p.LayerNorm("gpt_neox.final_layer_norm", c.Width, c.Bias), p.Head(neoXHeadLayer)
	return func(tokens nn.Tokens) nn.Logits {
		x := nn.Dropout(embedding.Apply(tokens))
		for i := range c.Layers {
			attended := nn.Add(x, nn.Dropout(attentions[i](x)))
			if v.sequential {
				x = attended
			}
			x = nn.Add(attended, nn.Dropout(mlps[i](x)))
		}
		return head.Apply(norm.Apply(x))
	}
}

func annotateNeoX(c Config, p *graph.Param) {
	if !strings.Contains(p.Name, ".query_key_value.") {
		return
	}
	p.InterleavedHeads = c.Heads
	if p.Role == graph.Bias {
		// Where RoPE does not turn it, a key's bias adds the same to all of a query's scores.
		// Pythia's adds up to 200,000, beside which float32 loses their differences.
		turned := variantOf[neoXVariant](c).rotaryDim(c.HeadDim)
		for key := c.Width; key < 2*c.Width; key += c.HeadDim {
			p.Cancelled = append(p.Cancelled, [2]int{key + turned, key + c.HeadDim})
		}
	}
}

func completeNeoX(c *Config) {
	v := variantOf[neoXVariant](*c)
	v.rope.theta, v.rotaryShare = cmp.Or(v.rope.theta, defaultRoPETheta), cmp.Or(v.rotaryShare, neoXRotaryShare)
	c.MLPWidth, c.variant = cmp.Or(c.MLPWidth, 4*c.Width), v
}

func validateNeoX(c Config) error {
	v := variantOf[neoXVariant](c)
	if dim := v.rotaryDim(c.HeadDim); dim < 2 || dim%2 != 0 {
		return fmt.Errorf("rotary positions need an even number of values, at least 2, but %v of a head of %d is %d; change the width or the number of heads",
			v.rotaryShare, c.HeadDim, dim)
	}
	return validateEqualHeads(c)
}

func decodeNeoX(r *keyReader) Config {
	r.require("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
	c := Config{
		ContextLength:  r.size("max_position_embeddings", 2048, maxContext),
		Width:          r.size("hidden_size", 0, maxWidth),
		Layers:         r.size("num_hidden_layers", 0, maxLayers),
		Heads:          r.size("num_attention_heads", 0, maxHeads),
		MLPWidth:       r.size("intermediate_size", 0, maxMLPWidth),
		Bias:           !r.flag(biasFreeKey, false),
		TiedEmbeddings: r.flag("tie_word_embeddings", false),
		Dropout:        r.number("hidden_dropout", 0),
		normEpsilon:    r.positive("layer_norm_eps", 1e-5),
	}
	v := neoXVariant{
		sequential:      !r.flag("use_parallel_residual", true),
		tanhGELU:        !decodeGELU(r, "hidden_act", "gelu"),
		noAttentionBias: !r.flag("attention_bias", true),
	}
	name := ropeSectionName(r)
	section := &keyReader{keys: maps.Clone(r.object(name))}
	if v.rotaryShare = section.positive(partialRoPEKey, r.positive("rotary_pct", neoXRotaryShare)); v.rotaryShare > 1 {
		r.failf("rotary_pct or %s must be at most 1, not %v", partialRoPEKey, v.rotaryShare)
	}
	r.include(name, section)
	delete(section.keys, partialRoPEKey)
	v.rope = decodeRoPESection(r, name, section.keys, r.positive("rotary_emb_base", defaultRoPETheta), c.ContextLength)
	c.variant = v
	return c
}

// encodeNeoX uses the keys of transformers 4, which 5 reads too.
func encodeNeoX(c Config) keys {
	v := variantOf[neoXVariant](c)
	return keys{
		"max_position_embeddings": c.ContextLength,
		"hidden_size":             c.Width,
		"num_hidden_layers":       c.Layers,
		"num_attention_heads":     c.Heads,
		"intermediate_size":       c.MLPWidth,
		"hidden_act":              encodeGELU(!v.tanhGELU),
		"layer_norm_eps":          decimal(c.normEpsilon),
		"hidden_dropout":          decimal(c.Dropout),
		"attention_dropout":       decimal(c.Dropout),
		"use_parallel_residual":   !v.sequential,
		"attention_bias":          !v.noAttentionBias,
		"rotary_pct":              decimal(v.rotaryShare),
		"rotary_emb_base":         decimal(v.rope.theta),
		"rope_scaling":            encodeRoPEScaling(v.rope),
	}
}

var neoXGGUF = ggufForm{
	architecture: "gptneox", needsHead: true,
	names: []string{
		"gpt_neox.embed_in", "token_embd", "gpt_neox.final_layer_norm", "output_norm", "gpt_neox.layers", "blk", "embed_out", "output",
		"input_layernorm", "attn_norm", "attention.query_key_value", "attn_qkv", "attention.dense", "attn_output",
		"post_attention_layernorm", "ffn_norm", "mlp.dense_h_to_4h", "ffn_up", "mlp.dense_4h_to_h", "ffn_down",
	},
	keys: map[string]string{
		"context_length": "max_position_embeddings", "embedding_length": "hidden_size", "block_count": "num_hidden_layers",
		"feed_forward_length": "intermediate_size", "attention.head_count": "num_attention_heads",
		"attention.layer_norm_epsilon": "layer_norm_eps", "rope.freq_base": "rotary_emb_base", "use_parallel_residual": "use_parallel_residual",
	},
	decode: func(g ggufKeys, object keys) {
		headDim := g.number("embedding_length", 0) / g.number("attention.head_count", 1)
		// The share must not round down to one value fewer.
		object["rotary_pct"] = g.number("rope.dimension_count", headDim) / headDim
		if share := object["rotary_pct"].(float64); math.Floor(headDim*share) < g.number("rope.dimension_count", headDim) {
			object["rotary_pct"] = math.Nextafter(share, 1)
		}
	},
	encode: func(g ggufKeys, c Config) {
		g.set("rope.dimension_count", variantOf[neoXVariant](c).rotaryDim(c.HeadDim))
	},
}
