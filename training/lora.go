package training

import (
	"fmt"
	"hash/crc32"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	loraPreset = "lora"
	// defaultLoRAAlpha stays as the rank changes, since one learning rate then suits every rank.
	defaultLoRAAlpha = 32
	// loraPassTokens bounds a CPU's pass. More would be no faster, and activations are most of such a run's memory.
	loraPassTokens = 512
)

// LoadLoRAConfig is [LoadFineTuneConfig] for a run that trains an adapter. The default preset is lora, whose
// LoRARank any other preset takes too. If dir holds an adapter, the run goes on from that, with its rank and alpha.
func LoadLoRAConfig(dir, source string, settings ...string) (Config, error) {
	config, err := loadForModel(dir, source, loraPreset, settings)
	if err == nil && !config.adapts() {
		return Config{}, badOption("--lora needs a lora_rank of at least 1; leave out one of them")
	}
	return config, err
}

func (c Config) adapts() bool { return c.LoRARank > 0 }

func (c Config) withAdapterOf(m *model.Model) (Config, error) {
	if a, ok := m.Adapter(); ok {
		c.LoRARank, c.LoRAAlpha = a.Rank, a.Alpha
		return c, nil
	}
	usual, err := loadPreset(loraPreset)
	c.LoRARank = usual.LoRARank
	return c, err
}

func (c Config) checkAdapter(base string) error {
	switch {
	case c.adapts() && base == "":
		return badOption("lora_rank is for adapting a model; name one with train --init, or leave that key out")
	case c.adapts() && c.Optimizer == muon:
		return badOption("an adapter is trained with %s; leave out optimizer=%s or --lora", adamW, muon)
	}
	return nil
}

// openOriginal opens the model that a fine-tune starts from, with only what is to be trained unfrozen.
func openOriginal(path string, options Options, tok *tokenizer.Tokenizer) (*model.Model, error) {
	c := options.Config.explicit()
	var stored model.Options
	if !c.adapts() && (gguf.Is(path) || peft.Is(path)) {
		stored.Weights = "f32"
	}
	adapter := model.Adapter{Rank: c.LoRARank, Alpha: c.LoRAAlpha}
	for _, token := range chatMLTokens {
		if ids, err := tok.Encode(token); err == nil && options.addsChatML {
			adapter.Tokens = append(adapter.Tokens, ids[len(ids)-1])
		}
	}
	m, err := model.Open(path, stored)
	if err != nil {
		return nil, err
	}
	if !c.adapts() {
		err = m.Merge()
	} else if err = m.Adapt(adapter, c.Seed); err != nil {
		err = optionError{err}
	}
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// frozenHash reveals a base that has changed. It is empty if nothing is frozen.
func frozenHash(m *model.Model) (hash string) {
	sum := crc32.NewIEEE()
	for _, p := range graph.NetworkOf(m).Params {
		if p.Frozen && p.Role == graph.Hidden {
			sum.Write(p.Data)
			hash = fmt.Sprintf("%08x", sum.Sum32())
		}
	}
	return hash
}
