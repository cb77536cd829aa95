package model

import (
	"cmp"
	"maps"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

// biasFreeKey marks a model whose stored biases only pad out the format.
const biasFreeKey = "minigpt_bias_free"

var refusedKeys = []string{"quantization_config", "attn_logit_softcapping", "final_logit_softcapping", "pruned_heads", "per_layer_config"}

var typeNames = [...]string{dtype.F32: "float32", dtype.BF16: "bfloat16", dtype.F16: "float16"}

// decodeConfig reads config.json as transformers 4 and 5 write it. An optional
// key that is absent has the value that it has there.
func decodeConfig(object keys) (Config, error) {
	r := &keyReader{keys: textKeys(object)}
	r.require("model_type")
	var c Config
	var known []string
	for _, f := range families() {
		if known = append(known, f.modelType); f.modelType == r.text("model_type", "") {
			r.keys = f.withDefaultKeys(r.keys)
			c = f.decode(r)
			c.Architecture, c.modelType = f.architecture, f.modelType
		}
	}
	if c.modelType == "" {
		r.unsupported("model_type", human.Or(known)+", or a program that registers this name")
	}
	for _, key := range refusedKeys {
		r.absent(key)
	}
	r.only("use_bidirectional_attention", false)
	r.only("add_cross_attention", false)
	r.only("is_causal", true)

	r.require("vocab_size")
	c.VocabularySize = r.size("vocab_size", 0, maxVocabulary)
	c.BOS = r.tokenIDs("bos_token_id", c.VocabularySize)
	c.EOS = r.tokenIDs("eos_token_id", c.VocabularySize)
	return c.withDefaults(), cmp.Or(r.err, c.Validate())
}

// textKeys is the config of a checkpoint's language model alone.
func textKeys(object keys) keys {
	for _, f := range families() {
		inner, ok := object["text_config"].(map[string]any)
		if !ok || f.wrapper == "" || object["model_type"] != f.wrapper {
			continue
		}
		text := keys{"model_type": f.modelType}
		maps.Copy(text, inner)
		for _, key := range []string{"bos_token_id", "eos_token_id", "tie_word_embeddings", "quantization_config", "dtype", "torch_dtype"} {
			if object[key] != nil {
				text[key] = object[key]
			}
		}
		return text
	}
	return object
}

func (f family) withDefaultKeys(object keys) keys {
	merged, err := parseKeys([]byte(f.defaults))
	if err != nil { // it has none
		return object
	}
	maps.Copy(merged, object)
	return merged
}

// declaredType is the type that config.json says the weights have.
func declaredType(object keys) (dtype.Type, error) {
	r := &keyReader{keys: object}
	key := "dtype"
	if !r.has(key) {
		key = "torch_dtype"
	}
	index := slices.Index(typeNames[:], r.text(key, typeNames[dtype.F32]))
	if index < 0 {
		r.unsupported(key, "float32, float16 or bfloat16")
	}
	return dtype.Type(index), r.err
}
