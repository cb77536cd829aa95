package model

import "slices"

// repairOllamaGemma3 restores what Ollama's converter renames, drops or invents, as Ollama does when it loads such a file.
func repairOllamaGemma3(g ggufKeys) {
	if !isOllamaGemma3(g) {
		return
	}
	fill := func(key string, value any) {
		if !g.has(key) && value != nil {
			g.Metadata[g.prefix+key] = value
		}
	}
	// The converter wrote Gemma 2's cap for a model with none, until it took up the usual name of RoPE's base.
	if g.number("final_logit_softcapping", 0) == 30 && !g.has("rope.freq_base") {
		delete(g.Metadata, g.prefix+"final_logit_softcapping")
	}
	for theirs, usual := range map[string]string{
		"rope.global.freq_base": "rope.freq_base", "rope.local.freq_base": "rope.freq_base_swa",
		"rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast", "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
		"rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
	} {
		fill(usual, g.Metadata[g.prefix+theirs])
	}
	// It never writes the linear scaling of the 4B, 12B and 27B, which are known by their context or their depth.
	large := g.number("context_length", 0) >= 131072 || slices.Contains([]float64{34, 48, 62}, g.number("block_count", 0))
	if large && !g.has("rope.scaling.type") {
		fill("rope.scaling.factor", 8)
	}
}

func isOllamaGemma3(g ggufKeys) bool {
	return slices.ContainsFunc([]string{"mm.tokens_per_image", "rope.global.freq_base", "rope.local.freq_base"}, g.has) ||
		g.Metadata["tokenizer.ggml.add_padding_token"] != nil || g.Metadata["tokenizer.ggml.add_unknown_token"] != nil ||
		!g.has("attention.layer_norm_rms_epsilon") || slices.ContainsFunc(g.tensors, isVisionTensor)
}
