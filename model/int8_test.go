package model

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

func TestInt8LogitsStayClose(t *testing.T) {
	positions := []int32{0, 1, 2, 3, 4, 5, 6, 7, 8}
	for _, dir := range transformersFixtures(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			got := logitsOf(t, open(t, dir, Options{Weights: "int8"}), someTokens, positions)
			want := logitsOf(t, open(t, dir, Options{}), someTokens, positions)
			wantClose(t, "the logits", got, want, 0.1)
			if slices.Equal(got, want) {
				t.Error("nothing was quantised")
			}
		})
	}
}

func TestInt8MatricesOfSeveralChunks(t *testing.T) {
	for _, architecture := range []Architecture{GPT2, Llama} {
		wantInt8Weights(t, Config{Architecture: architecture, VocabularySize: 700, ContextLength: 8, Width: 150, Layers: 1, Heads: 3})
	}
}

func wantInt8Weights(t *testing.T, config Config) {
	t.Helper()
	dir := t.TempDir()
	check(t, newModel(t, config, 5).Save(dir))
	for _, random := range []bool{false, true} {
		wide := paramsOf(open(t, dir, Options{RandomWeights: random}))
		for i, p := range paramsOf(open(t, dir, Options{Weights: "int8", RandomWeights: random})) {
			want := valuesOf(wide[i])
			if len(p.Shape) == 1 || (config.Architecture == GPT2 && !wide[i].Transposed) {
				wantClose(t, p.Name, valuesOf(p), want, 0x1p-11)
				continue
			}
			rows, cols := p.Dims()
			got, step := make([]float32, cols), max(slices.Max(want), -slices.Min(want))/127
			for row := range rows {
				dtype.Matrix{Type: dtype.Int8, Data: p.Data, Rows: rows, Cols: cols}.Row(got, row)
				for col, v := range got {
					at := row*cols + col
					if wide[i].Transposed {
						at = col*rows + row
					}
					if !(math.Abs(float64(v-want[at])) <= float64(step)) {
						t.Fatalf("%s[%d,%d] is %g, want %g", p.Name, row, col, v, want[at])
					}
				}
			}
		}
	}
}

func TestInt8IsRefusedWhereItCannotWork(t *testing.T) {
	m := open(t, gpt2Fixture, Options{Weights: "int8"})
	wantError(t, m.Save(t.TempDir()), "cannot be saved")
	_, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), engine.BatchShape{Sequences: 1, Length: 4}, engine.TrainOptions{})
	wantError(t, err, "training cannot use int8")
	// The wrapper hides that the backend is a Host or a Tiler.
	_, err = engine.NewDecoder(struct{ backend.Backend }{newBackend(t)}, graph.NetworkOf(m))
	wantError(t, err, "this device cannot use int8")
}
