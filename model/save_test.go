package model

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

// newVariants makes untrained models of every kind, with weights large enough
// that a wrong setting would show.
func newVariants(t *testing.T) []*Model {
	t.Helper()
	var configs []Config
	for _, architecture := range []Architecture{GPT2, Llama, Qwen3, Mistral, Gemma3, GPTNeoX} {
		c := tinyLlama
		switch c.Architecture = architecture; architecture {
		case GPT2:
			c = tinyGPT2
		case GPTNeoX:
			c.Heads = 2
		}
		configs = append(configs, c)
		c.TiedEmbeddings, c.Dropout, c.BOS, c.EOS = true, 0.25, []int32{1}, []int32{2, 3}
		configs = append(configs, c)
		c.Bias = architecture != Mistral
		configs = append(configs, c)
	}
	for _, dir := range transformersFixtures(t) {
		configs = append(configs, open(t, dir, Options{}).Config())
	}
	var models []*Model
	for i, c := range configs {
		m := newModel(t, c, uint64(i))
		for _, p := range paramsOf(m) {
			values := dtype.View[float32](p.Data)
			for j := range values {
				values[j] += float32((j*j+len(p.Name))%11-5) / 20
			}
		}
		models = append(models, m)
	}
	return models
}

func savedModels(t *testing.T) map[string]*Model {
	t.Helper()
	models := newVariants(t)
	for _, dir := range transformersFixtures(t) {
		models = append(models, open(t, dir, Options{}))
	}
	models = append(models, open(t, "testdata/training/gpt2-bias-free", Options{Weights: "bf16"}))
	saved, root := map[string]*Model{}, t.TempDir()
	for i, m := range models {
		dir := filepath.Join(root, fmt.Sprint(i))
		check(t, m.Save(dir))
		saved[dir] = m
	}
	return saved
}

func TestSavedModelsReopenUnchanged(t *testing.T) {
	for dir, m := range savedModels(t) {
		again := open(t, dir, Options{})
		if !reflect.DeepEqual(again.Config(), m.Config()) || !reflect.DeepEqual(again.Sampling(), m.Sampling()) {
			t.Errorf("%+v came back as %+v", m.Config(), again.Config())
		}
		if !reflect.DeepEqual(paramsOf(again), paramsOf(m)) {
			t.Errorf("the weights of %+v changed", m.Config())
		}
	}
}

// transformersLogits fails unless each folder opens with no missing, unexpected
// or misshapen tensor.
func transformersLogits(t *testing.T, python string, tokens []int32, dirs []string) map[string][]float32 {
	t.Helper()
	path := filepath.Join(t.TempDir(), "logits.safetensors")
	arguments := append([]string{"../scripts/reference/model_logits.py", path, strings.Trim(fmt.Sprint(tokens), "[]")}, dirs...)
	if output, err := exec.CommandContext(t.Context(), python, arguments...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return readFloats(t, path)
}

func TestSavedModelsOpenInTransformers(t *testing.T) {
	python := testenv.Python(t)
	saved := savedModels(t)
	want := transformersLogits(t, python, someTokens, slices.Collect(maps.Keys(saved)))
	for dir, m := range saved {
		wantClose(t, fmt.Sprintf("%+v", m.Config()), logitsOf(t, m, someTokens, nil), want[dir], 2e-5)
	}
}

// The folders in testdata/saved are what Save wrote in the first release, with
// the logits of scripts/reference/model_logits.py. They are never regenerated.
func TestFoldersOfTheFirstReleaseStillOpen(t *testing.T) {
	for dir, want := range readFloats(t, "testdata/saved/logits.safetensors") {
		m := open(t, filepath.Join("testdata/saved", dir), Options{})
		wantClose(t, dir, logitsOf(t, m, someTokens, nil), want, 1e-5)
		if c := m.Config(); c.Bias || !c.TiedEmbeddings || c.Dropout != 0.25 || !slices.Equal(c.EOS, []int32{2, 3}) {
			t.Errorf("%s opened as %+v", dir, c)
		}
	}
}

func TestSaveKeepsTheOpenedKeys(t *testing.T) {
	dir := copyOf(t, "testdata/forms/qwen2-transformers4")
	editKeys(t, filepath.Join(dir, configFile), `{"own": {"large": 12345678901234567890, "float": 1.0, "text": "<é>"}}`)
	editKeys(t, filepath.Join(dir, generationFile), `{"do_sample": true, "top_k": 20, "pad_token_id": 3}`)
	saved := t.TempDir()
	check(t, open(t, dir, Options{Weights: "f32"}).Save(saved))

	for _, file := range []string{configFile, generationFile} {
		want, err := readKeys(filepath.Join(dir, file))
		check(t, err)
		got, err := readKeys(filepath.Join(saved, file))
		check(t, err)
		if file == configFile {
			want["torch_dtype"], want["dtype"] = "float32", "float32"
		}
		for key := range want {
			if !reflect.DeepEqual(got[key], want[key]) {
				t.Errorf("%s of %s is %v, want %v", key, file, got[key], want[key])
			}
		}
	}
}

func TestSaveOverTheOpenedFolder(t *testing.T) {
	for _, fixture := range []string{gpt2Fixture, shardsFixture} {
		dir := copyOf(t, fixture)
		m := open(t, dir, Options{})
		check(t, m.Save(dir))
		check(t, m.Save(dir))
		wantRecordedLogits(t, m, fixture)
		check(t, m.Close())
		wantRecordedLogits(t, open(t, dir, Options{}), fixture)

		want := []string{configFile, generationFile, "logits.safetensors", weightsFile}
		entries, err := os.ReadDir(dir)
		check(t, err)
		for _, entry := range entries {
			if !slices.Contains(want, entry.Name()) && entry.Name() != "training.safetensors" {
				t.Errorf("%s is left over from %s", entry.Name(), fixture)
			}
		}
	}
}

func TestSaveDeletesOnlyShards(t *testing.T) {
	dir := copyOf(t, shardsFixture)
	editKeys(t, filepath.Join(dir, indexFile), `{"weight_map": {"a": "model.safetensors", "b": "logits.safetensors"}}`)
	check(t, open(t, shardsFixture, Options{}).Save(dir))
	wantRecordedLogits(t, open(t, dir, Options{}), dir)
}

func TestZeroBiasesThatCanBeTrainedAreKept(t *testing.T) {
	c, dir := tinyGPT2, t.TempDir()
	c.Bias = true
	check(t, newModel(t, c, 1).Save(dir))
	if !open(t, dir, Options{}).Config().Bias {
		t.Error("an untrained model lost its biases")
	}
}

func TestSaveAfterCloseIsAnError(t *testing.T) {
	m := open(t, gpt2Fixture, Options{})
	check(t, m.Close())
	wantError(t, m.Save(t.TempDir()), "closed")
}

func TestAnExtendedVisionCheckpointIsSavedAsItsTextModel(t *testing.T) {
	m, dir := open(t, visionFixture, Options{}), t.TempDir()
	check(t, m.Extend(40))
	check(t, m.Save(dir))
	again := open(t, dir, Options{})
	if c := again.Config(); again.configKeys["model_type"] != "gemma3_text" || !reflect.DeepEqual(c, m.Config()) || c.VocabularySize != 40 {
		t.Errorf("%+v came back as %+v", m.Config(), c)
	}
}
