package model

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// encodeConfig makes the config.json of weights of type typ. It starts from the
// keys that the model was opened with, if it was.
func encodeConfig(c Config, opened keys, typ dtype.Type) keys {
	object := maps.Clone(opened)
	if object == nil {
		if c.Architecture == GPT2 {
			object = encodeGPT2(c)
		} else {
			object = encodeLlama(c)
		}
		object["vocab_size"] = c.VocabularySize
		object["bos_token_id"], object["eos_token_id"] = tokenIDsValue(c.BOS), tokenIDsValue(c.EOS)
	}

	// These describe the stored tensors, which may differ from the opened ones.
	class := "LlamaForCausalLM"
	if c.Architecture == GPT2 {
		class = "GPT2LMHeadModel"
	} else if c.variant.qwen2 {
		class = "Qwen2ForCausalLM"
	}
	object["architectures"] = []string{class}
	object["dtype"], object["torch_dtype"] = typeNames[typ], typeNames[typ]
	object["tie_word_embeddings"] = c.TiedEmbeddings
	delete(object, biasFreeKey)
	if c.Architecture == GPT2 && !c.Bias {
		object[biasFreeKey] = true
	}
	return object
}

func encodeGPT2(c Config) keys {
	activation := "gelu_new"
	if c.variant.exactGELU {
		activation = "gelu"
	}
	return keys{
		"model_type":                      GPT2,
		"n_positions":                     c.ContextLength,
		"n_embd":                          c.Width,
		"n_layer":                         c.Layers,
		"n_head":                          c.Heads,
		"n_inner":                         c.MLPWidth,
		"activation_function":             activation,
		"layer_norm_epsilon":              decimal(c.variant.normEpsilon),
		"embd_pdrop":                      decimal(c.Dropout),
		"attn_pdrop":                      decimal(c.Dropout),
		"resid_pdrop":                     decimal(c.Dropout),
		"scale_attn_weights":              true,
		"scale_attn_by_inverse_layer_idx": false,
	}
}

// encodeLlama uses the keys of transformers 4, which 5 reads too.
func encodeLlama(c Config) keys {
	object := keys{
		"model_type":              Llama,
		"max_position_embeddings": c.ContextLength,
		"hidden_size":             c.Width,
		"num_hidden_layers":       c.Layers,
		"num_attention_heads":     c.Heads,
		"num_key_value_heads":     c.KVHeads,
		"head_dim":                c.HeadDim,
		"intermediate_size":       c.MLPWidth,
		"hidden_act":              "silu",
		"rms_norm_eps":            decimal(c.variant.normEpsilon),
		"attention_dropout":       decimal(c.Dropout),
		"rope_theta":              decimal(c.variant.rope.theta),
		"rope_scaling":            encodeRoPEScaling(c.variant.rope),
	}
	if c.variant.qwen2 {
		object["model_type"], object["use_sliding_window"] = qwen2ModelType, false
	} else {
		object["attention_bias"], object["mlp_bias"] = c.biases().qkv, c.biases().mlp
	}
	return object
}

func encodeRoPEScaling(r rope) keys {
	if r.scaling == "" {
		return nil
	}
	object := keys{"rope_type": r.scaling, "factor": decimal(r.factor)}
	if r.scaling == ropeLlama3 {
		object["low_freq_factor"], object["high_freq_factor"] = decimal(r.lowTurns), decimal(r.highTurns)
		object["original_max_position_embeddings"] = r.originalContext
	}
	return object
}

// decimal writes even a whole number so that Python reads a float, which
// transformers insists on for some keys.
func decimal(value float64) json.Number {
	text := strconv.FormatFloat(value, 'g', -1, 64)
	if !strings.ContainsAny(text, ".e") {
		text += ".0"
	}
	return json.Number(text)
}
