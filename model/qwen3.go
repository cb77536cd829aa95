package model

import "github.com/minigpt-go/minigpt/model/nn"

// Qwen3 is Llama with an RMS norm on each head's query and key.
const Qwen3 Architecture = "qwen3"

var qwen3Family = family{
	modelType: "qwen3", architecture: Qwen3, class: "Qwen3ForCausalLM", gguf: llamaGGUF("qwen3", false),
	defaults: `{"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096}`,
	validate: validateLlama, slides: true,
	define: func(p *nn.Params, c Config) nn.Forward { return defineLlamaWith(p, c, true) },
	decode: func(r *keyReader) Config {
		c, v := decodeLlamaShape(r, 32768)
		c.Bias, c.windows, c.variant = r.flag("attention_bias", false), decodeQwenWindows(r, c.Layers), v
		return c
	},
	encode: func(c Config) keys {
		object := encodeQwen(c)
		object["attention_bias"] = c.Bias
		return object
	},
	complete: func(c *Config) {
		c.variant = llamaVariant{rope: variantOf[llamaVariant](*c).rope, noMLPBias: true}
		completeLlama(c)
	},
}
