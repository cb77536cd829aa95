package model

import (
	"fmt"
	"math"
	"slices"
)

// How config.json names a window and the types of layer.
const (
	windowKey        = "sliding_window"
	layerTypesKey    = "layer_types"
	slidingAttention = "sliding_attention"
	fullAttention    = "full_attention"
)

// windows says which layers attend only to the last size positions. The zero value is none.
type windows struct {
	size int
	// pattern is true for a layer that slides. It repeats if there are more layers, and is never changed in place.
	pattern []bool
}

func (w windows) slides(layer int) bool { return len(w.pattern) > 0 && w.pattern[layer%len(w.pattern)] }

// forLayers spells the pattern out, so that equal windows have equal values.
func (w windows) forLayers(layers int) windows {
	pattern := layerPattern(layers, w.slides)
	if w.size == 0 || !slices.Contains(pattern, true) {
		return windows{}
	}
	return windows{w.size, pattern}
}

func layerPattern(layers int, slides func(layer int) bool) (pattern []bool) {
	for layer := range min(layers, maxLayers) {
		pattern = append(pattern, slides(layer))
	}
	return pattern
}

// decodeWindows reads the window and layer_types. Where that is missing, slides stands in for it.
func decodeWindows(r *keyReader, layers int, slides func(layer int) bool) windows {
	w := windows{r.size(windowKey, 0, math.MaxInt32), layerPattern(layers, slides)}
	if !r.has(layerTypesKey) {
		return w
	}
	types := typed[[]any](r, layerTypesKey, nil, "a list")
	if slices.ContainsFunc(types, func(t any) bool { return t != fullAttention && t != slidingAttention }) {
		r.unsupported(layerTypesKey, "full_attention or sliding_attention in every layer")
	}
	if len(types) != layers {
		r.mustBe(layerTypesKey, fmt.Sprintf("a list of %d, one for each layer", layers))
		return w
	}
	w.pattern = layerPattern(layers, func(layer int) bool { return types[layer] == slidingAttention })
	if w.size == 0 && slices.Contains(w.pattern, true) {
		r.failf("%s has %s layers, but there is no %s; add it", layerTypesKey, slidingAttention, windowKey)
	}
	return w
}

func encodeWindows(c Config, object keys) keys {
	types := slices.Repeat([]string{fullAttention}, c.Layers)
	for layer := range types {
		if c.windows.slides(layer) {
			types[layer], object[windowKey] = slidingAttention, c.windows.size
		}
	}
	object[layerTypesKey] = types
	return object
}
