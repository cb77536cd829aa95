package model

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/model/nn"
)

// Gemma3 has Qwen3's attention, a GeGLU feed-forward network, a norm after each
// sub-layer as well as before it, and a sliding window in five layers of every six.
const Gemma3 Architecture = "gemma3"

var gemma3Family = family{
	modelType: "gemma3_text", architecture: Gemma3, class: "Gemma3ForCausalLM", wrapper: "gemma3",
	// The text_config of a published model leaves out every key that has its default.
	defaults: `{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
		"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
		"sliding_window": 4096, "tie_word_embeddings": true, "bos_token_id": 2, "eos_token_id": 1}`,
	decode: decodeGemma3, encode: encodeGemma3, complete: completeGemma3, validate: validateLlama, define: defineGemma3,
	slides: true, gainOffset: 1, gguf: gemma3GGUF(),
}

const (
	gemma3GlobalTheta = 1e6
	// Every layer slides but the last of each period.
	gemma3Period    = 6
	gemma3NewWindow = 1024
)

type gemma3Variant struct {
	// local is for the layers that slide, and global for the others.
	global, local rope
	// queryScalar takes the place of the head dimension in the scores' scale.
	queryScalar int
}

// defineGemma3 is the language model of "Gemma 3 Technical Report" (Gemma Team, 2025).
func defineGemma3(p *nn.Params, c Config) nn.Forward {
	v := variantOf[gemma3Variant](c)
	global, local := v.global.rotation(c.HeadDim), v.local.rotation(c.HeadDim)
	normedAfter := func(inner sublayer, name string) sublayer {
		norm := p.RMSNorm(name, c.Width)
		return func(x nn.Tensor) nn.Tensor { return norm.Apply(inner(x)) }
	}

	embedding := p.Embedding("model.embed_tokens")
	embedding.Scale = float32(math.Sqrt(float64(c.Width)))
	var sublayers []sublayer
	for i := range c.Layers {
		prefix := fmt.Sprintf("model.layers.%d.", i)
		attention := llamaAttention{c.heads(i), global, c.Bias, c.Bias, true}
		if attention.heads.Scale = float32(1 / math.Sqrt(float64(v.queryScalar))); c.windows.slides(i) {
			attention.rotation = local
		}
		sublayers = append(sublayers,
			normedAfter(attention.declare(p, c, prefix), prefix+"post_attention_layernorm"),
			normedAfter(gatedMLP(p, c, prefix, "pre_feedforward_layernorm", false, nn.GeGLU), prefix+"post_feedforward_layernorm"))
	}
	return residualStack(embedding, sublayers, p.RMSNorm("model.norm", c.Width), p.Head(headLayer))
}

func gemma3Slides(period int) func(int) bool {
	return func(layer int) bool { return (layer+1)%period != 0 }
}

func completeGemma3(c *Config) {
	if _, known := c.variant.(gemma3Variant); !known {
		c.variant = gemma3Variant{global: rope{theta: gemma3GlobalTheta}, local: rope{theta: defaultRoPETheta}, queryScalar: c.HeadDim}
		c.windows = windows{gemma3NewWindow, layerPattern(gemma3Period, gemma3Slides(gemma3Period))}
	}
	c.MLPWidth = gatedMLPWidth(*c)
}

func decodeGemma3(r *keyReader) Config {
	r.require(windowKey, "query_pre_attn_scalar")
	c := decodeLlamaSizes(r, 131072)
	c.Bias = r.flag("attention_bias", false)
	c.windows = decodeWindows(r, c.Layers, gemma3Slides(r.size("sliding_window_pattern", gemma3Period, maxLayers)))
	if name := r.text("hidden_activation", "gelu_pytorch_tanh"); name != "gelu_pytorch_tanh" && name != "gelu_new" {
		r.unsupported("hidden_activation", "gelu_pytorch_tanh")
	}

	// transformers 5 has RoPE's settings for each type of layer, and 4 has them as keys of their own.
	byType := &keyReader{keys: r.object("rope_parameters")}
	for key := range byType.keys {
		if key != fullAttention && key != slidingAttention {
			r.mustBe("rope_parameters", "an object with only the keys full_attention and sliding_attention")
		}
	}
	global := keys{}
	maps.Copy(global, byType.object(fullAttention))
	maps.Copy(global, r.object("rope_scaling"))
	c.variant = gemma3Variant{
		global:      decodeRoPESection(r, "rope_scaling or rope_parameters", global, r.positive("rope_theta", gemma3GlobalTheta), c.ContextLength),
		local:       decodeRoPESection(r, "rope_parameters", byType.object(slidingAttention), r.positive("rope_local_base_freq", defaultRoPETheta), c.ContextLength),
		queryScalar: r.size("query_pre_attn_scalar", 1, maxWidth),
	}
	r.include("rope_parameters", byType)
	return c
}

func encodeGemma3(c Config) keys {
	object, v := encodeWindows(c, encodeLlamaSizes(c)), variantOf[gemma3Variant](c)
	object["attention_bias"], object["query_pre_attn_scalar"], object["hidden_activation"] = c.Bias, v.queryScalar, "gelu_pytorch_tanh"
	object["rope_theta"], object["rope_local_base_freq"] = decimal(v.global.theta), decimal(v.local.theta)
	if v.local.scaling == "" {
		object["rope_scaling"] = encodeRoPEScaling(v.global)
	} else { // which transformers 4 cannot express
		object["rope_parameters"] = keys{fullAttention: encodeRoPEScaling(v.global), slidingAttention: encodeRoPEScaling(v.local)}
	}
	return object
}

func gemma3GGUF() ggufForm {
	const patternKey = "attention.sliding_window_pattern"
	form := llamaGGUF("gemma3", false)
	form.names = append([]string{
		"post_attention_layernorm", "post_attention_norm", "pre_feedforward_layernorm", "ffn_norm", "post_feedforward_layernorm", "post_ffw_norm",
	}, form.names...)
	form.keys["attention.sliding_window"], form.keys["rope.freq_base_swa"] = windowKey, "rope_local_base_freq"
	form.repair = repairOllamaGemma3
	form.decode = func(g ggufKeys, object keys) {
		decodeLlamaGGUF(g, object)
		// The scale is not in the file. llama.cpp knows the one model that departs by its depth.
		if object["query_pre_attn_scalar"] = object["head_dim"]; g.number("block_count", 0) == 62 {
			object["query_pre_attn_scalar"] = g.number("embedding_length", 0) / g.number("attention.head_count", 1)
		}
		if pattern, listed := g.value(patternKey).([]bool); listed {
			object[layerTypesKey] = encodeWindows(Config{Layers: len(pattern), windows: windows{1, pattern}}, keys{})[layerTypesKey]
		} else if period := g.value(patternKey); period != nil {
			object["sliding_window_pattern"] = period
		}
		if g.number("attention.sliding_window", 0) == 0 {
			object[windowKey], object["sliding_window_pattern"] = 1, 1
		}
	}
	encodeLlama := form.encode
	form.encode = func(g ggufKeys, c Config) {
		if encodeLlama(g, c); c.windows.size != 0 && !slices.Equal(c.windows.pattern, layerPattern(c.Layers, gemma3Slides(gemma3Period))) {
			g.set(patternKey, c.windows.pattern)
		}
	}
	return form
}
