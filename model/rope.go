package model

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model/nn"
)

const defaultRoPETheta = 10000

// The kinds of RoPE scaling, as config.json names them.
const (
	ropeLinear = "linear"
	ropeLlama3 = "llama3"
	ropeYaRN   = "yarn"
)

const partialRoPEKey, originalContextKey = "partial_rotary_factor", "original_max_position_embeddings"

// rope describes rotary position embeddings (Su et al., 2021).
type rope struct {
	theta   float64
	scaling string // empty for none
	factor  float64
	// Llama 3 and YaRN slow the pairs that turn fewer than lowTurns times in
	// originalContext positions, keep those above highTurns, and blend between.
	lowTurns, highTurns float64
	originalContext     int
	// YaRN multiplies the turned values by attentionFactor, and blends between whole pairs unless untruncated.
	attentionFactor float64
	untruncated     bool
}

// rotation turns the first dim values of a head.
func (r rope) rotation(dim int) nn.Rotation {
	return nn.Rotation{Frequencies: r.frequencies(dim), Multiplier: float32(r.attentionFactor)}
}

// frequencies gives the angle per position of each pair in a head. It rounds to
// float32 wherever transformers does: at position 100,000 the last bit of a
// frequency is worth 0.006 radians. The conversions also forbid fused
// multiply-adds.
func (r rope) frequencies(headDim int) []float32 {
	frequencies := make([]float32, max(headDim/2, 0))
	for i := range frequencies {
		period := graph.RotaryPeriod(i, headDim, r.theta)
		if r.scaling == ropeYaRN {
			kept := r.yarnKept(i, headDim)
			frequencies[i] = float32(1/(float32(r.factor)*period)*(1-kept)) + float32(1/period*kept)
		} else {
			frequencies[i] = r.scale(1 / period)
		}
	}
	return frequencies
}

// yarnKept is the share of a pair's frequency that YaRN (Peng et al., 2023) does not slow.
func (r rope) yarnKept(pair, headDim int) float32 {
	pairWith := func(turns float64) float64 {
		return float64(headDim) * math.Log(float64(r.originalContext)/(turns*2*math.Pi)) / (2 * math.Log(r.theta))
	}
	first, last := pairWith(r.highTurns), pairWith(r.lowTurns)
	if !r.untruncated {
		first, last = math.Floor(first), math.Ceil(last)
	}
	if first, last = max(first, 0), min(last, float64(headDim-1)); first == last {
		last += 0.001
	}
	return 1 - max(0, min(1, (float32(pair)-float32(first))/float32(last-first)))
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
	name := ropeSectionName(outer)
	refusePartialRoPE(outer)
	return decodeRoPESection(outer, name, outer.object(name), outer.positive("rope_theta", defaultRoPETheta), context)
}

func ropeSectionName(r *keyReader) string {
	if len(r.object("rope_scaling")) > 0 {
		return "rope_scaling"
	}
	return "rope_parameters"
}

func refusePartialRoPE(r *keyReader) {
	if r.number(partialRoPEKey, 1) != 1 {
		r.unsupported(partialRoPEKey, partialRoPEKey+" = 1")
	}
}

// decodeRoPESection reads one object of settings. theta serves where it has none of its own.
func decodeRoPESection(outer *keyReader, name string, section keys, theta float64, context int) rope {
	r := &keyReader{keys: section}
	result := rope{theta: r.positive("rope_theta", theta)}
	originalContext := func() int {
		return outer.size(originalContextKey, r.size(originalContextKey, context, maxContext), maxContext)
	}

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
		r.require("factor", "low_freq_factor", "high_freq_factor")
		result.scaling, result.factor = scaling, r.positive("factor", 1)
		result.lowTurns, result.highTurns = r.positive("low_freq_factor", 1), r.positive("high_freq_factor", 4)
		result.originalContext = originalContext()
		if result.highTurns <= result.lowTurns {
			r.mustBe("high_freq_factor", "above low_freq_factor")
		}
	case ropeYaRN:
		result.scaling, result.originalContext = scaling, originalContext()
		result.decodeYaRN(r, context)
	default:
		r.unsupported(typeKey, "default, dynamic, linear, llama3 or yarn")
	}
	r.absent(fullAttention) // settings for each type of layer
	r.absent(slidingAttention)
	r.absent("llama_4_scaling_beta")
	refusePartialRoPE(r)
	outer.include(name, r)
	return result
}

func (r *rope) decodeYaRN(from *keyReader, context int) {
	r.factor = from.positive("factor", float64(context)/float64(r.originalContext))
	r.lowTurns, r.highTurns = from.positive("beta_slow", 1), from.positive("beta_fast", 32)
	r.untruncated = !from.flag("truncate", true)
	magnitude := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(r.factor, 1)) }
	r.attentionFactor = magnitude(1)
	if from.number("mscale", 0) != 0 && from.number("mscale_all_dim", 0) != 0 {
		r.attentionFactor = magnitude(from.positive("mscale", 1)) / magnitude(from.positive("mscale_all_dim", 1))
	}
	r.attentionFactor = from.positive("attention_factor", r.attentionFactor)
	if r.theta <= 1 || r.highTurns < r.lowTurns {
		from.failf("yarn needs a rope_theta above 1 and a beta_fast of at least beta_slow; correct them")
	}
}

func encodeRoPEScaling(r rope) keys {
	if r.scaling == "" {
		return nil
	}
	object := keys{"rope_type": r.scaling, "factor": decimal(r.factor)}
	switch r.scaling {
	case ropeLlama3:
		object["low_freq_factor"], object["high_freq_factor"] = decimal(r.lowTurns), decimal(r.highTurns)
		object[originalContextKey] = r.originalContext
	case ropeYaRN:
		object["beta_slow"], object["beta_fast"] = decimal(r.lowTurns), decimal(r.highTurns)
		object["attention_factor"], object["truncate"] = decimal(r.attentionFactor), !r.untruncated
		object[originalContextKey] = r.originalContext
	}
	return object
}
