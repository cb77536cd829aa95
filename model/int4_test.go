package model

import (
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// The matrices span several chunks, and the MLP's output projection has rows that are not whole blocks.
func TestInt4QuantisesByRoleAndShape(t *testing.T) {
	for _, architecture := range []Architecture{GPT2, Llama} {
		dir := t.TempDir()
		config := Config{Architecture: architecture, VocabularySize: 700, ContextLength: 9, Width: 160, MLPWidth: 500, Layers: 1, Heads: 5}
		check(t, newModel(t, config, 5).Save(dir))
		for _, random := range []bool{false, true} {
			wide, narrow := open(t, dir, Options{RandomWeights: random}), open(t, dir, Options{Weights: "int4", RandomWeights: random})
			for i, p := range paramsOf(narrow) {
				want, limit := dtype.Q4_0, 0.09
				switch {
				case len(p.Shape) == 1:
					want, limit = dtype.F32, 0
				case p.EndsSublayer && slices.Contains(p.Shape, config.MLPWidth), p.Role != graph.Hidden && architecture == GPT2:
					want, limit = dtype.F16, 0.001
				case p.Role != graph.Hidden:
					want, limit = dtype.Q8_0, 0.006
				}
				if got := relativeError(byOutputs(p), byOutputs(paramsOf(wide)[i])); p.Type != want || !(got <= limit) {
					t.Errorf("%s is %v with an error of %g, want %v within %g", p.Name, p.Type, got, want, limit)
				}
			}
			positions := []int32{0, 1, 2, 3, 4, 5, 6, 7, 8}
			if got := relativeError(logitsOf(t, narrow, someTokens, positions), logitsOf(t, wide, someTokens, positions)); !(got < 0.2) {
				t.Errorf("%v: the logits have an error of %g", architecture, got)
			}
			wantError(t, narrow.Save(t.TempDir()), "cannot be saved")
		}
	}
}

// byOutputs is p's values with a row for each output.
func byOutputs(p *graph.Param) []float32 {
	values := valuesOf(p)
	if rows, cols := p.Dims(); p.Transposed {
		for i, v := range slices.Clone(values) {
			values[i%cols*rows+i/cols] = v
		}
	}
	return values
}

func relativeError(got, want []float32) float64 {
	var errors, squares float64
	for i, v := range want {
		errors, squares = errors+math.Pow(float64(got[i]-v), 2), squares+float64(v)*float64(v)
	}
	return math.Sqrt(errors / max(squares, math.SmallestNonzeroFloat64))
}
