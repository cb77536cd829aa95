package model

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

// converted pairs the files of scripts/reference/gguf_golden.py with the folders that llama.cpp made them from.
var converted = map[string]string{
	"gpt2": "gguf/gpt2", "llama3": "forms/llama32-bf16", "qwen2": "training/qwen2", "qwen3": "gguf/qwen3",
	"gemma3": "gguf/gemma3", "neox": "gguf/neox",
}

// exact makes a GPU compute in float32, which it does not for a model stored as bf16.
var exact = Options{Weights: "f32"}

func convertedFile(name string) string { return "testdata/gguf/" + name + ".gguf" }

// farLogits are at positions where RoPE's scaling shows, and there are more of them than a window holds.
func farLogits(t *testing.T, m *Model) []float32 {
	var tokens, positions []int32
	for i := range min(m.config.ContextLength, 20) {
		tokens, positions = append(tokens, int32(7*i%m.config.VocabularySize)), append(positions, int32(i*max(m.config.ContextLength/20, 1)))
	}
	return slices.Clone(logitsOf(t, m, tokens, positions))
}

func writeGGUF(t *testing.T, m *Model, weights string) (string, error) {
	var file bytes.Buffer
	err := m.WriteGGUF(t.Context(), &file, weights, nil)
	path := filepath.Join(t.TempDir(), "a.gguf")
	check(t, os.WriteFile(path, file.Bytes(), 0o666))
	return path, err
}

func openFile(t *testing.T, path string) *gguf.File {
	file, err := gguf.Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, file.Close()) })
	return file
}

func TestConvertedFilesGiveTheirFoldersLogits(t *testing.T) {
	for name, folder := range converted {
		want := farLogits(t, open(t, "testdata/"+folder, exact))
		m := open(t, convertedFile(name), Options{})
		wantClose(t, name, farLogits(t, m), want, 1e-3)
		if warnings := m.Warnings(); len(warnings) > 0 {
			t.Errorf("%s: %q", name, warnings)
		}
		dir := t.TempDir()
		check(t, m.Save(dir))
		wantClose(t, name+" as a folder again", farLogits(t, open(t, dir, exact)), want, 1e-3)
	}
}

func TestWeWriteWhatTheConverterDoes(t *testing.T) {
	for name, folder := range converted {
		path, err := writeGGUF(t, open(t, "testdata/"+folder, Options{}), "f32")
		check(t, err)
		ours, theirs := openFile(t, path), openFile(t, convertedFile(name))
		if !slices.Equal(ours.Names(), theirs.Names()) {
			t.Fatalf("%s has %q, want %q", name, ours.Names(), theirs.Names())
		}
		for _, tensor := range theirs.Names() {
			got, err1 := ours.Tensor(tensor)
			want, err2 := theirs.Tensor(tensor)
			check(t, errors.Join(err1, err2))
			wantClose(t, name+" "+tensor, dtype.View[float32](got.Data), dtype.View[float32](want.Data), 1e-6)
		}
		for key, want := range theirs.Metadata {
			if !strings.HasPrefix(key, "general.") && !strings.HasPrefix(key, "tokenizer.") && ours.Metadata[key] != want {
				t.Errorf("%s: %s is %#v, want %#v", name, key, ours.Metadata[key], want)
			}
		}
	}
}

func TestAnExportIsTheSameModelOrIsRefused(t *testing.T) {
	refused := 0
	for _, dir := range transformersFixtures(t) {
		path, err := writeGGUF(t, open(t, dir, Options{}), "auto")
		if err != nil {
			refused++
			wantError(t, err, "has no way to say")
			continue
		}
		wantClose(t, dir, farLogits(t, open(t, path, exact)), farLogits(t, open(t, dir, exact)), 1e-3)
	}
	if total := len(transformersFixtures(t)); refused == 0 || refused > total/2 {
		t.Errorf("%d of %d were refused", refused, total)
	}
}

func TestQuantisedExportsStayQuantised(t *testing.T) {
	for _, architecture := range []Architecture{GPT2, Llama, Gemma3} {
		m := newModel(t, Config{Architecture: architecture, VocabularySize: 50, ContextLength: 40, Width: 64, Layers: 2, Heads: 2, EOS: []int32{3, 4}}, 1)
		for weights, want := range map[string]dtype.Type{"int8": dtype.Q8_0, "int4": dtype.Q4_0} {
			path, err := writeGGUF(t, m, weights)
			check(t, err)
			quantised, widened := open(t, path, Options{}), open(t, path, exact)
			for _, p := range paramsOf(quantised) {
				if p.Role == graph.Hidden && p.Type != want {
					t.Errorf("%s is %v", p.Name, p.Type)
				}
			}
			wantClose(t, weights, farLogits(t, quantised), farLogits(t, widened), max(0.03, roundingOf(t, quantised)))
			wantClose(t, weights+" against the original", farLogits(t, widened), farLogits(t, m), 0.4)
			if got := quantised.Config().EOS; !slices.Equal(got, []int32{3, 4}) {
				t.Errorf("the EOS ids are %v", got)
			}
		}
	}
}

// rewritten is a converted file with other metadata, in so many parts. A nil value removes its key.
func rewritten(t *testing.T, name string, parts int, changes gguf.Metadata) map[string][]byte {
	file, files := openFile(t, convertedFile(name)), map[string][]byte{}
	maps.Copy(file.Metadata, changes)
	maps.DeleteFunc(file.Metadata, func(_ string, value any) bool { return value == nil })
	for part := range parts {
		var tensors []gguf.Source
		for i, name := range file.Names() {
			if tensor, _ := file.Tensor(name); i%parts == part {
				tensors = append(tensors, gguf.Source{Name: name, Shape: tensor.Shape, Data: func() ([]byte, error) { return tensor.Data, nil }})
			}
		}
		var data bytes.Buffer
		file.Metadata["split.no"], file.Metadata["split.count"] = uint16(part), uint16(parts)
		check(t, gguf.Write(&data, file.Metadata, tensors))
		files[fmt.Sprintf("a-Q4_K_M-%05d-of-%05d.gguf", part+1, parts)] = data.Bytes()
	}
	return files
}

func writeAll(t *testing.T, files map[string][]byte) (last string) {
	dir := t.TempDir()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		last = filepath.Join(dir, name)
		check(t, os.WriteFile(last, files[name], 0o666))
	}
	return last
}

func TestASplitSetOpensByAnyPart(t *testing.T) {
	last := writeAll(t, rewritten(t, "qwen3", 3, nil))
	wantClose(t, "logits", farLogits(t, open(t, last, Options{})), farLogits(t, open(t, convertedFile("qwen3"), Options{})), 0)
	check(t, os.Remove(gguf.Parts(last)[1]))
	_, err := Open(last, Options{})
	wantError(t, err, "one of 3 parts", "00002-of-00003")
}

func TestUnsupportedGGUFIsRefusedByName(t *testing.T) {
	for want, changes := range map[string]gguf.Metadata{
		`"mamba" is not supported`: {architectureKey: "mamba"},
		"qwen3.expert_count":       {"qwen3.expert_count": uint32(8)},
		"longrope":                 {"qwen3.rope.scaling.type": "longrope"},
		"partial_rotary_factor":    {"qwen3.rope.dimension_count": uint32(2)},
		"lacks the tensor blk.":    {"qwen3.block_count": uint32(1000)},
		"has the shape":            {"qwen3.feed_forward_length": uint32(1 << 17)},
		"num_attention_heads":      {"qwen3.attention.head_count": []uint32{1, 2}},
		"not a finite number":      {"qwen3.attention.head_count": uint32(0), "qwen3.attention.key_length": "x"},
	} {
		_, err := Open(writeAll(t, rewritten(t, "qwen3", 1, changes)), Options{})
		wantError(t, err, want)
	}
}

func TestFetchingATag(t *testing.T) {
	vocabulary, err := bpe.Train(t.Context(), nil, 257)
	check(t, err)
	metadata, err := vocabulary.GGUF(257)
	check(t, err)
	files := rewritten(t, "qwen3", 2, metadata)
	whole := rewritten(t, "qwen3", 1, metadata)["a-Q4_K_M-00001-of-00001.gguf"]
	files["name-Q8_0.gguf"], files["mmproj-Q8_0.gguf"], files["name-BF16.gguf"] = whole, nil, nil
	metadata["tokenizer.ggml.pre"] = "klingon"
	files["name-Q5_0.gguf"] = rewritten(t, "qwen3", 1, metadata)["a-Q4_K_M-00001-of-00001.gguf"]
	h := hubtest.New(t)
	h.Publish("main", files)
	fetch := func(tag string) (string, error) { return Fetch(t.Context(), hubtest.ID+":"+tag, FetchOptions{}) }

	path, err := fetch("q4_k_m")
	check(t, err)
	open(t, path, Options{})
	_, err = fetch("F16")
	wantError(t, err, "no GGUF file for F16", "name-BF16.gguf")
	_, err = fetch("Q5_0")
	wantError(t, err, "klingon")
	if _, err := os.Stat(filepath.Join(filepath.Dir(path), "name-Q5_0.gguf")); err == nil {
		t.Error("a file that cannot run was downloaded")
	}

	h.SetFault(func(w http.ResponseWriter, r *http.Request) bool { // a mirror that lists nothing
		listing := strings.HasPrefix(r.URL.Path, "/api/")
		if listing {
			w.WriteHeader(http.StatusNotFound)
		}
		return listing
	})
	if other, err := fetch("Q8_0"); filepath.Base(other) != "name-Q8_0.gguf" {
		t.Errorf("got %s, %v", other, err)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	if again, err := fetch("Q4_K_M"); again != path {
		t.Errorf("offline: got %s, %v", again, err)
	}
}

func TestWhatCannotRunIsNotDownloaded(t *testing.T) {
	vocabulary, err := bpe.Train(t.Context(), nil, 257)
	check(t, err)
	const oddType = "of type Q2_K"
	for want, changes := range map[string]gguf.Metadata{
		"expert_count":     {"qwen3.expert_count": uint32(8)},
		"softcapping":      {"qwen3.final_logit_softcapping": float32(30)},
		"for embeddings":   {"qwen3.attention.causal": false},
		"longrope":         {"qwen3.rope.scaling.type": "longrope"},
		"lacks the tensor": {"qwen3.block_count": uint32(50)},
		oddType:            {},
	} {
		metadata, err := vocabulary.GGUF(257)
		check(t, err)
		maps.Copy(metadata, changes)
		files := rewritten(t, "qwen3", 2, metadata)
		if want == oddType {
			name := openFile(t, convertedFile("qwen3")).Names()[1] // the second part's first
			_, entry, _ := bytes.Cut(files["a-Q4_K_M-00002-of-00002.gguf"], []byte(name))
			entry[4+8*entry[0]] = 10 // the type follows the shape
		}
		hubtest.New(t).Publish("main", files)
		_, err = Fetch(t.Context(), hubtest.ID+":Q4_K_M", FetchOptions{Progress: func(file string, _, _ int64) { t.Errorf("%s: %s is downloaded", want, file) }})
		wantError(t, err, want)
	}
}

func TestOllamasGemma3IsRepaired(t *testing.T) {
	const epsilon, base, localBase = "gemma3.attention.layer_norm_rms_epsilon", "gemma3.rope.freq_base", "gemma3.rope.freq_base_swa"
	const scaling, context, softCap = "gemma3.rope.scaling.", "gemma3.context_length", "gemma3.final_logit_softcapping"
	file := openFile(t, convertedFile("gemma3"))
	read := func(changes gguf.Metadata, tensors ...string) (gemma3Variant, error) {
		metadata := maps.Clone(file.Metadata)
		maps.Copy(metadata, gguf.Metadata{scaling + "type": nil, scaling + "factor": nil, context: 131072})
		maps.Copy(metadata, changes)
		object, err := configFromGGUF(metadata, tensors, 37, nil)
		if err != nil {
			return gemma3Variant{}, err
		}
		c, err := decodeConfig(object)
		return variantOf[gemma3Variant](c), err
	}
	plain, scaled := rope{theta: 500}, variantOf[gemma3Variant](open(t, convertedFile("gemma3"), Options{}).config).global
	yarn := gguf.Metadata{epsilon: nil, scaling + "type": "yarn", scaling + "factor": 4, scaling + "original_context_length": 32768, scaling + "beta_fast": 64}
	for _, c := range []struct {
		changes gguf.Metadata
		tensor  string
		want    rope
	}{
		{nil, "", plain}, // llama.cpp's
		{nil, "v.patch_embedding.weight", scaled},
		{nil, "mm.mm_soft_emb_norm.weight", scaled},
		{gguf.Metadata{epsilon: nil}, "", scaled},
		{gguf.Metadata{"gemma3.mm.tokens_per_image": 256}, "", scaled},
		{gguf.Metadata{"tokenizer.ggml.add_padding_token": false}, "", scaled},
		{gguf.Metadata{epsilon: nil, context: 8192, "gemma3.block_count": 34, "gemma3.attention.sliding_window_pattern": nil}, "", scaled},
		{gguf.Metadata{epsilon: nil, scaling + "type": "none"}, "", plain},
		{gguf.Metadata{context: 32768, softCap: 30, base: nil, localBase: nil, "gemma3.rope.global.freq_base": 500, "gemma3.rope.local.freq_base": 20}, "", plain},
	} {
		if got, err := read(c.changes, c.tensor); err != nil || got.global != c.want || got.local != (rope{theta: 20}) {
			t.Errorf("%v %s: got %+v, %v", c.changes, c.tensor, got, err)
		}
	}
	if got, err := read(yarn); err != nil || got.global.factor != 4 || got.global.highTurns != 64 {
		t.Errorf("YaRN: got %+v, %v", got, err)
	}
	yarn[scaling+"extrapolation_factor"] = 0.5
	_, err := read(yarn)
	wantError(t, err, "RoPE scaling is not supported")
	for _, meant := range []gguf.Metadata{{softCap: 30, base: nil}, {softCap: 30, epsilon: nil}, {softCap: 20, base: nil, epsilon: nil}} {
		_, err := read(meant)
		wantError(t, err, softCap)
	}
}

func TestAnEOSIDIsSavedOnce(t *testing.T) {
	for _, changes := range []gguf.Metadata{
		{"tokenizer.ggml.eos_token_id": uint32(2), "tokenizer.ggml.tokens": []string{"<|endoftext|>", "a", "<|im_end|>"}},
		{"tokenizer.ggml.eos_token_id": uint32(2), eosListKey: []int32{2, 0}},
	} {
		dir := t.TempDir()
		check(t, open(t, writeAll(t, rewritten(t, "qwen3", 1, changes)), Options{}).Save(dir))
		for _, name := range []string{configFile, generationFile} {
			saved, err := readKeys(filepath.Join(dir, name))
			if got := fmt.Sprint(saved["eos_token_id"]); err != nil || got != "[2 0]" {
				t.Errorf("%s has %s, %v", name, got, err)
			}
		}
	}
}

func TestLlama3ScalingIsRecoveredFromItsTensor(t *testing.T) {
	for _, headDim := range []int{8, 64, 128} {
		for _, context := range []int{64, 8192} {
			want := rope{theta: 5e5, scaling: ropeLlama3, factor: 32, lowTurns: 2, highTurns: 5, originalContext: context}.factors(headDim)
			fitted, ok := fitLlama3(5e5, want)
			if wantClose(t, "factors", fitted.factors(headDim), want, 1e-5); !ok {
				t.Errorf("heads of %d in a context of %d do not fit", headDim, context)
			}
		}
	}
	if _, ok := fitLlama3(1e4, []float32{2, 1, 3, 1}); ok {
		t.Error("factors of another kind fit")
	}
}

func FuzzOpenGGUF(f *testing.F) {
	for name := range converted {
		data, err := os.ReadFile(convertedFile(name))
		check(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := Open(writeAll(t, map[string][]byte{"a.gguf": data}), Options{}); err == nil {
			check(t, m.Close())
		}
	})
}
