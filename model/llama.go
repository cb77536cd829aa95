package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/minigpt-go/minigpt/model/nn"
)

// Llama has rotary positions, RMSNorm, grouped queries and a SwiGLU
// feed-forward network. Qwen2 and SmolLM2 are of this kind.
const Llama Architecture = "llama"

var llamaFamily = family{
	modelType: "llama", architecture: Llama, class: "LlamaForCausalLM", gguf: llamaGGUF("llama", true),
	decode: decodeLlama, encode: encodeLlama, complete: completeLlama, validate: validateLlama, define: defineLlama,
}

type llamaVariant struct {
	rope rope
	// These take layers out of Config.Bias.
	noQKVBias, noOutputBias, noMLPBias bool
}

// defineLlamaWith is the model of "LLaMA: Open and Efficient Foundation Language Models"
// (Touvron et al., 2023), with grouped queries. The paper uses no dropout; small
// corpora need it, so it sits where GPT-2 has it.
func defineLlamaWith(p *nn.Params, c Config, headNorms bool) nn.Forward {
	v := variantOf[llamaVariant](c)
	qkvBias, outputBias, mlpBias := c.Bias && !v.noQKVBias, c.Bias && !v.noOutputBias, c.Bias && !v.noMLPBias
	rotation := v.rope.rotation(c.HeadDim)

	embedding := p.Embedding("model.embed_tokens")
	var sublayers []sublayer
	for i := range c.Layers {
		prefix := fmt.Sprintf("model.layers.%d.", i)
		attention := llamaAttention{c.heads(i), rotation, qkvBias, outputBias, headNorms}
		sublayers = append(sublayers, attention.declare(p, c, prefix), gatedMLP(p, c, prefix, "post_attention_layernorm", mlpBias, nn.SwiGLU))
	}
	return residualStack(embedding, sublayers, p.RMSNorm("model.norm", c.Width), p.Head(headLayer))
}

func defineLlama(p *nn.Params, c Config) nn.Forward { return defineLlamaWith(p, c, false) }

type llamaAttention struct {
	heads    nn.Heads
	rotation nn.Rotation
	// headNorms are an RMS norm of each query head and of each key head.
	qkvBias, outputBias, headNorms bool
}

func (a llamaAttention) declare(p *nn.Params, c Config, prefix string) sublayer {
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	norm := p.RMSNorm(prefix+"input_layernorm", c.Width)
	query := p.Dense(prefix+"self_attn.q_proj", c.Width, queries, a.qkvBias)
	key := p.Dense(prefix+"self_attn.k_proj", c.Width, keys, a.qkvBias)
	value := p.Dense(prefix+"self_attn.v_proj", c.Width, keys, a.qkvBias)
	var queryNorm, keyNorm nn.Norm
	if a.headNorms {
		queryNorm, keyNorm = p.RMSNorm(prefix+"self_attn.q_norm", c.HeadDim), p.RMSNorm(prefix+"self_attn.k_norm", c.HeadDim)
	}
	out := p.Output(prefix+"self_attn.o_proj", queries, a.outputBias)
	return func(x nn.Tensor) nn.Tensor {
		qkv := nn.Linear(norm.Apply(x), query, key, value)
		if a.headNorms {
			qkv = nn.NormedRoPE(qkv, a.heads, a.rotation, queryNorm, keyNorm)
		} else {
			qkv = nn.RoPE(qkv, a.heads, a.rotation)
		}
		return nn.Linear(nn.Attention(qkv, a.heads), out)
	}
}

func gatedMLP(p *nn.Params, c Config, prefix, normName string, bias bool, activation func(nn.Tensor) nn.Tensor) sublayer {
	norm := p.RMSNorm(prefix+normName, c.Width)
	gate := p.Dense(prefix+"mlp.gate_proj", c.Width, c.MLPWidth, bias)
	up := p.Dense(prefix+"mlp.up_proj", c.Width, c.MLPWidth, bias)
	down := p.Output(prefix+"mlp.down_proj", c.MLPWidth, bias)
	return func(x nn.Tensor) nn.Tensor { return nn.Linear(activation(nn.Linear(norm.Apply(x), gate, up)), down) }
}

func completeLlama(c *Config) {
	v := variantOf[llamaVariant](*c)
	v.rope.theta = cmp.Or(v.rope.theta, defaultRoPETheta)
	c.MLPWidth, c.variant = gatedMLPWidth(*c), v
}

func gatedMLPWidth(c Config) int { return cmp.Or(c.MLPWidth, (8*c.Width+95)/96*32) }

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
	// transformers gives Llama no window, so one that would hide anything has no agreed meaning.
	if w := decodeWindows(r, c.Layers, func(int) bool { return false }); w.size != 0 && w.size < c.ContextLength {
		r.failf("a %s of %d tokens in a context of %d is not supported for llama; set model_type to mistral, or lower max_position_embeddings to %[2]d",
			windowKey, w.size, c.ContextLength)
	}
	c.variant = v
	return c
}

// decodeLlamaShape reads the keys that Llama's close descendants share.
func decodeLlamaShape(r *keyReader, defaultContext int) (Config, llamaVariant) {
	c := decodeLlamaSizes(r, defaultContext)
	if activation := r.text("hidden_act", "silu"); activation != "silu" && activation != "swish" {
		r.unsupported("hidden_act", "silu")
	}
	r.only("rope_interleaved", false)
	return c, llamaVariant{rope: decodeRoPE(r, c.ContextLength)}
}

func decodeLlamaSizes(r *keyReader, defaultContext int) Config {
	r.require("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
	return Config{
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
}

func encodeLlama(c Config) keys {
	object, v := encodeLlamaShape(c), variantOf[llamaVariant](c)
	object["attention_bias"], object["mlp_bias"] = c.Bias && !v.noQKVBias, c.Bias && !v.noMLPBias
	return object
}

// encodeLlamaShape uses the keys of transformers 4, which 5 reads too.
func encodeLlamaShape(c Config) keys {
	object, rope := encodeLlamaSizes(c), variantOf[llamaVariant](c).rope
	object["hidden_act"], object["rope_theta"], object["rope_scaling"] = "silu", decimal(rope.theta), encodeRoPEScaling(rope)
	return object
}

func encodeLlamaSizes(c Config) keys {
	return keys{
		"max_position_embeddings": c.ContextLength,
		"hidden_size":             c.Width,
		"num_hidden_layers":       c.Layers,
		"num_attention_heads":     c.Heads,
		"num_key_value_heads":     c.KVHeads,
		"head_dim":                c.HeadDim,
		"intermediate_size":       c.MLPWidth,
		"rms_norm_eps":            decimal(c.normEpsilon),
		"attention_dropout":       decimal(c.Dropout),
	}
}

// llamaGGUF is the form that Llama's descendants share.
func llamaGGUF(architecture string, interleaved bool) ggufForm {
	return ggufForm{
		architecture: architecture, interleaved: interleaved,
		names: []string{
			"model.embed_tokens", "token_embd", "model.norm", "output_norm", "model.layers", "blk", "lm_head", "output",
			"input_layernorm", "attn_norm", "self_attn.q_proj", "attn_q", "self_attn.k_proj", "attn_k", "self_attn.v_proj", "attn_v",
			"self_attn.q_norm", "attn_q_norm", "self_attn.k_norm", "attn_k_norm", "self_attn.o_proj", "attn_output",
			"post_attention_layernorm", "ffn_norm", "mlp.gate_proj", "ffn_gate", "mlp.up_proj", "ffn_up", "mlp.down_proj", "ffn_down",
		},
		keys: map[string]string{
			"context_length": "max_position_embeddings", "embedding_length": "hidden_size", "block_count": "num_hidden_layers",
			"feed_forward_length": "intermediate_size", "attention.head_count": "num_attention_heads",
			"attention.head_count_kv": "num_key_value_heads", "attention.key_length": "head_dim",
			"attention.layer_norm_rms_epsilon": "rms_norm_eps", "rope.freq_base": "rope_theta",
		},
		decode: decodeLlamaGGUF,
		encode: func(g ggufKeys, c Config) {
			g.set("attention.value_length", c.HeadDim)
			g.set("rope.dimension_count", c.HeadDim)
		},
	}
}

func decodeLlamaGGUF(g ggufKeys, object keys) {
	heads := g.number("attention.head_count", 1)
	headDim := g.number("attention.key_length", math.Floor(g.number("embedding_length", 0)/heads))
	object["head_dim"], object["num_key_value_heads"] = headDim, cmp.Or(object["num_key_value_heads"], any(heads))
	object["attention_bias"], object["mlp_bias"] = g.hasTensor("blk.0.attn_output.bias"), g.hasTensor("blk.0.ffn_up.bias")
	if turned := g.number("rope.dimension_count", headDim); turned != headDim {
		object[partialRoPEKey] = turned / headDim
	}
}
