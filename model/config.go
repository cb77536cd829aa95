package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/model/nn"
)

// The limits lie above every published model, and keep sizes from overflowing.
const (
	maxVocabulary = 1 << 22
	maxContext    = 1 << 24
	maxWidth      = 1 << 16
	maxLayers     = 1 << 10
	maxHeads      = 1 << 10
	maxHeadDim    = 1 << 12
	maxMLPWidth   = 1 << 18
)

// Config is the shape of a model. One from [Model.Config] also carries its
// folder's finer settings, such as RoPE scaling, and [New] honours them.
type Config struct {
	Architecture Architecture

	VocabularySize, ContextLength, Width, Layers, Heads int
	// KVHeads is the number of key and value heads; 0 means Heads. HeadDim is the
	// width of a head; 0 means Width/Heads. GPT-2 and GPT-NeoX allow no other values.
	KVHeads, HeadDim int
	// MLPWidth is the feed-forward network's inner width; 0 means 4×Width for
	// GPT-2 and GPT-NeoX, and otherwise 8/3×Width rounded up to a multiple of 32.
	MLPWidth int

	// Bias gives the linear layers, and any LayerNorm, a bias. Qwen3 and Gemma 3 can
	// have them in attention alone, and Mistral nowhere.
	Bias bool
	// TiedEmbeddings makes the token embeddings serve as the output head.
	TiedEmbeddings bool
	// Dropout is recorded in config.json. The rate in use is the trainer's.
	Dropout float64

	// BOS is the id that starts a text, if any, and EOS those that end one.
	BOS, EOS []int32

	// Settings holds the keys of a family from [Register]. Any that are left out have their defaults.
	Settings map[string]any

	modelType   string // empty for the architecture's first family
	normEpsilon float64
	windows     windows
	// variant holds what sets the published models of a family apart, in a type of the family's.
	variant any
}

// withDefaults returns a copy that shares no memory with c.
func (c Config) withDefaults() Config {
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadDim = cmp.Or(c.HeadDim, c.Width/max(c.Heads, 1))
	c.normEpsilon = cmp.Or(c.normEpsilon, 1e-5)
	if complete := c.family().complete; complete != nil {
		complete(&c)
	}
	c.modelType = c.family().modelType
	if c.windows = c.windows.forLayers(c.Layers); !c.family().slides {
		c.windows = windows{}
	}
	c.BOS, c.EOS = slices.Clone(c.BOS), slices.Clone(c.EOS)
	return c
}

func (c Config) heads(layer int) nn.Heads {
	spec := nn.Heads{Heads: c.Heads, KVHeads: c.KVHeads, HeadDim: c.HeadDim}
	if c.windows.slides(layer) && c.windows.size < c.ContextLength {
		spec.Window = c.windows.size
	}
	return spec
}

// Validate reports the first thing that keeps c from describing a model.
func (c Config) Validate() error {
	if c.family().modelType == "" {
		var known []Architecture
		for _, f := range families() {
			known = append(known, f.architecture)
		}
		return fmt.Errorf("the architecture must be %s, not %q", human.Or(slices.Compact(known)), c.Architecture)
	}
	c = c.withDefaults()
	if err := cmp.Or(
		checkSize("vocabulary size", c.VocabularySize, maxVocabulary),
		checkSize("context length", c.ContextLength, maxContext),
		checkSize("width", c.Width, maxWidth),
		checkSize("number of layers", c.Layers, maxLayers),
		checkSize("number of heads", c.Heads, maxHeads),
		checkSize("number of key-value heads", c.KVHeads, maxHeads),
		checkSize("MLP width", c.MLPWidth, maxMLPWidth),
	); err != nil {
		return err
	}
	if err := c.validateHeads(); err != nil {
		return err
	}
	if !(c.Dropout >= 0 && c.Dropout < 1) {
		return fmt.Errorf("dropout must be at least 0 and below 1, not %v", c.Dropout)
	}
	if len(c.BOS) > 1 {
		return fmt.Errorf("a model has at most one BOS id, not %d", len(c.BOS))
	}
	for _, id := range slices.Concat(c.BOS, c.EOS) {
		if id < 0 || int(id) >= c.VocabularySize {
			return fmt.Errorf("the BOS and EOS ids must be from 0 to %d, not %d", c.VocabularySize-1, id)
		}
	}
	return c.validateDefinition()
}

func (c Config) validateHeads() error {
	switch {
	case c.Width%c.Heads != 0:
		return fmt.Errorf("the width (%d) must be a multiple of the number of heads (%d)", c.Width, c.Heads)
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("the number of heads (%d) must be a multiple of the number of key-value heads (%d)",
			c.Heads, c.KVHeads)
	}
	return cmp.Or(c.family().validate(c), checkSize("head dimension", c.HeadDim, maxHeadDim))
}

func checkSize(name string, value, limit int) error {
	if value < 1 || value > limit {
		return fmt.Errorf("the %s must be from 1 to %d, not %d", name, limit, value)
	}
	return nil
}

// Parameters counts the weights of a valid Config without making them. Tied
// embeddings count once.
func (c Config) Parameters() (count int64) {
	if c.family().modelType == "" || c.Layers > maxLayers {
		return 0
	}
	for _, p := range define(c.withDefaults()).Params {
		count += int64(p.Len())
	}
	return count
}
