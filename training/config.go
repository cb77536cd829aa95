package training

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/minigpt-go/minigpt/model"
)

// ErrBadOption matches, by [errors.Is], every fault in a config or in the options
// of a call, as against one in the data or the machine.
var ErrBadOption = errors.New("bad training option")

type optionError struct{ error }

func (optionError) Is(target error) bool { return target == ErrBadOption }
func (e optionError) Unwrap() error      { return e.error }

func badOption(format string, args ...any) error { return optionError{fmt.Errorf(format, args...)} }

// Config is a model's shape and the recipe that trains it. Start from
// [LoadConfig] or [LoadFineTuneConfig]. The tags are the keys of a config file.
type Config struct {
	Architecture model.Architecture `json:"architecture"`
	// VocabularySize counts the 256 bytes and the end-of-text token.
	VocabularySize int     `json:"vocabulary_size"`
	ContextLength  int     `json:"context_length"`
	Width          int     `json:"width"`
	Layers         int     `json:"layers"`
	Heads          int     `json:"heads"`
	KVHeads        int     `json:"kv_heads"`  // 0 means Heads
	MLPWidth       int     `json:"mlp_width"` // 0 means the architecture's usual one
	Bias           bool    `json:"bias"`
	TiedEmbeddings bool    `json:"tied_embeddings"`
	Dropout        float64 `json:"dropout"`

	Steps int `json:"steps"`
	// Epochs, unless 0, replaces Steps once the data has been read, with as many as go over it that often.
	Epochs float64 `json:"epochs,omitzero"`
	// BatchSize is the number of sequences in a step. Accumulation divides them
	// among that many passes, which saves memory and changes only the rounding.
	BatchSize    int `json:"batch_size"`
	Accumulation int `json:"accumulation"`
	// The rate rises to LearningRate over WarmupSteps, then follows the Schedule down
	// to the share DecayTo of it.
	LearningRate float64 `json:"learning_rate"`
	WarmupSteps  int     `json:"warmup_steps"`
	DecayTo      float64 `json:"decay_to"`
	Beta1        float64 `json:"beta1"`
	Beta2        float64 `json:"beta2"`
	WeightDecay  float64 `json:"weight_decay"`
	ClipNorm     float64 `json:"clip_norm"`  // 0 turns clipping off
	EvalEvery    int     `json:"eval_every"` // 0 validates only after the last step
	Seed         uint64  `json:"seed"`
	// Float32 makes a GPU compute in float32, as the CPU always does, and not in bfloat16.
	Float32 bool `json:"float32"`

	// For the rest, the zero value stands for the default.

	// Optimizer is "adamw", the default, or "muon": Muon for the hidden matrices and AdamW for the rest.
	Optimizer string `json:"optimizer,omitzero"`
	// These multiply LearningRate for Muon (default 5), and for embeddings that are not tied (default 1).
	MuonRateFactor      float64 `json:"muon_rate_factor,omitzero"`
	EmbeddingRateFactor float64 `json:"embedding_rate_factor,omitzero"`
	MuonMomentum        float64 `json:"muon_momentum,omitzero"` // default 0.95
	AdamEpsilon         float64 `json:"adam_epsilon,omitzero"`  // default 1e-8
	// Schedule is "cosine", the default, or "wsd": a level rate, then a linear fall over the
	// last DecayShare (default 0.6) of the steps.
	Schedule   string  `json:"schedule,omitzero"`
	DecayShare float64 `json:"decay_share,omitzero"`
	// Initialization is "normal", the default, or "zero_outputs", in which each layer starts by adding nothing.
	Initialization string `json:"initialization,omitzero"`
	// LoRARank, unless 0, makes a fine-tune train only an adapter of that rank, scaled by LoRAAlpha (default 32) over the rank.
	LoRARank  int     `json:"lora_rank,omitzero"`
	LoRAAlpha float64 `json:"lora_alpha,omitzero"`

	// Settings is a JSON object of the keys that the Architecture was registered with, if any. A config file has them among the others.
	Settings string `json:"settings,omitzero"`

	// chosen is zero except while a config is being loaded, or waits for its Epochs to become Steps.
	chosen chosenKeys
	// unchosen is zero except in the default preset, until its run begins.
	unchosen unchosenKeys
}

const (
	leastVocabulary = 257
	maxSteps        = 1_000_000_000
	maxBatchTokens  = 1 << 26
)

// Validate reports the first value that is out of range, by its key.
func (c Config) Validate() error {
	if err := c.validateRanges(); err != nil {
		return err
	}
	if err := c.validateArchitecture(); err != nil {
		return optionError{err}
	}
	return nil
}

func (c Config) validateArchitecture() error {
	return cmp.Or(c.checkOwnKeys(), c.modelConfig().Validate())
}

func (c Config) validateRanges() error {
	c = c.explicit()
	for _, choice := range []struct{ key, value, first, second string }{
		{"optimizer", c.Optimizer, adamW, muon},
		{"schedule", c.Schedule, cosine, wsd},
		{"initialization", c.Initialization, normal, zeroOutputs},
	} {
		if choice.value != choice.first && choice.value != choice.second {
			return badOption("%s must be %s or %s, not %.60q", choice.key, choice.first, choice.second, choice.value)
		}
	}
	longestWarmup := c.Steps
	if c.Epochs > 0 || c.Schedule == wsd {
		longestWarmup = maxSteps
	}
	for _, whole := range []struct {
		key                string
		value, least, most int
	}{
		{"vocabulary_size", c.VocabularySize, leastVocabulary, 1 << 20},
		{"context_length", c.ContextLength, 1, 1 << 20},
		{"width", c.Width, 1, 1 << 16},
		{"layers", c.Layers, 1, 1024},
		{"heads", c.Heads, 1, 1024},
		{"kv_heads", c.KVHeads, 0, c.Heads},
		{"mlp_width", c.MLPWidth, 0, 1 << 18},
		{"steps", c.Steps, 1, maxSteps},
		{"batch_size", c.BatchSize, 1, maxBatchTokens / max(c.ContextLength, 1)},
		{"accumulation", c.Accumulation, 1, c.BatchSize},
		{"warmup_steps", c.WarmupSteps, 0, longestWarmup},
		{"eval_every", c.EvalEvery, 0, maxSteps},
		{"lora_rank", c.LoRARank, 0, 1024},
	} {
		if whole.value < whole.least || whole.value > whole.most {
			return badOption("%s must be from %d to %d, not %d", whole.key, whole.least, whole.most, whole.value)
		}
	}
	// The devices take these as float32.
	finite := func(v float64) bool { return v >= 0 && v <= math.MaxFloat32 }
	positive := func(v float64) bool { return finite(v) && float32(v) > 0 }
	share := func(v float64) bool { return v >= 0 && float32(v) < 1 }
	for _, number := range []struct {
		key   string
		value float64
		ok    bool
		rule  string
	}{
		{"epochs", c.Epochs, finite(c.Epochs), "finite and above 0"},
		{"dropout", c.Dropout, share(c.Dropout), "at least 0 and less than 1"},
		{"learning_rate", c.LearningRate, positive(c.LearningRate), "finite and above 0"},
		{"decay_to", c.DecayTo, c.DecayTo >= 0 && c.DecayTo <= 1, "from 0 to 1"},
		{"beta1", c.Beta1, share(c.Beta1), "at least 0 and less than 1"},
		{"beta2", c.Beta2, share(c.Beta2), "at least 0 and less than 1"},
		{"weight_decay", c.WeightDecay, finite(c.WeightDecay), "finite and at least 0"},
		{"clip_norm", c.ClipNorm, finite(c.ClipNorm), "finite and at least 0"},
		{"muon_rate_factor", c.MuonRateFactor, positive(c.MuonRateFactor), "finite and above 0"},
		{"embedding_rate_factor", c.EmbeddingRateFactor, positive(c.EmbeddingRateFactor), "finite and above 0"},
		{"muon_momentum", c.MuonMomentum, positive(c.MuonMomentum) && share(c.MuonMomentum), "above 0 and less than 1"},
		{"adam_epsilon", c.AdamEpsilon, positive(c.AdamEpsilon), "finite and above 0"},
		{"lora_alpha", c.LoRAAlpha, c.LoRAAlpha >= 1e-6 && c.LoRAAlpha <= 1e6, "from 1e-6 to 1e6"},
		{"decay_share", c.DecayShare, c.DecayShare > 0 && c.DecayShare <= 1, "above 0 and at most 1"},
	} {
		if !number.ok {
			return badOption("%s must be %s, not %v", number.key, number.rule, number.value)
		}
	}
	if !c.adapts() && c.LoRAAlpha != defaultLoRAAlpha {
		return badOption("lora_alpha is for an adapter; add --lora, or leave that key out")
	}
	if c.BatchSize%c.Accumulation != 0 {
		return badOption("accumulation (%d) must divide batch_size (%d)", c.Accumulation, c.BatchSize)
	}
	if c.KVHeads > 0 && c.Heads%c.KVHeads != 0 {
		return badOption("kv_heads (%d) must divide heads (%d)", c.KVHeads, c.Heads)
	}
	return nil
}

func (c Config) modelConfig() model.Config {
	return model.Config{
		Architecture: c.Architecture, VocabularySize: c.VocabularySize, ContextLength: c.ContextLength,
		Width: c.Width, Layers: c.Layers, Heads: c.Heads, KVHeads: c.KVHeads, MLPWidth: c.MLPWidth,
		Bias: c.Bias, TiedEmbeddings: c.TiedEmbeddings, Dropout: c.Dropout, Settings: c.ownSettings(),
	}
}
