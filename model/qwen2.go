package model

import "slices"

// qwen2Family is Llama with biases on the query, key and value projections alone.
var qwen2Family = family{
	modelType: "qwen2", architecture: Llama, class: "Qwen2ForCausalLM",
	validate: validateLlama, define: defineLlama,
	decode: func(r *keyReader) Config {
		c, v := decodeLlamaShape(r, 32768)
		if qwen2Slides(r, c.Layers) {
			refuseWindow(r, 4096, c.ContextLength)
		}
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

// qwen2Slides reports whether any layer uses the window, which every config states.
func qwen2Slides(r *keyReader, layers int) bool {
	if types, listed := r.keys["layer_types"].([]any); listed {
		return slices.Contains(types, any(slidingAttention))
	}
	return r.flag("use_sliding_window", false) && r.number("max_window_layers", 28) < float64(layers)
}
