package model

import (
	"errors"
	"slices"
)

// qwen2Family is Llama with biases on the query, key and value projections alone.
var qwen2Family = family{
	modelType: "qwen2", architecture: Llama, class: "Qwen2ForCausalLM", defaults: `{"sliding_window": 4096}`,
	gguf: llamaGGUF("qwen2", false), define: defineLlama, slides: true,
	decode: func(r *keyReader) Config {
		c, v := decodeLlamaShape(r, 32768)
		v.noOutputBias, v.noMLPBias = true, true
		c.Bias, c.windows, c.variant = true, decodeQwenWindows(r, c.Layers), v
		return c
	},
	encode: encodeQwen,
	complete: func(c *Config) {
		if !c.Bias && c.windows.size == 0 { // which makes it plain Llama
			c.modelType, c.variant = "", llamaVariant{rope: variantOf[llamaVariant](*c).rope}
		}
		completeLlama(c)
	},
	validate: func(c Config) error {
		if !c.Bias {
			return errors.New("a Qwen2 model with a sliding window cannot lose its biases; leave Bias on")
		}
		return validateLlama(c)
	},
}

// decodeQwenWindows heeds the window, which every config states, only if it is switched on.
func decodeQwenWindows(r *keyReader, layers int) windows {
	const switchKey = "use_sliding_window"
	if !r.flag(switchKey, false) {
		r.keys[windowKey] = nil
		if types, _ := r.keys[layerTypesKey].([]any); slices.Contains(types, any(slidingAttention)) {
			r.mustBe(switchKey, "true where layer_types has sliding_attention")
		}
	}
	firstSliding := r.number("max_window_layers", 28)
	return decodeWindows(r, layers, func(layer int) bool { return float64(layer) >= firstSliding })
}

func encodeQwen(c Config) keys {
	object := encodeWindows(c, encodeLlamaShape(c))
	object["use_sliding_window"] = c.windows.size != 0
	return object
}
