package model

import "math"

const defaultRoPETheta = 10000

// The kinds of RoPE scaling, as config.json names them.
const (
	ropeLinear = "linear"
	ropeLlama3 = "llama3"
)

// rope describes rotary position embeddings (Su et al., 2021).
type rope struct {
	theta   float64
	scaling string // empty for none
	factor  float64
	// Llama 3 slows the pairs that turn fewer than lowTurns times in
	// originalContext positions, keeps those above highTurns, and blends between.
	lowTurns, highTurns float64
	originalContext     int
}

// frequencies gives the angle per position of each pair in a head. It rounds to
// float32 wherever transformers does: at position 100,000 the last bit of a
// frequency is worth 0.006 radians. The conversions also forbid fused
// multiply-adds.
func (r rope) frequencies(headDim int) []float32 {
	frequencies := make([]float32, headDim/2)
	for i := range frequencies {
		exponent := float32(2*i) / float32(headDim)
		frequencies[i] = r.scale(1 / float32(math.Pow(float64(float32(r.theta)), float64(exponent))))
	}
	return frequencies
}

func (r rope) scale(frequency float32) float32 {
	if r.scaling == "" {
		return frequency
	}
	// PyTorch divides a number by a tensor by multiplying with the reciprocal.
	wavelength := 1 / frequency * float32(2*math.Pi)
	context, factor := float64(r.originalContext), float32(r.factor)
	switch {
	case r.scaling == ropeLinear || wavelength > float32(context/r.lowTurns):
		return frequency / factor
	case wavelength < float32(context/r.highTurns):
		return frequency
	}
	turns := float32(1 / wavelength * float32(context))
	kept := (turns - float32(r.lowTurns)) / float32(r.highTurns-r.lowTurns)
	return (1-kept)*frequency/factor + float32(kept*frequency)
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
	case "default", "dynamic": // which scales only positions beyond the context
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
		r.unsupported(typeKey, "default, dynamic, linear or llama3")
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
