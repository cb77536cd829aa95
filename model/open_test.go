package model

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

func TestLogitsMatchTransformers(t *testing.T) {
	for _, dir := range transformersFixtures(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			wantRecordedLogits(t, open(t, dir, Options{}), dir)
			wantRecordedLogits(t, open(t, dir, Options{Weights: "f32"}), dir)
		})
	}
}

func TestAKeyBiasThatCancelsCostsNoPrecisionAndIsKept(t *testing.T) {
	const fixture, headDim, turned = "testdata/training/neox", 9, 4
	m, huge := open(t, fixture, Options{}), map[*graph.Param][]float32{}
	for _, p := range paramsOf(m) {
		if strings.HasSuffix(p.Name, "query_key_value.bias") {
			values := valuesOf(p)
			for head := range slices.Chunk(values[len(values)/3:2*len(values)/3], headDim) {
				for i := turned; i < headDim; i++ {
					head[i] = 1e6
				}
			}
			p.Data, huge[p] = dtype.Bytes(slices.Clone(values)), values
		}
	}
	if len(huge) == 0 {
		t.Fatal("the fixture has no such bias")
	}
	wantRecordedLogits(t, m, fixture)
	for p, values := range huge {
		if !slices.Equal(valuesOf(p), values) {
			t.Errorf("running the model changed %s", p.Name)
		}
	}
}

func TestWeightsDecideBiasesAndTying(t *testing.T) {
	for dir, want := range map[string]struct{ bias, tied bool }{
		"training/gpt2":                     {true, true},
		"training/gpt2-bias-free":           {false, true},
		"forms/gpt2-biases-trained-later":   {true, true},
		"forms/gpt2-compiled-stored-head":   {true, true},
		"forms/llama-tied-head-only":        {false, true},
		"forms/llama-tied-but-head-differs": {false, false},
	} {
		if c := open(t, filepath.Join("testdata", dir), Options{}).Config(); c.Bias != want.bias || c.TiedEmbeddings != want.tied {
			t.Errorf("%s: got %+v, want %+v", dir, c, want)
		}
	}
}

func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// misalign moves a file's data by a byte, as in GPT-2's published file.
func misalign(t *testing.T, dir string) {
	t.Helper()
	path := filepath.Join(dir, weightsFile)
	data, err := os.ReadFile(path)
	check(t, err)
	length := binary.LittleEndian.Uint64(data)
	binary.LittleEndian.PutUint64(data, length+1)
	check(t, os.WriteFile(path, slices.Insert(data, 8+int(length), ' '), 0o666))
}

func TestWeightsAreCopiedOnlyWhenTheyMustBe(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2)) // each core has scratch memory
	c := tinyLlama
	c.VocabularySize = 100_003 // many chunks, and a ragged last one
	original, aligned := newModel(t, c, 1), t.TempDir()
	check(t, original.Save(aligned))
	misaligned := copyOf(t, aligned)
	misalign(t, misaligned)

	for name, test := range map[string]struct {
		dir, weights      string
		typ               dtype.Type
		bytesPerParameter int
	}{
		"as stored":             {aligned, "auto", dtype.F32, 0},
		"the stored type":       {aligned, "f32", dtype.F32, 0},
		"narrowed":              {aligned, "bf16", dtype.BF16, 2},
		"misaligned":            {misaligned, "", dtype.F32, 4},
		"misaligned and narrow": {misaligned, "bf16", dtype.BF16, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var m *Model
			allocated := allocatedBy(func() { m = open(t, test.dir, Options{Weights: test.weights}) })
			if limit := test.bytesPerParameter*int(c.Parameters()) + 2<<20; allocated > limit {
				t.Errorf("allocated %d bytes, want at most %d", allocated, limit)
			}
			for i, p := range paramsOf(m) {
				want := make([]byte, p.Len()*test.typ.Size())
				test.typ.Encode(want, valuesOf(paramsOf(original)[i]))
				if p.Type != test.typ || string(p.Data) != string(want) || uintptr(unsafe.Pointer(&p.Data[0]))%uintptr(p.Type.Size()) != 0 {
					t.Errorf("%s is not an aligned %s form of the original", p.Name, test.typ)
				}
			}
		})
	}
}

func TestWeightsKeepTheirStoredOrDeclaredType(t *testing.T) {
	for dir, want := range map[string]dtype.Type{
		"llama32-bf16": dtype.BF16, "qwen2-transformers4": dtype.BF16, "llama-f16-attention-bias": dtype.F16, "llama-shards": dtype.F32,
	} {
		for _, random := range []bool{false, true} {
			for _, p := range paramsOf(open(t, filepath.Join("testdata/forms", dir), Options{RandomWeights: random})) {
				if p.Type != want {
					t.Fatalf("%s, random %v: %s is %s, want %s", dir, random, p.Name, p.Type, want)
				}
			}
		}
	}
}

func TestRandomWeightsNeedOnlyAConfigAndNoWideCopy(t *testing.T) {
	dir := copyOf(t, llamaFixture)
	check(t, os.Remove(filepath.Join(dir, weightsFile)))
	editKeys(t, filepath.Join(dir, configFile), `{"vocab_size": 100003}`)
	var m *Model
	allocated := allocatedBy(func() { m = open(t, dir, Options{RandomWeights: true, Weights: "bf16"}) })
	if limit := 3 * int(m.Config().Parameters()); allocated > limit {
		t.Errorf("allocated %d bytes, want at most %d", allocated, limit)
	}
	for i, wide := range paramsOf(newModel(t, m.Config(), 0)) {
		wantClose(t, wide.Name, valuesOf(paramsOf(m)[i]), valuesOf(wide), 1.0/256)
	}
}

// linkedCopyOf lays a fixture out as a hub cache does.
func linkedCopyOf(t *testing.T, fixture string) (snapshot, blobs string) {
	t.Helper()
	snapshot, blobs = t.TempDir(), copyOf(t, fixture)
	entries, err := os.ReadDir(blobs)
	check(t, err)
	for _, entry := range entries {
		if err := os.Symlink(filepath.Join(blobs, entry.Name()), filepath.Join(snapshot, entry.Name())); err != nil {
			t.Skipf("cannot make symbolic links here: %v", err)
		}
	}
	return snapshot, blobs
}

func TestLinksOutOfTheFolderOpenAndSurviveASave(t *testing.T) {
	for _, fixture := range []string{llamaFixture, shardsFixture} {
		snapshot, blobs := linkedCopyOf(t, fixture)
		wantRecordedLogits(t, open(t, snapshot, Options{}), fixture)
		check(t, newModel(t, tinyGPT2, 1).Save(snapshot))
		wantRecordedLogits(t, open(t, blobs, Options{}), fixture)
	}
}

func TestEOSForms(t *testing.T) {
	for _, test := range []struct {
		config, generation string
		want               []int32
	}{
		{"null", "null", nil},
		{"0", "null", []int32{0}},
		{"null", "[7]", []int32{7}},
		{"[5, 6]", "6", []int32{6}},
		{"5", "50256", []int32{5}},
		{"5", "[7, 5, 8]", []int32{7, 5, 8}},
		{"50256", "[-1, 36, 37]", []int32{36}},
		{"[]", "", nil},
		{"4", "", []int32{4}},
	} {
		dir := copyOf(t, llamaFixture)
		editKeys(t, filepath.Join(dir, configFile), `{"eos_token_id": `+test.config+`}`)
		if path := filepath.Join(dir, generationFile); test.generation == "" {
			check(t, os.Remove(path))
		} else {
			editKeys(t, path, `{"eos_token_id": `+test.generation+`}`)
		}
		if got := open(t, dir, Options{}).Config().EOS; !slices.Equal(got, test.want) {
			t.Errorf("%s with %s: got %v, want %v", test.config, test.generation, got, test.want)
		}
	}
}

func TestTheGenerationConfigCorrectsStaleIDsInASavedCopyToo(t *testing.T) {
	dir, saved := copyOf(t, llamaFixture), t.TempDir()
	editKeys(t, filepath.Join(dir, configFile), `{"bos_token_id": 1, "eos_token_id": 2}`)
	editKeys(t, filepath.Join(dir, generationFile), `{"bos_token_id": 3, "eos_token_id": 4}`)
	check(t, open(t, dir, Options{}).Save(saved))
	for _, dir := range []string{dir, saved} {
		if c := open(t, dir, Options{}).Config(); !slices.Equal(slices.Concat(c.BOS, c.EOS), []int32{3, 4}) {
			t.Errorf("BOS is %v and EOS %v", c.BOS, c.EOS)
		}
	}
}

func TestSettingsThatNeverTakeEffectOpen(t *testing.T) {
	for changes, fixture := range map[string]string{
		`{"sliding_window": 16}`:                            llamaFixture,
		`{"sliding_window": 4}`:                             qwen2Fixture,
		`{"use_sliding_window": true, "sliding_window": 4}`: qwen2Fixture,
		`{"use_sliding_window": true, "sliding_window": 4, "layer_types": null, "max_window_layers": 2}`:             qwen2Fixture,
		`{"use_sliding_window": true, "sliding_window": null, "layer_types": null, "max_window_layers": 0}`:          qwen2Fixture,
		`{"use_sliding_window": true, "sliding_window": 16, "layer_types": ["full_attention", "sliding_attention"]}`: qwen2Fixture,
		`{"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1000000.0}}`:                      qwen2Fixture,
	} {
		dir := copyOf(t, fixture)
		editKeys(t, filepath.Join(dir, configFile), changes)
		wantRecordedLogits(t, open(t, dir, Options{}), fixture)
	}
}

func TestWhatIsNotUsedIsNamed(t *testing.T) {
	for _, fixture := range transformersFixtures(t) {
		if warnings := open(t, fixture, Options{}).Warnings(); len(warnings) > 0 {
			t.Errorf("%s: %q", fixture, warnings)
		}
	}
	for _, test := range []struct{ fixture, file, changes, want string }{
		{llamaFixture, configFile, `{"num_hidden_layers": 1}`, `"model.layers.1.input_layernorm.weight"`},
		{shardsFixture, configFile, `{"num_hidden_layers": 1}`, "and 6 more"},
		{gpt2Fixture, configFile, `{"n_layer": 1}`, "h.1.attn.c_attn.bias"},
		{gpt2Fixture, generationFile, `{"suppress_tokens": [1], "bad_words_ids": [[2]], "no_repeat_ngram_size": 3, "forced_eos_token_id": 0}`,
			"sets bad_words_ids, forced_eos_token_id, no_repeat_ngram_size, suppress_tokens,"},
		{gpt2Fixture, generationFile, `{"suppress_tokens": [], "bad_words_ids": null, "min_length": 0, "typical_p": 1.0, "num_beams": 4}`, "sets num_beams, which"},
	} {
		dir := copyOf(t, test.fixture)
		editKeys(t, filepath.Join(dir, test.file), test.changes)
		if warnings := open(t, dir, Options{}).Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], test.want) {
			t.Errorf("%s: got %q, want one with %q", test.changes, warnings, test.want)
		}
	}
}

func TestAZeroModelIsAnError(t *testing.T) {
	var m Model
	wantError(t, m.Save(t.TempDir()), "model.Open")
	wantError(t, m.Close(), "model.Open")
	if m.Config().Parameters() != 0 || m.Sampling() != (SamplingDefaults{}) {
		t.Error("it claims to hold something")
	}
}

func TestSamplingTellsZeroFromUnset(t *testing.T) {
	dir := copyOf(t, llamaFixture)
	if got := open(t, dir, Options{}).Sampling(); got != (SamplingDefaults{}) {
		t.Errorf("got %+v, want nothing set", got)
	}
	editKeys(t, filepath.Join(dir, generationFile),
		`{"do_sample": false, "temperature": 0, "top_k": 20, "top_p": null, "min_p": 0.05, "repetition_penalty": 1.1}`)
	want := SamplingDefaults{Temperature: new(0.0), TopK: new(20), MinP: new(0.05), RepetitionPenalty: new(1.1)}
	if got := open(t, dir, Options{}).Sampling(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestWeightsOfOneProductAreNeighbours(t *testing.T) {
	c := tinyLlama
	c.Layers, c.Bias = 1, true
	var got []string
	for _, p := range paramsOf(newModel(t, c, 1)) {
		parts := strings.Split(p.Name, ".")
		got = append(got, strings.TrimSuffix(strings.Join(parts[len(parts)-2:], "."), ".weight"))
	}
	want := strings.Fields(`embed_tokens input_layernorm q_proj k_proj v_proj q_proj.bias k_proj.bias v_proj.bias o_proj o_proj.bias
		post_attention_layernorm gate_proj up_proj gate_proj.bias up_proj.bias down_proj down_proj.bias norm lm_head`)
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// float32Only is a device with kernels for no other type.
type float32Only struct{ backend.Host }

func (float32Only) Info() backend.Info { return backend.Info{Weights: []dtype.Type{dtype.F32}} }

func (d float32Only) Compile(program *backend.Program) (backend.Executable, error) {
	for _, step := range program.Steps {
		if slices.ContainsFunc(step.Weights, func(w backend.Tensor) bool { return w.Type != dtype.F32 }) {
			return nil, errors.New("a weight was not widened")
		}
	}
	return d.Host.Compile(program)
}

func TestWeightsThatADeviceLacksAreWidened(t *testing.T) {
	host, onHost := newBackend(t).(backend.Host)
	if !onHost {
		t.Skip("the fixtures in f16 cover this on a GPU")
	}
	var losses []float32
	for _, device := range []backend.Backend{host, float32Only{host}} {
		scorer, err := engine.NewScorer(device, graph.NetworkOf(open(t, llamaFixture, Options{Weights: "bf16"})), engine.BatchShape{Sequences: 1, Length: 3})
		check(t, err)
		loss, err := scorer.Loss(engine.Batch{Tokens: []int32{1, 2, 3}, Targets: []int32{2, 3, 4}, LossScale: 1})
		check(t, err)
		scorer.Close()
		losses = append(losses, float32(loss))
	}
	wantClose(t, "the loss", losses[1:], losses[:1], 1e-5)
}

func TestOnlyAnExplicitBF16MayRoundAndNeverInTraining(t *testing.T) {
	for _, weights := range []string{"auto", "f32", "bf16"} {
		network := graph.NetworkOf(open(t, "testdata/forms/llama32-bf16", Options{Weights: weights}))
		for _, purpose := range []graph.Purpose{graph.Train, graph.Score, graph.Generate} {
			plan, err := graph.NewPlan(network, graph.Options{Purpose: purpose, Rows: 2, SequenceLength: 2, LogitRows: 2}, dtype.F32)
			check(t, err)
			program, _ := plan.Bind(graph.Memory{})
			for _, step := range program.Steps {
				isProduct := step.Kind == backend.Linear || step.Kind == backend.CrossEntropy
				if step.MayRound != (isProduct && weights == "bf16" && purpose != graph.Train) {
					t.Fatalf("with %s weights and the purpose %d, %v has MayRound %t", weights, purpose, step.Kind, step.MayRound)
				}
			}
		}
	}
}
