package model

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

func adapterFixtures(t *testing.T) []string { return fixtures(t, "lora/*/*") }

func baseOf(t *testing.T, adapter string) string {
	t.Helper()
	base, err := peft.BasePath(adapter)
	check(t, err)
	base, err = filepath.Abs(base)
	check(t, err)
	return base
}

// adapterOn copies an adapter and gives it another base.
func adapterOn(t *testing.T, fixture, base string) string {
	t.Helper()
	dir := copyOf(t, fixture)
	editKeys(t, filepath.Join(dir, peft.ConfigFile), fmt.Sprintf(`{%q: %q}`, peft.BaseKey, base))
	return dir
}

func asGGUF(t *testing.T, m *Model, weights string) string {
	t.Helper()
	var file bytes.Buffer
	check(t, m.WriteGGUF(t.Context(), &file, weights, nil))
	path := filepath.Join(t.TempDir(), "model.gguf")
	check(t, os.WriteFile(path, file.Bytes(), 0o666))
	return path
}

func TestAdaptersOfPEFTGiveItsLogitsAppliedAndMerged(t *testing.T) {
	for _, dir := range adapterFixtures(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			wantRecordedLogits(t, open(t, dir, Options{}), dir)

			m, again, whole := open(t, dir, Options{Weights: "f32"}), t.TempDir(), t.TempDir()
			check(t, errors.Join(m.SaveAdapter(again), m.Save(whole)))
			wantRecordedLogits(t, open(t, again, Options{}), dir)
			wantRecordedLogits(t, open(t, whole, Options{}), dir)
			check(t, m.Merge())
			if _, adapted := m.Adapter(); adapted || slices.ContainsFunc(paramsOf(m), func(p *graph.Param) bool { return p.Frozen }) {
				t.Error("merging left an adapter or a frozen parameter")
			}
			wantRecordedLogits(t, m, dir)
		})
	}
}

// GGUF has Llama's q and k rows permuted, GPT-2's matrices transposed, and GPT-NeoX's qkv regrouped.
func TestAdaptersFitGGUFBasesAndMergeIntoGGUF(t *testing.T) {
	for _, name := range []string{"training/llama-tied", "training/gpt2", "training/neox", "training/qwen2", "forms/q-v-rslora", "forms/tokens-untied"} {
		dir := filepath.Join("testdata/lora", name)
		t.Run(name, func(t *testing.T) {
			base := asGGUF(t, open(t, baseOf(t, dir), Options{}), "f32")
			m, folder := open(t, adapterOn(t, dir, base), Options{}), t.TempDir()
			wantRecordedLogits(t, m, dir)
			check(t, m.Save(folder))
			wantRecordedLogits(t, open(t, folder, Options{}), dir)
			wantRecordedLogits(t, open(t, asGGUF(t, open(t, dir, Options{}), "auto"), Options{}), dir)
		})
	}
}

func TestTenLoRAStepsMatchPEFT(t *testing.T) {
	const steps, sequences, length = 10, 3, 11
	for _, dir := range fixtures(t, "lora/training/*") {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			m, want := open(t, dir, Options{}), readFloats(t, filepath.Join(dir, "training.safetensors"))
			trainer, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), engine.BatchShape{Sequences: sequences, Length: length}, engine.TrainOptions{})
			check(t, err)
			defer trainer.Close()
			var losses, norms []float32
			for text := range slices.Chunk(asIDs(want["batches"]), sequences*(length+1)) {
				batch := engine.Batch{LossScale: 1.0 / (sequences * length)}
				for row := range slices.Chunk(text, length+1) {
					batch.Tokens, batch.Targets = append(batch.Tokens, row[:length]...), append(batch.Targets, row[1:]...)
				}
				check(t, trainer.Accumulate(batch))
				check(t, trainer.Update(backend.Update{
					Step: len(losses) + 1, LearningRate: 1e-2, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-5, WeightDecay: 0.1, ClipNorm: 1,
				}))
				loss, norm, err := trainer.Result()
				check(t, err)
				losses, norms = append(losses, float32(loss)), append(norms, float32(norm))
			}
			wantClose(t, "losses", losses, want["losses"][:steps], 1e-5)
			wantClose(t, "gradient norms", norms, want["norms"], 1e-4)

			saved := t.TempDir()
			check(t, errors.Join(trainer.SyncWeights(), m.SaveAdapter(saved)))
			got := readFloats(t, filepath.Join(saved, peft.WeightsFile))
			if len(got) != len(want)-3 {
				t.Errorf("%d tensors are saved, and PEFT saves %d", len(got), len(want)-3)
			}
			for name, values := range got {
				wantClose(t, name, values, want[name], 2e-4)
			}
		})
	}
}

func TestANewAdapterChangesNothing(t *testing.T) {
	for _, dir := range fixtures(t, "training/*") {
		m := open(t, dir, Options{})
		check(t, m.Adapt(Adapter{Rank: 4, Alpha: 8}, 1))
		wantRecordedLogits(t, m, dir)
		for _, p := range paramsOf(m) {
			if p.Frozen == (p.Role == graph.LowRank) || (p.Adapter != nil) != (p.Role == graph.Hidden) {
				t.Errorf("%s: frozen is %t, and its adapter %v", p.Name, p.Frozen, p.Adapter)
			}
		}
		wantError(t, m.Adapt(Adapter{Rank: 5, Alpha: 8}, 1), "rank 4")
	}
	wantError(t, newModel(t, tinyLlama, 1).Adapt(Adapter{Rank: 4, Alpha: 8}, 1), "model.Open")
	wantError(t, open(t, gpt2Fixture, Options{}).Adapt(Adapter{Alpha: 8}, 1), "rank from 1")
}

// disturb stands in for training.
func disturb(m *Model, deviation float64) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, p := range paramsOf(m) {
		for i, values := 0, dtype.View[float32](p.Data); p.Role == graph.LowRank && i < len(values); i++ {
			values[i] = float32(deviation * random.NormFloat64())
		}
	}
}

func TestSavedAdaptersOpenInPEFT(t *testing.T) {
	python, saved := testenv.Python(t), map[string]*Model{}
	save := func(m *Model) {
		dir := t.TempDir()
		check(t, m.SaveAdapter(dir))
		saved[dir] = m
	}
	for _, base := range append(fixtures(t, "training/*"), visionFixture) {
		m := open(t, base, Options{Weights: "f32"})
		check(t, m.Adapt(Adapter{Rank: 2, Alpha: 3.5, Tokens: []int32{4}}, 1))
		for _, p := range m.tokenTables() {
			p.Data = slices.Clone(p.Data)
			p.Matrix().SetRows(4, valuesOf(p)[:p.Shape[1]])
		}
		disturb(m, 0.2)
		save(m)
	}
	for _, dir := range fixtures(t, "lora/forms/*") {
		save(open(t, dir, Options{Weights: "f32"}))
	}
	want := transformersLogits(t, python, someTokens, slices.Collect(maps.Keys(saved)))
	for dir, m := range saved {
		wantClose(t, m.source, logitsOf(t, m, someTokens, nil), want[dir], 2e-5)
	}
}

// The reference is the same weights widened to float32, which the ten steps hold to PEFT.
func TestGradientsPassThroughNarrowFrozenWeights(t *testing.T) {
	config := Config{Architecture: Llama, VocabularySize: 9001, ContextLength: 40, Width: 64, MLPWidth: 96, Layers: 2, Heads: 2, KVHeads: 1, TiedEmbeddings: true}
	batch := engine.Batch{LossScale: 1}
	for i := range int32(80) {
		batch.Tokens, batch.Targets = append(batch.Tokens, i*i), append(batch.Targets, 9000-100*i)
	}
	gradients := func(m *Model, precision dtype.Type) (all []float32) {
		check(t, m.Adapt(Adapter{Rank: 8, Alpha: 16}, 1))
		disturb(m, 0.02)
		stored := m.hidden()[0].Type
		trainer, err := engine.NewTrainer(newBackend(t), graph.NetworkOf(m), engine.BatchShape{Sequences: 2, Length: 40}, engine.TrainOptions{Precision: precision})
		check(t, err)
		defer trainer.Close()
		check(t, trainer.Accumulate(batch))
		for _, p := range paramsOf(m)[len(m.baseParams()):] {
			gradient, err := trainer.Read(engine.Gradients, p)
			check(t, err)
			all = append(all, gradient...)
		}
		if m.hidden()[0].Type != stored {
			t.Errorf("%v weights became %v", stored, m.hidden()[0].Type)
		}
		return all
	}
	for _, weights := range []string{"bf16", "int8", "int4"} {
		path := asGGUF(t, newModel(t, config, 1), weights)
		want := gradients(open(t, path, Options{Weights: "f32"}), dtype.F32)
		for _, precision := range []dtype.Type{dtype.F32, dtype.BF16} {
			wantClose(t, fmt.Sprint(weights, " in ", precision), gradients(open(t, path, Options{}), precision), want, 0.03)
		}
	}
}

func TestAnAdapterKeepsNewTokensAndEOSIDs(t *testing.T) {
	config := Config{Architecture: Llama, VocabularySize: 37, ContextLength: 16, Width: 32, Layers: 1, Heads: 2, EOS: []int32{2}}
	for _, weights := range []string{"f32", "int4"} {
		m, dir := open(t, asGGUF(t, newModel(t, config, 1), weights), Options{}), t.TempDir()
		check(t, errors.Join(m.Adapt(Adapter{Rank: 2, Alpha: 2}, 1), m.Extend(39, 38), m.SaveAdapter(dir)))
		again := open(t, dir, Options{})
		if a, _ := again.Adapter(); !slices.Equal(a.Tokens, []int32{37, 38}) || !slices.Contains(again.Config().EOS, 38) {
			t.Errorf("%s: the adapter is %v, with the EOS ids %v", weights, a, again.Config().EOS)
		}
		tokens := []int32{37, 1, 38}
		wantClose(t, weights, logitsOf(t, again, tokens, nil), logitsOf(t, m, tokens, nil), 0)
	}
}

func TestAdaptersThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	const fixture = "testdata/lora/training/llama-tied"
	for change, want := range map[string]string{
		`{"use_dora": true}`:                                         "use_dora",
		`{"modules_to_save": ["lm_head"]}`:                           "modules_to_save",
		`{"bias": "all"}`:                                            "bias",
		`{"lora_bias": true}`:                                        "lora_bias",
		`{"rank_pattern": {"q_proj": 2}}`:                            "rank_pattern",
		`{"alpha_pattern": {"q_proj": 2}}`:                           "alpha_pattern",
		`{"init_lora_weights": "pissa"}`:                             "pissa",
		`{"peft_type": "IA3"}`:                                       "IA3",
		`{"task_type": "SEQ_CLS"}`:                                   "SEQ_CLS",
		`{"next_years_variant": 1}`:                                  "next_years_variant",
		`{"r": 0}`:                                                   "r must be",
		`{"r": 4}`:                                                   "has the shape [3 16], not [4 16]",
		`{"trainable_token_indices": [1]}`:                           "lacks the tensor embed_tokens.token_adapter",
		`{"base_model_name_or_path": null}`:                          "names no base",
		`{"base_model_name_or_path": "/no/such/base"}`:               "/no/such/base",
		`{"base_model_name_or_path": "testdata"}`:                    "needs its base model",
		`{"base_model_name_or_path": "` + fixture + `"}`:             "is itself an adapter",
		`{"base_model_name_or_path": "` + gpt2Fixture + `"}`:         "does not fit",
		`{"base_model_name_or_path": "` + llamaFixture + `"}`:        "q_proj.lora_B.weight has the shape",
		`{"base_model_name_or_path": "testdata/forms/llama32-bf16"}`: "does not fit",
	} {
		dir := adapterOn(t, fixture, baseOf(t, fixture))
		editKeys(t, filepath.Join(dir, peft.ConfigFile), change)
		_, err := Open(dir, Options{})
		wantError(t, err, want)
	}

	for layers, want := range map[int]string{1: "no place for", 3: "lacks the tensor model.layers.2."} {
		config, base := open(t, baseOf(t, fixture), Options{}).Config(), t.TempDir()
		config.Layers = layers
		check(t, newModel(t, config, 1).Save(base))
		dir := adapterOn(t, fixture, base)
		editKeys(t, filepath.Join(dir, peft.ConfigFile), `{"target_modules": ["q_proj"]}`)
		_, err := Open(dir, Options{})
		wantError(t, err, "does not fit", want)
	}

	dir := adapterOn(t, fixture, baseOf(t, fixture))
	path, edited := filepath.Join(dir, peft.WeightsFile), new(bytes.Buffer)
	head := safetensors.Tensor{Name: "base_model.model.lm_head.lora_A.weight", Shape: []int{1, 1}, Data: make([]byte, 4)}
	check(t, safetensors.Write(edited, append(readTensors(t, path), head), nil))
	check(t, os.WriteFile(path, edited.Bytes(), 0o666))
	_, err := Open(dir, Options{})
	wantError(t, err, head.Name, "merge_and_unload")
}

func TestAdaptersAndTheirBasesComeFromTheHub(t *testing.T) {
	const fixture = "testdata/lora/forms/bf16"
	server := publishForm(t, "llama32-bf16", "", nil)
	local := adapterOn(t, fixture, hubtest.ID)
	if _, err := Open(local, Options{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before its base is downloaded: %v", err)
	}
	server.Publish("lora", hubtest.ReadFolder(t, local))
	fetched, err := Fetch(t.Context(), hubtest.ID+"@lora", FetchOptions{})
	check(t, err)
	wantRecordedLogits(t, open(t, fetched, Options{}), fixture)
	wantRecordedLogits(t, open(t, local, Options{}), fixture)

	// A new adapter names a downloaded base by its id and commit, which hold on any machine.
	m, saved := open(t, baseOf(t, local), Options{}), t.TempDir()
	check(t, errors.Join(m.Adapt(Adapter{Rank: 1, Alpha: 1}, 1), m.SaveAdapter(saved)))
	if base, _ := peft.BaseOf(saved); base.Name != hubtest.ID || base.Revision != filepath.Base(m.source) {
		t.Errorf("the base is saved as %+v", base)
	}
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	check(t, FetchBase(t.Context(), saved, FetchOptions{}))
	open(t, saved, Options{})

	editKeys(t, filepath.Join(local, peft.ConfigFile), `{"revision": "gone"}`)
	wantError(t, FetchBase(t.Context(), local, FetchOptions{}), "needs its base model", "gone")
}
