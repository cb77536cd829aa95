package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

// wantRefusal checks that Open fails cheaply, in one printable line.
func wantRefusal(t *testing.T, dir string, options Options, parts ...string) {
	t.Helper()
	var err error
	if allocated := allocatedBy(func() { _, err = Open(dir, options) }); allocated > 16<<20 {
		t.Errorf("allocated %d bytes to refuse the folder", allocated)
	}
	wantError(t, err, parts...)
	if strings.ContainsFunc(err.Error(), unicode.IsControl) {
		t.Errorf("the error %q holds control characters", err)
	}
}

func TestBadConfigsAreNamed(t *testing.T) {
	for _, test := range []struct{ fixture, changes, want string }{
		{llamaFixture, `{"model_type": "mixtral"}`, `model_type = "mixtral"`},
		{llamaFixture, `{"model_type": "\u001b[2J\u009b"}`, "model_type"},
		{llamaFixture, `{"model_type": null}`, "model_type is missing"},
		{llamaFixture, `{"hidden_act": "gelu"}`, "hidden_act"},
		{llamaFixture, `{"quantization_config": {"bits": 4}}`, "quantization_config"},
		{llamaFixture, `{"rope_parameters": {"rope_type": "yarn", "factor": 4, "beta_slow": 33}}`, "beta_fast"},
		{llamaFixture, `{"rope_scaling": {"type": "longrope", "factor": 4}}`, "longrope"},
		{llamaFixture, `{"rope_scaling": {"rope_type": "llama3", "factor": 4}}`, "low_freq_factor is missing"},
		{llamaFixture, `{"rope_scaling": {"rope_type": "llama3", "factor": 4, "low_freq_factor": 1, "high_freq_factor": 1}}`, "high_freq_factor"},
		{llamaFixture, `{"rope_scaling": "llama3"}`, "rope_scaling must be an object"},
		{llamaFixture, `{"rope_parameters": {"rope_theta": 0}}`, "rope_theta"},
		{llamaFixture, `{"rope_parameters": {"full_attention": {"rope_theta": 5}}}`, "full_attention"},
		{llamaFixture, `{"rope_parameters": {"partial_rotary_factor": 0.5}}`, "partial_rotary_factor"},
		{llamaFixture, `{"partial_rotary_factor": 0.5}`, "partial_rotary_factor"},
		{llamaFixture, `{"rope_interleaved": true}`, "rope_interleaved"},
		{llamaFixture, `{"sliding_window": 4}`, "sliding_window"},
		{llamaFixture, `{"is_causal": false}`, "is_causal"},
		{llamaFixture, `{"rms_norm_eps": -1}`, "rms_norm_eps"},
		{qwen2Fixture, `{"use_sliding_window": true, "sliding_window": 0}`, "sliding_window must be"},
		{qwen2Fixture, `{"use_sliding_window": true, "layer_types": ["full_attention", "sliding_attention"]}`, "no sliding_window"},
		{qwen2Fixture, `{"layer_types": ["full_attention"]}`, "a list of 2"},
		{gemma3Fixture, `{"final_logit_softcapping": 30.0}`, "final_logit_softcapping"},
		{gemma3Fixture, `{"attn_logit_softcapping": 50.0}`, "attn_logit_softcapping"},
		{gemma3Fixture, `{"use_bidirectional_attention": true}`, "use_bidirectional_attention"},
		{gemma3Fixture, `{"hidden_activation": "gelu"}`, "hidden_activation"},
		{gemma3Fixture, `{"rope_parameters": {"rope_theta": 5}}`, "only the keys full_attention"},
		{gemma3Fixture, `{"layer_types": ["chunked_attention", "full_attention", "full_attention"]}`, "chunked_attention"},
		{visionFixture, `{"quantization_config": {"bits": 4}}`, "no quantization_config"},
		{visionFixture, `{"text_config": null}`, `model_type = "gemma3"`},
		{neoXFixture, `{"rope_parameters": {"partial_rotary_factor": 1.5}}`, "at most 1"},
		{neoXFixture, `{"rope_parameters": null, "rotary_pct": 0.4}`, "an even number"},
		{neoXFixture, `{"hidden_act": "relu"}`, "gelu or gelu_new"},
		{qwen2Fixture, `{"layer_types": ["full_attention", "sliding_attention"]}`, "layer_types"},
		{qwen2Fixture, `{"layer_types": [{}]}`, "layer_types"},
		{gpt2Fixture, `{"activation_function": "relu"}`, "activation_function"},
		{gpt2Fixture, `{"scale_attn_weights": false}`, "scale_attn_weights"},
		{gpt2Fixture, `{"scale_attn_by_inverse_layer_idx": true}`, "scale_attn_by_inverse_layer_idx"},
		{gpt2Fixture, `{"add_cross_attention": true}`, "add_cross_attention"},
		{gpt2Fixture, `{"pruned_heads": {"0": [1]}}`, "pruned_heads"},

		{gpt2Fixture, `{"n_layer": 1000000000}`, "n_layer must be a whole number from 1 to 1024"},
		{gpt2Fixture, `{"n_head": 0}`, "n_head"},
		{gpt2Fixture, `{"n_embd": -16}`, "n_embd"},
		{gpt2Fixture, `{"n_embd": 16.5}`, "n_embd"},
		{gpt2Fixture, `{"n_embd": "16"}`, "n_embd"},
		{gpt2Fixture, `{"n_embd": null}`, "n_embd is missing"},
		{gpt2Fixture, `{"n_head": 3}`, "multiple of the number of heads"},
		{gpt2Fixture, `{"vocab_size": 18446744073709551653}`, "vocab_size"},
		{gpt2Fixture, `{"n_positions": 1e999}`, "n_positions"},
		{gpt2Fixture, `{"eos_token_id": "</s>"}`, "eos_token_id"},
		{gpt2Fixture, `{"tie_word_embeddings": 1}`, "tie_word_embeddings"},

		{gpt2Fixture, `{"n_layer": 3}`, "lack the tensor transformer.h.2.ln_1.weight"},
		{gpt2Fixture, `{"tie_word_embeddings": false}`, "lack the tensor lm_head.weight"},
		{gpt2Fixture, `{"n_layer": 1024, "n_embd": 65536, "n_head": 512, "vocab_size": 4000000}`, "transformer.wte.weight"},
		{llamaFixture, `{"num_key_value_heads": 4}`, "k_proj.weight in"},
		{qwen2Fixture, `{"model_type": "llama"}`, "q_proj.bias"},
	} {
		t.Run(test.want, func(t *testing.T) {
			dir := copyOf(t, test.fixture)
			editKeys(t, filepath.Join(dir, configFile), test.changes)
			t.Chdir(dir) // the folder's name holds the test's, and must stay out of the error
			wantRefusal(t, ".", Options{}, test.want)
		})
	}
}

func TestModelsBeyondMemoryAreRefused(t *testing.T) {
	dir := copyOf(t, gpt2Fixture)
	editKeys(t, filepath.Join(dir, configFile), `{"n_layer": 1024, "n_embd": 65536, "n_head": 512}`)
	wantRefusal(t, dir, Options{RandomWeights: true}, "TB of memory")
}

func TestDamagedFilesAreNamed(t *testing.T) {
	for _, test := range []struct{ fixture, file, content, want string }{
		{gpt2Fixture, configFile, "", "not a JSON object"},
		{gpt2Fixture, configFile, `{"model_type": "gp`, "not a JSON object"},
		{gpt2Fixture, configFile, `[1]`, "not a JSON object"},
		{gpt2Fixture, configFile, strings.Repeat(" ", maxJSONBytes+1), "at most 16 MiB"},
		{gpt2Fixture, generationFile, `{"temperature": "hot"}`, "temperature must be a number"},
		{gpt2Fixture, generationFile, `{"top_k": 1.5}`, "top_k"},
		{gpt2Fixture, weightsFile, "", "truncated"},
		{gpt2Fixture, weightsFile, "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
		{shardsFixture, indexFile, `{"weight_map": {}}`, "weight_map"},
	} {
		dir := copyOf(t, test.fixture)
		check(t, os.WriteFile(filepath.Join(dir, test.file), []byte(test.content), 0o666))
		wantRefusal(t, dir, Options{}, test.file, test.want)
	}
}

func TestBadTensorsAreNamed(t *testing.T) {
	const name = "transformer.h.1.mlp.c_fc.weight"
	for want, edit := range map[string]func(all []safetensors.Tensor, at int) []safetensors.Tensor{
		"lack the tensor": func(all []safetensors.Tensor, at int) []safetensors.Tensor { return slices.Delete(all, at, at+1) },
		"shape [24 16]": func(all []safetensors.Tensor, at int) []safetensors.Tensor {
			slices.Reverse(all[at].Shape)
			return all
		},
		"as both": func(all []safetensors.Tensor, at int) []safetensors.Tensor {
			twin := all[at]
			twin.Name = "_orig_mod." + name
			return append(all, twin)
		},
	} {
		dir := copyOf(t, gpt2Fixture)
		editTensors(t, dir, func(all []safetensors.Tensor) []safetensors.Tensor {
			return edit(all, slices.IndexFunc(all, func(tensor safetensors.Tensor) bool { return tensor.Name == name }))
		})
		wantRefusal(t, dir, Options{}, name, want)
	}

	dir := copyOf(t, gpt2Fixture)
	info, err := os.Stat(filepath.Join(dir, weightsFile))
	check(t, err)
	check(t, os.Truncate(filepath.Join(dir, weightsFile), info.Size()-1))
	wantRefusal(t, dir, Options{}, "truncated", "transformer.wte.weight")
}

func TestShardsMustBeInTheFolder(t *testing.T) {
	outside := filepath.Join(copyOf(t, llamaFixture), weightsFile)
	dir := copyOf(t, shardsFixture)
	relative, err := filepath.Rel(dir, outside)
	check(t, err)
	for _, shard := range []string{outside, relative, "..", "", `..\x`, "sub/x", "C:x", "a\nb"} {
		check(t, keys{"weight_map": keys{"lm_head.weight": shard}}.write(filepath.Join(dir, indexFile)))
		wantRefusal(t, dir, Options{}, "the model's own folder")
	}
	check(t, keys{"weight_map": keys{"lm_head.weight": "absent.safetensors"}}.write(filepath.Join(dir, indexFile)))
	wantRefusal(t, dir, Options{}, `lacks the shard "absent.safetensors"`)
}

func TestOtherFormatsGetAdvice(t *testing.T) {
	for _, test := range []struct {
		remove    []string
		add, want string
	}{
		{[]string{weightsFile}, "pytorch_model.bin", "save_pretrained"},
		{[]string{weightsFile}, "pytorch_model-00001-of-00002.bin", "save_pretrained"},
		{[]string{weightsFile, configFile}, "tiny-Q8_0.gguf", "name that file itself"},
		{[]string{weightsFile}, "notes.txt", "has no model.safetensors"},
		{[]string{configFile}, "pytorch_model.bin", "has no config.json; "},
	} {
		dir := copyOf(t, gpt2Fixture)
		for _, name := range test.remove {
			check(t, os.Remove(filepath.Join(dir, name)))
		}
		check(t, os.WriteFile(filepath.Join(dir, test.add), nil, 0o666))
		wantRefusal(t, dir, Options{}, test.want)
		if _, err := Open(dir, Options{}); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v is not fs.ErrNotExist", err)
		}
	}
	gguf := filepath.Join(t.TempDir(), "tiny.gguf")
	check(t, os.WriteFile(gguf, nil, 0o666))
	wantRefusal(t, gguf, Options{}, "is not a valid GGUF file")
	wantRefusal(t, filepath.Join(gpt2Fixture, weightsFile), Options{}, "name the folder")
	wantRefusal(t, "testdata/absent", Options{}, "no model folder")
	wantRefusal(t, gpt2Fixture, Options{Weights: "f64"}, `not "f64"`)
}

// FuzzConfig checks that a config.json that is accepted can be written and read
// back with the same meaning.
func FuzzConfig(f *testing.F) {
	paths, err := filepath.Glob("testdata/*/*/" + configFile)
	check(f, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(f, err)
		f.Add(text)
	}
	decode := func(text []byte) (Config, error) {
		object, err := parseKeys(text)
		if err != nil {
			return Config{}, err
		}
		return decodeConfig(object)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := decode(text)
		if err != nil {
			return
		}
		written, err := json.Marshal(encodeConfig(c, nil, dtype.F32))
		check(t, err)
		again, err := decode(written)
		check(t, err)
		if fmt.Sprint(again) != fmt.Sprint(c) || c.Parameters() <= 0 {
			t.Errorf("%+v, of %d parameters, came back as %+v", c, c.Parameters(), again)
		}
	})
}
