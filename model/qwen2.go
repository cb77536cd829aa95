package model

// qwen2Family is Llama with biases on the query, key and value projections alone.
var qwen2Family = family{
	modelType: "qwen2", architecture: Llama, class: "Qwen2ForCausalLM",
	validate: validateLlama, define: defineLlama,
	decode: func(r *keyReader) Config {
		c, v := decodeLlamaShape(r, 32768) // it always states a window, and use_sliding_window decides
		v.noOutputBias, v.noMLPBias = true, true
		c.Bias, c.variant = true, v
		return c
	},
	encode: func(c Config) keys {
		object := encodeLlamaShape(c)
		object["use_sliding_window"] = false
		return object
	},
	complete: func(c *Config) {
		if !c.Bias { // which makes it plain Llama
			c.modelType, c.variant = "", llamaVariant{rope: variantOf[llamaVariant](*c).rope}
		}
		completeLlama(c)
	},
}
