// Package testmodel makes tiny models and tokenizers for tests: [Seeded] ones,
// whose logits depend on every token and position, and [Scripted] ones, which
// say what the test tells them to.
package testmodel

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model"
)

// Config is a two-layer model that ends its text with [EOS].
func Config(architecture model.Architecture, vocabulary, context int) model.Config {
	c := model.Config{
		Architecture: architecture, VocabularySize: vocabulary, ContextLength: context,
		Width: 32, Layers: 2, Heads: 4, MLPWidth: 48, Bias: true, TiedEmbeddings: true, EOS: []int32{EOS},
	}
	if architecture == model.Llama {
		c.KVHeads, c.Bias, c.TiedEmbeddings = 2, false, false
	}
	return c
}

// Seeded has random weights, large enough that a wrong token or position
// anywhere in the context changes the logits.
func Seeded(config model.Config, seed uint64) (*model.Model, error) {
	m, err := model.New(config, seed)
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for _, p := range graph.NetworkOf(m).Params {
		values := dtype.View[float32](p.Data)
		for i := range values {
			values[i] += float32(0.25 * random.NormFloat64())
		}
	}
	return m, nil
}

// Scripted follows each token of a chain with the next, all but surely. After any
// other token, all are equally likely. It takes only the vocabulary size, the
// context length and the special tokens from config.
func Scripted(config model.Config, chains ...[]int32) (*model.Model, error) {
	width := (config.VocabularySize + 7) / 8 * 8
	m, err := model.New(model.Config{
		Architecture: model.Llama, VocabularySize: config.VocabularySize, ContextLength: config.ContextLength,
		Width: width, Layers: 1, Heads: 1, HeadDim: 8, MLPWidth: 8, BOS: config.BOS, EOS: config.EOS,
	}, 0)
	if err != nil {
		return nil, err
	}
	// With the layer zeroed, a one-hot embedding reaches the head and picks a column.
	params := graph.NetworkOf(m).Params
	for _, p := range params {
		if len(p.Shape) == 2 {
			clear(p.Data)
		}
	}
	embedding, head := dtype.View[float32](params[0].Data), dtype.View[float32](params[len(params)-1].Data)
	for id := range config.VocabularySize {
		embedding[id*width+id] = 1
	}
	for _, chain := range chains {
		for i, next := range chain[1:] {
			head[int(next)*width+int(chain[i])] = 10
		}
	}
	return m, nil
}

// Windowed is a Gemma 3 whose first layer has a sliding window, or a Mistral whose every layer has.
// Only a config.json can state a window, so it writes one in dir.
func Windowed(dir string, config model.Config, window int) (model.Config, error) {
	settings := map[model.Architecture]string{
		model.Gemma3: `"model_type": "gemma3_text", "sliding_window_pattern": 2`, model.Mistral: `"model_type": "mistral"`,
	}[config.Architecture]
	text := fmt.Sprintf(`{%s, "sliding_window": %d, "vocab_size": 1, "hidden_size": 2, "intermediate_size": 1,
		"num_hidden_layers": 2, "num_attention_heads": 1, "num_key_value_heads": 1}`, settings, window)
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(text), 0o666); err != nil {
		return config, err
	}
	m, err := model.Open(dir, model.Options{RandomWeights: true})
	if err != nil {
		return config, err
	}
	c := m.Config()
	c.VocabularySize, c.ContextLength, c.Width, c.Layers = config.VocabularySize, config.ContextLength, config.Width, config.Layers
	c.Heads, c.KVHeads, c.HeadDim, c.MLPWidth = config.Heads, config.KVHeads, config.HeadDim, config.MLPWidth
	c.BOS, c.EOS = config.BOS, config.EOS
	return c, m.Close()
}
