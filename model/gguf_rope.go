package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	scalingKey = "rope_scaling"
	// ropeFactorsName is the tensor that stands for Llama 3's scaling.
	ropeFactorsName = "rope_freqs.weight"
	maxRoPEFactors  = 256
)

// scalingKeys pairs the keys under rope.scaling in GGUF with those of rope_scaling.
var scalingKeys = map[string]string{
	"type": "rope_type", "factor": "factor", "original_context_length": "original_max_position_embeddings",
	"yarn_attn_factor": "attention_factor", "yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow", "yarn_truncate": "truncate",
}

func decodeGGUFRoPE(g ggufKeys, object keys, factors []float32) error {
	scaling := keys{}
	for from, to := range scalingKeys {
		if value := g.value("rope.scaling." + from); value != nil {
			scaling[to] = value
		}
	}
	if old := g.value("rope.scale_linear"); old != nil && scaling["factor"] == nil {
		scaling["factor"] = old
	}
	factor, _ := asNumber(scaling["factor"])
	switch kind := cmp.Or(scaling["rope_type"], any(ropeLinear)); {
	case g.number("rope.scaling.attn_factor", 1) != 1 || g.number("rope.scaling.yarn_log_multiplier", 0) != 0,
		kind == ropeYaRN && math.Abs(g.number("rope.scaling.yarn_ext_factor", 1)) != 1: // -1 asks for the default
		return errors.New("its kind of RoPE scaling is not supported; use a model with linear, YaRN or Llama 3 scaling")
	case kind != "none" && (kind != ropeLinear || factor != 0 && factor != 1):
		scaling["rope_type"], object[scalingKey] = kind, scaling
	}
	if !slices.ContainsFunc(factors, func(factor float32) bool { return factor != 1 }) {
		return nil
	}
	fitted, ok := fitLlama3(g.number("rope.freq_base", defaultRoPETheta), factors)
	if !ok || object[scalingKey] != nil {
		return fmt.Errorf("its %s is not Llama 3's scaling, which is the only kind supported; use another model", ropeFactorsName)
	}
	object[scalingKey] = encodeRoPEScaling(fitted)
	return nil
}

func encodeGGUFRoPE(g ggufKeys, object keys) {
	if scaling, _ := object[scalingKey].(map[string]any); scaling["rope_type"] != ropeLlama3 {
		for to, from := range scalingKeys {
			if !strings.HasPrefix(to, "yarn_") { // llama.cpp does not heed those in these families
				g.set("rope.scaling."+to, scaling[from])
			}
		}
	}
}

// factors are what divides each plain frequency.
func (r rope) factors(headDim int) []float32 {
	factors := rope{theta: r.theta}.frequencies(headDim)
	for i, scaled := range r.frequencies(headDim) {
		factors[i] /= scaled
	}
	return factors
}

// fitLlama3 finds settings that give these factors: the published ones if they do.
func fitLlama3(theta float64, factors []float32) (rope, bool) {
	r := rope{theta: theta, scaling: ropeLlama3, factor: float64(slices.Max(factors)), lowTurns: 1, highTurns: 4, originalContext: 8192}
	fits := func() bool {
		return r.lowTurns > 0 && r.highTurns > r.lowTurns &&
			slices.EqualFunc(r.factors(2*len(factors)), factors, func(a, b float32) bool { return math.Abs(float64(a/b)-1) < 1e-5 })
	}
	if fits() {
		return r, true
	}
	// The share of a frequency that is kept rises along a line with its turns, so two pairs fix it.
	var turns, kept []float64
	for i, frequency := range (rope{theta: theta}).frequencies(2 * len(factors)) {
		turns = append(turns, float64(frequency)*float64(r.originalContext)/(2*math.Pi))
		kept = append(kept, (1/float64(factors[i])-1/r.factor)/(1-1/r.factor))
	}
	for i := range factors {
		for j := len(factors) - 1; j > i; j-- {
			span := (turns[i] - turns[j]) / (kept[i] - kept[j])
			r.lowTurns = turns[j] - kept[j]*span
			if r.highTurns = r.lowTurns + span; fits() {
				return r, true
			}
		}
	}
	return r, false
}
