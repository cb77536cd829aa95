package model

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/kernels"
)

// scripts/reference/model_golden.py writes these fixtures.
const (
	gpt2Fixture   = "testdata/training/gpt2"
	llamaFixture  = "testdata/training/llama-untied"
	qwen2Fixture  = "testdata/training/qwen2"
	gemma3Fixture = "testdata/training/gemma3"
	neoXFixture   = "testdata/training/neox"
	visionFixture = "testdata/forms/gemma3-vision-transformers4"
	shardsFixture = "testdata/forms/llama-shards"
)

var (
	tinyGPT2  = Config{Architecture: GPT2, VocabularySize: 37, ContextLength: 16, Width: 12, Layers: 2, Heads: 3}
	tinyLlama = Config{Architecture: Llama, VocabularySize: 37, ContextLength: 16, Width: 16, Layers: 2, Heads: 4, KVHeads: 2}

	someTokens = []int32{3, 1, 4, 1, 5, 9, 2, 6, 35}
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func fixtures(t *testing.T, pattern string) []string {
	t.Helper()
	dirs, err := filepath.Glob(filepath.Join("testdata", pattern))
	if err != nil || len(dirs) == 0 {
		t.Fatalf("no fixtures match %s: %v", pattern, err)
	}
	return dirs
}

func transformersFixtures(t *testing.T) []string {
	t.Helper()
	return append(fixtures(t, "training/*"), fixtures(t, "forms/*")...)
}

func copyOf(t *testing.T, fixture string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(fixture)))
	return dir
}

func open(t *testing.T, dir string, options Options) *Model {
	t.Helper()
	m, err := Open(dir, options)
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

func newModel(t *testing.T, c Config, seed uint64) *Model {
	t.Helper()
	m, err := New(c, seed)
	check(t, err)
	return m
}

func paramsOf(m *Model) []*graph.Param { return graph.NetworkOf(m).Params }

func valuesOf(p *graph.Param) []float32 {
	values := make([]float32, p.Len())
	p.Type.Decode(values, p.Data)
	return values
}

// editKeys merges a JSON object into a JSON file.
func editKeys(t *testing.T, path, changes string) {
	t.Helper()
	object, err := readKeys(path)
	check(t, err)
	changed, err := parseKeys([]byte(changes))
	check(t, err)
	for key, value := range changed {
		object[key] = value
	}
	check(t, object.write(path))
}

func editTensors(t *testing.T, dir string, edit func([]safetensors.Tensor) []safetensors.Tensor) {
	t.Helper()
	path := filepath.Join(dir, weightsFile)
	var edited strings.Builder
	check(t, safetensors.Write(&edited, edit(readTensors(t, path)), nil))
	check(t, os.WriteFile(path, []byte(edited.String()), 0o666))
}

func readTensors(t *testing.T, path string) []safetensors.Tensor {
	t.Helper()
	file, err := safetensors.Open(path)
	check(t, err)
	defer file.Close()
	var tensors []safetensors.Tensor
	for _, name := range file.Names() {
		tensor, err := file.Tensor(name)
		check(t, err)
		tensor.Data = slices.Clone(tensor.Data)
		tensors = append(tensors, tensor)
	}
	return tensors
}

func readFloats(t *testing.T, path string) map[string][]float32 {
	t.Helper()
	floats := map[string][]float32{}
	for _, tensor := range readTensors(t, path) {
		floats[tensor.Name] = make([]float32, len(tensor.Data)/tensor.Type.Size())
		tensor.Type.Decode(floats[tensor.Name], tensor.Data)
	}
	return floats
}

func asIDs(values []float32) []int32 {
	ids := make([]int32, len(values))
	for i, value := range values {
		ids[i] = int32(value)
	}
	return ids
}

// newBackend is the CPU, or the GPU in the GPU build.
func newBackend(t *testing.T) backend.Backend {
	t.Helper()
	device, err := kernels.Open(kernels.Options{Threads: 1})
	check(t, err)
	t.Cleanup(func() { check(t, device.Close()) })
	return backend.Of(device)
}

// logitsOf runs at most a page of tokens. Nil positions count from 0.
func logitsOf(t *testing.T, m *Model, tokens, positions []int32) []float32 {
	t.Helper()
	decoder, err := engine.NewDecoder(newBackend(t), graph.NetworkOf(m))
	check(t, err)
	defer decoder.Close()
	firstPage := func(store backend.PageStore) []int32 {
		if store == nil {
			return nil
		}
		check(t, store.Reserve(1))
		return []int32{0}
	}
	rows := make([]int32, len(tokens))
	for i := range rows {
		rows[i] = int32(i)
	}
	if positions == nil {
		positions = rows
	}
	segments := []backend.Segment{{Rows: len(tokens), Pages: firstPage(decoder.Pages()), WindowPages: firstPage(decoder.WindowPages())}}
	check(t, decoder.Run(&backend.Call{Tokens: tokens, Positions: positions, Segments: segments, LogitRows: rows}))
	logits, err := decoder.Logits(len(rows))
	check(t, err)
	return slices.Clone(logits)
}

// wantClose allows an error of this share of the largest wanted value.
func wantClose(t *testing.T, what string, got, want []float32, share float64) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	var largest, worst float64
	for i := range want {
		largest = max(largest, math.Abs(float64(want[i])))
		worst = max(worst, math.Abs(float64(got[i]-want[i])))
	}
	if !(worst <= share*largest) {
		t.Errorf("%s: off by %.3g among values up to %.3g", what, worst, largest)
	}
}

// roundingOf is the share by which the device's precision may move m's logits.
func roundingOf(t *testing.T, m *Model) float64 {
	if engine.StoredPrecision(newBackend(t), graph.NetworkOf(m)) == dtype.BF16 {
		return 0.05 // a GPU rounds the activations too
	}
	return 1e-5
}

// wantRecordedLogits compares m with what transformers computed from a fixture.
func wantRecordedLogits(t *testing.T, m *Model, fixture string) {
	t.Helper()
	want := readFloats(t, filepath.Join(fixture, "logits.safetensors"))
	wantClose(t, "logits", logitsOf(t, m, asIDs(want["tokens"]), asIDs(want["positions"])), want["logits"], roundingOf(t, m))
}
