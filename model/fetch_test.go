package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
)

// publishForm serves a fixture with further files, less those whose names start with without.
func publishForm(t *testing.T, form, without string, more map[string]string) *hubtest.Hub {
	server := hubtest.New(t)
	files := hubtest.ReadFolder(t, "testdata/forms/"+form)
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "vocab.json", "merges.txt", "README.md"} {
		files[name] = fmt.Appendf(nil, `{"name": %q}`, name)
	}
	files[generationFile] = []byte("{}")
	for name, text := range more {
		files[name] = []byte(text)
	}
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return without != "" && strings.HasPrefix(name, without) })
	server.Publish("main", files)
	return server
}

func TestFetchTakesOnlyWhatIsNeeded(t *testing.T) {
	for _, c := range []struct {
		options       FetchOptions
		without, want string
	}{
		{FetchOptions{}, "", "chat_template.jinja config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json"},
		{FetchOptions{ConfigOnly: true}, "", "config.json"},
		{FetchOptions{TokenizerOnly: true}, configFile, "chat_template.jinja tokenizer.json tokenizer_config.json"},
		{FetchOptions{TokenizerOnly: true}, "tokenizer.json", "chat_template.jinja merges.txt tokenizer_config.json vocab.json"},
	} {
		server := publishForm(t, "llama32-bf16", c.without, map[string]string{"pytorch_model.bin": "pickle"})
		_, err := Fetch(t.Context(), hubtest.ID, c.options)
		if _, got := server.Traffic(); err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("downloaded %q (%v), want %s", got, err, c.want)
		}
	}
}

func TestFetchedShardsOpen(t *testing.T) {
	server := publishForm(t, "llama-shards", "", nil)
	dir, err := Fetch(t.Context(), hubtest.ID, FetchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	m, err := Open(dir, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	server.Traffic()
	again, err := Fetch(t.Context(), hubtest.ID, FetchOptions{})
	if requests, _ := server.Traffic(); err != nil || again != dir || len(requests) != 1 {
		t.Errorf("the second fetch gave %s, %v after %q", again, err, requests)
	}
}

func TestFetchRefusesBeforeTheWeights(t *testing.T) {
	for _, c := range []struct {
		want, without string
		more          map[string]string
		missing       bool
	}{
		{"gpt2, llama, qwen2, ", "", map[string]string{configFile: `{"model_type":"bert"}`}, false},
		{"config.json of owner/name", "", map[string]string{configFile: `<html>`}, false},
		{"has no config.json", configFile, nil, true},
		{"in the safetensors format", "model", nil, true},
		{"PyTorch pickle", "model", map[string]string{"pytorch_model.bin": "pickle"}, true},
		{"own folder", "", map[string]string{indexFile: `{"weight_map":{"a":"../../x.safetensors"}}`}, false},
		{"has no x.safetensors", "", map[string]string{indexFile: `{"weight_map":{"a":"x.safetensors"}}`}, true},
	} {
		server := publishForm(t, "llama-shards", c.without, c.more)
		_, err := Fetch(t.Context(), hubtest.ID, FetchOptions{})
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, fs.ErrNotExist) != c.missing {
			t.Errorf("got %v, want %q", err, c.want)
		}
		_, downloads := server.Traffic()
		if slices.ContainsFunc(downloads, func(name string) bool {
			return strings.HasSuffix(name, ".safetensors") || strings.HasSuffix(name, ".bin")
		}) {
			t.Errorf("%s: downloaded %q", c.want, downloads)
		}
	}
}
