package model

import (
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

func TestValidate(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"architecture":                func(c *Config) { c.Architecture = "" },
		"vocabulary size":             func(c *Config) { c.VocabularySize = 0 },
		"context length":              func(c *Config) { c.ContextLength = -1 },
		"width must be from":          func(c *Config) { c.Width = math.MaxInt },
		"number of layers":            func(c *Config) { c.Layers = 1025 },
		"number of heads must be":     func(c *Config) { c.Heads = 0 },
		"MLP width":                   func(c *Config) { c.MLPWidth = -4 },
		"head dimension must be":      func(c *Config) { c.HeadDim = -2 },
		"even head dimension":         func(c *Config) { c.Width = 12 },
		"multiple of the number of h": func(c *Config) { c.Width = 18 },
		"multiple of the number of k": func(c *Config) { c.KVHeads = 3 },
		"no choice of key-value":      func(c *Config) { c.Architecture = GPT2 },
		"below 1, not 1":              func(c *Config) { c.Dropout = 1 },
		"not NaN":                     func(c *Config) { c.Dropout = math.NaN() },
		"one BOS":                     func(c *Config) { c.BOS = []int32{1, 2} },
		"from 0 to 36":                func(c *Config) { c.EOS = []int32{37} },
	} {
		c := tinyLlama
		spoil(&c)
		wantError(t, c.Validate(), want)
		_, err := New(c, 1)
		wantError(t, err, want)
	}
}

func TestParametersOfPublishedModels(t *testing.T) {
	for want, c := range map[int64]Config{
		124_439_808: {Architecture: GPT2, VocabularySize: 50257, ContextLength: 1024, Width: 768, Layers: 12, Heads: 12, Bias: true},
		134_515_008: {Architecture: Llama, VocabularySize: 49152, Width: 576, Layers: 30, Heads: 9, KVHeads: 3},
		494_032_768: {
			Architecture: Llama, VocabularySize: 151936, Width: 896, Layers: 24, Heads: 14, KVHeads: 2, MLPWidth: 4864,
			Bias: true, variant: llamaVariant{noOutputBias: true, noMLPBias: true},
		},
		3_212_749_824: {Architecture: Llama, VocabularySize: 128256, Width: 3072, Layers: 28, Heads: 24, KVHeads: 8},
	} {
		c.TiedEmbeddings = true
		if got := c.Parameters(); got != want {
			t.Errorf("%+v: got %d, want %d", c, got, want)
		}
	}
}

func TestParametersCountsWhatNewMakes(t *testing.T) {
	for _, m := range newVariants(t) {
		var want int64
		for _, p := range paramsOf(m) {
			want += int64(p.Len())
		}
		if got := m.Config().Parameters(); got != want {
			t.Errorf("%+v: got %d, want %d", m.Config(), got, want)
		}
	}
}

func TestKeysLeftOutOfAPublishedGemma3HaveTheirDefaults(t *testing.T) {
	object, err := parseKeys([]byte(`{"model_type": "gemma3", "eos_token_id": [1, 106], "text_config": {"model_type": "gemma3_text",
		"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}}`))
	check(t, err)
	c, err := decodeConfig(object)
	check(t, err)
	if got := c.Parameters(); got != 3_880_263_168 || !slices.Equal(c.EOS, []int32{1, 106}) {
		t.Errorf("got %d parameters in %+v", got, c)
	}
	// Five layers keep all 131,072 tokens, and 29 the window and two pages.
	const tokenBytes = 2 * 4 * 256 * 2
	if got, want := define(c).CacheBytes(c.ContextLength, dtype.BF16), int64(tokenBytes*(5*131072+29*(1024+64))); got != want {
		t.Errorf("the cache takes %d bytes, want %d", got, want)
	}
}
