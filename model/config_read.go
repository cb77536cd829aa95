package model

import (
	"cmp"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

const (
	qwen2ModelType = "qwen2"
	// biasFreeKey marks a GPT-2 whose stored biases only pad out the format.
	biasFreeKey = "minigpt_bias_free"
)

var typeNames = [...]string{dtype.F32: "float32", dtype.BF16: "bfloat16", dtype.F16: "float16"}

// decodeConfig reads config.json as transformers 4 and 5 write it. An optional
// key that is absent has the value that it has there.
func decodeConfig(object keys) (Config, error) {
	r := &keyReader{keys: object}
	r.require("model_type")
	var c Config
	switch modelType := r.text("model_type", ""); modelType {
	case string(GPT2):
		c = decodeGPT2(r)
	case string(Llama), qwen2ModelType:
		c = decodeLlama(r, modelType == qwen2ModelType)
	default:
		r.unsupported("model_type", "gpt2, llama or qwen2")
	}
	r.absent("quantization_config")
	r.absent("pruned_heads")
	r.absent("per_layer_config")
	r.only("add_cross_attention", false)
	r.only("is_causal", true)

	r.require("vocab_size")
	c.VocabularySize = r.size("vocab_size", 0, maxVocabulary)
	c.BOS = r.tokenIDs(nil, "bos_token_id", c.VocabularySize)
	c.EOS = r.tokenIDs(nil, "eos_token_id", c.VocabularySize)
	return c.withDefaults(), cmp.Or(r.err, c.Validate())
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
		Architecture:   GPT2,
		ContextLength:  size("n_positions", "max_position_embeddings", 1024, maxContext),
		Width:          size("n_embd", "hidden_size", 0, maxWidth),
		Layers:         size("n_layer", "num_hidden_layers", 0, maxLayers),
		Heads:          size("n_head", "num_attention_heads", 0, maxHeads),
		MLPWidth:       r.size("n_inner", 0, maxMLPWidth),
		Bias:           !r.flag(biasFreeKey, false),
		TiedEmbeddings: r.flag("tie_word_embeddings", true),
		Dropout:        r.number("resid_pdrop", 0.1),
		variant:        variant{normEpsilon: r.positive("layer_norm_epsilon", 1e-5)},
	}
	switch r.text("activation_function", "gelu_new") {
	case "gelu_new", "gelu_pytorch_tanh", "gelu_fast":
	case "gelu":
		c.variant.exactGELU = true
	default:
		r.unsupported("activation_function", "gelu or gelu_new")
	}
	r.only("scale_attn_weights", true)
	r.only("scale_attn_by_inverse_layer_idx", false)
	return c
}

func decodeLlama(r *keyReader, qwen2 bool) Config {
	r.require("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
	context := 2048
	if qwen2 {
		context = 32768
	}
	c := Config{
		Architecture:   Llama,
		ContextLength:  r.size("max_position_embeddings", context, maxContext),
		Width:          r.size("hidden_size", 0, maxWidth),
		Layers:         r.size("num_hidden_layers", 0, maxLayers),
		Heads:          r.size("num_attention_heads", 0, maxHeads),
		KVHeads:        r.size("num_key_value_heads", 0, maxHeads),
		HeadDim:        r.size("head_dim", 0, maxHeadDim),
		MLPWidth:       r.size("intermediate_size", 0, maxMLPWidth),
		Bias:           qwen2,
		TiedEmbeddings: r.flag("tie_word_embeddings", false),
		Dropout:        r.number("attention_dropout", 0),
		variant:        variant{qwen2: qwen2, normEpsilon: r.positive("rms_norm_eps", 1e-6)},
	}
	c.variant.rope = decodeRoPE(r, c.ContextLength)
	if attention, mlp := r.flag("attention_bias", false), r.flag("mlp_bias", false); !qwen2 && (attention || mlp) {
		c.Bias, c.variant.noAttentionBias, c.variant.noMLPBias = true, !attention, !mlp
	}
	if activation := r.text("hidden_act", "silu"); activation != "silu" && activation != "swish" {
		r.unsupported("hidden_act", "silu")
	}
	r.only("rope_interleaved", false)
	r.only("use_sliding_window", false)
	if !qwen2 { // Qwen2 always states a window, and use_sliding_window decides
		r.absent("sliding_window")
	}
	for _, layerType := range typed[[]any](r, "layer_types", nil, "a list") {
		if layerType != "full_attention" {
			r.unsupported("layer_types", "full_attention in every layer")
			break
		}
	}
	return c
}

// decodeRoPE reads rope_theta and rope_scaling (transformers 4), or
// rope_parameters, which holds both (transformers 5).
func decodeRoPE(outer *keyReader, context int) rope {
	section := "rope_scaling"
	if len(outer.object(section)) == 0 {
		section = "rope_parameters"
	}
	r := &keyReader{keys: outer.object(section)}
	result := rope{theta: r.positive("rope_theta", outer.positive("rope_theta", defaultRoPETheta))}

	typeKey := "rope_type"
	if !r.has(typeKey) {
		typeKey = "type"
	}
	switch scaling := r.text(typeKey, "default"); scaling {
	case "default":
	case ropeLinear:
		r.require("factor")
		result.scaling, result.factor = scaling, r.positive("factor", 1)
	case ropeLlama3:
		const contextKey = "original_max_position_embeddings"
		r.require("factor", "low_freq_factor", "high_freq_factor")
		result.scaling, result.factor = scaling, r.positive("factor", 1)
		result.lowTurns, result.highTurns = r.positive("low_freq_factor", 1), r.positive("high_freq_factor", 4)
		result.originalContext = outer.size(contextKey, r.size(contextKey, context, maxContext), maxContext)
		if result.highTurns <= result.lowTurns {
			r.mustBe("high_freq_factor", "above low_freq_factor")
		}
	default:
		r.unsupported(typeKey, "default, linear or llama3")
	}
	r.absent("full_attention") // settings for each type of layer
	for _, level := range []*keyReader{outer, r} {
		if level.number("partial_rotary_factor", 1) != 1 {
			level.unsupported("partial_rotary_factor", "partial_rotary_factor = 1")
		}
	}
	if r.err != nil {
		outer.failf("in %s, %w", section, r.err)
	}
	return result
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
