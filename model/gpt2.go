package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model/nn"
)

// GPT2 has learned positions, LayerNorm and a GELU feed-forward network.
const GPT2 Architecture = "gpt2"

var gpt2Family = family{
	modelType: "gpt2", architecture: GPT2, class: "GPT2LMHeadModel", gguf: gpt2GGUF,
	decode: decodeGPT2, encode: encodeGPT2, validate: validateEqualHeads, define: defineGPT2,
	complete: func(c *Config) {
		c.MLPWidth, c.variant = cmp.Or(c.MLPWidth, 4*c.Width), variantOf[gpt2Variant](*c)
	},
	transposed: true, storesBiases: true,
	// A few of the head's inputs are so large that int8 would cost several per cent of perplexity.
	unquantised: []graph.Role{graph.Embedding, graph.Head},
}

type gpt2Variant struct{ exactGELU bool }

// defineGPT2 is the model of "Language Models are Unsupervised Multitask Learners"
// (Radford et al., 2019).
func defineGPT2(p *nn.Params, c Config) nn.Forward {
	embedding := p.EmbeddingWithPositions("transformer.wte", "transformer.wpe")
	var sublayers []sublayer
	for i := range c.Layers {
		prefix := fmt.Sprintf("transformer.h.%d.", i)
		norm := p.LayerNorm(prefix+"ln_1", c.Width, c.Bias)
		qkv := p.Dense(prefix+"attn.c_attn", c.Width, 3*c.Width, c.Bias)
		out := p.Output(prefix+"attn.c_proj", c.Width, c.Bias)
		attention := func(x nn.Tensor) nn.Tensor {
			return nn.Linear(nn.Attention(nn.Linear(norm.Apply(x), qkv), c.heads(i)), out)
		}
		sublayers = append(sublayers, attention, geluMLP(p, c, prefix+"ln_2", prefix+"mlp.c_fc", prefix+"mlp.c_proj", variantOf[gpt2Variant](c).exactGELU))
	}
	return residualStack(embedding, sublayers, p.LayerNorm("transformer.ln_f", c.Width, c.Bias), p.Head(headLayer))
}

func geluMLP(p *nn.Params, c Config, normName, upName, downName string, exact bool) sublayer {
	norm, up, down := p.LayerNorm(normName, c.Width, c.Bias), p.Dense(upName, c.Width, c.MLPWidth, c.Bias), p.Output(downName, c.MLPWidth, c.Bias)
	function := nn.GELU
	if exact {
		function = nn.ExactGELU
	}
	return func(x nn.Tensor) nn.Tensor {
		return nn.Linear(nn.Activation(nn.Linear(norm.Apply(x), up), function), down)
	}
}

func validateEqualHeads(c Config) error {
	if c.KVHeads != c.Heads || c.HeadDim != c.Width/c.Heads {
		return fmt.Errorf("%s has no choice of key-value heads or head dimension; leave them at 0 or use %s", c.Architecture, Llama)
	}
	return nil
}

func decodeGPT2(r *keyReader) Config {
	// transformers also takes Llama's names for the sizes, and prefers them.
	size := func(key, alias string, fallback, limit int) int {
		if r.has(alias) {
			key = alias
		}
		if fallback == 0 {
			r.require(key)
		}
		return r.size(key, fallback, limit)
	}
	c := Config{
		ContextLength:  size("n_positions", "max_position_embeddings", 1024, maxContext),
		Width:          size("n_embd", "hidden_size", 0, maxWidth),
		Layers:         size("n_layer", "num_hidden_layers", 0, maxLayers),
		Heads:          size("n_head", "num_attention_heads", 0, maxHeads),
		MLPWidth:       r.size("n_inner", 0, maxMLPWidth),
		Bias:           !r.flag(biasFreeKey, false),
		TiedEmbeddings: r.flag("tie_word_embeddings", true),
		Dropout:        r.number("resid_pdrop", 0.1),
		normEpsilon:    r.positive("layer_norm_epsilon", 1e-5),
	}
	c.variant = gpt2Variant{exactGELU: decodeGELU(r, "activation_function", "gelu_new")}
	r.only("scale_attn_weights", true)
	r.only("scale_attn_by_inverse_layer_idx", false)
	return c
}

// decodeGELU reports whether the activation is the exact form.
func decodeGELU(r *keyReader, key, fallback string) bool {
	name := r.text(key, fallback)
	if !slices.Contains([]string{"gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"}, name) {
		r.unsupported(key, "gelu or gelu_new")
	}
	return name == "gelu"
}

func encodeGELU(exact bool) string {
	if exact {
		return "gelu"
	}
	return "gelu_new"
}

func encodeGPT2(c Config) keys {
	return keys{
		"n_positions":                     c.ContextLength,
		"n_embd":                          c.Width,
		"n_layer":                         c.Layers,
		"n_head":                          c.Heads,
		"n_inner":                         c.MLPWidth,
		"activation_function":             encodeGELU(variantOf[gpt2Variant](c).exactGELU),
		"layer_norm_epsilon":              decimal(c.normEpsilon),
		"embd_pdrop":                      decimal(c.Dropout),
		"attn_pdrop":                      decimal(c.Dropout),
		"resid_pdrop":                     decimal(c.Dropout),
		"scale_attn_weights":              true,
		"scale_attn_by_inverse_layer_idx": false,
	}
}

var gpt2GGUF = ggufForm{
	architecture: "gpt2",
	names: []string{
		"transformer.wte", "token_embd", "transformer.wpe", "position_embd", "transformer.ln_f", "output_norm", "transformer.h", "blk", "lm_head", "output",
		"ln_1", "attn_norm", "attn.c_attn", "attn_qkv", "attn.c_proj", "attn_output", "ln_2", "ffn_norm", "mlp.c_fc", "ffn_up", "mlp.c_proj", "ffn_down",
	},
	keys: map[string]string{
		"context_length": "n_positions", "embedding_length": "n_embd", "block_count": "n_layer", "feed_forward_length": "n_inner",
		"attention.head_count": "n_head", "attention.layer_norm_epsilon": "layer_norm_epsilon",
	},
}
