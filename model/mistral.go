package model

import (
	"fmt"
	"slices"
)

// Mistral is Llama without biases. A published one may have a sliding window.
const Mistral Architecture = "mistral"

var mistralFamily = family{
	modelType: "mistral", architecture: Mistral, class: "MistralForCausalLM", gguf: llamaGGUF("llama", true),
	defaults: `{"num_key_value_heads": 8, "sliding_window": 4096}`,
	complete: completeLlama, define: defineLlama, slides: true,
	decode: func(r *keyReader) Config {
		c, v := decodeLlamaShape(r, 131072)
		c.windows, c.variant = decodeWindows(r, c.Layers, func(int) bool { return true }), v
		return c
	},
	encode: func(c Config) keys {
		object := encodeLlamaShape(c)
		object[windowKey] = nil
		// Given layer_types, transformers takes the model for another class.
		if encodeWindows(c, object); !slices.Contains(c.windows.pattern, false) {
			delete(object, layerTypesKey)
		}
		return object
	},
	validate: func(c Config) error {
		if c.Bias {
			return fmt.Errorf("%s has no biases; turn them off or use %s", Mistral, Llama)
		}
		return validateLlama(c)
	},
}
