// Package model defines GPT-2, Llama, Qwen3, Mistral, Gemma 3 and GPT-NeoX transformers,
// and opens and saves them as Hugging Face folders. The central type is [Model].
//
// A folder may also hold a LoRA [Adapter], as PEFT saves one.
//
// Qwen2 and SmolLM2 open as Llama. Weights come from safetensors files in f32,
// f16 or bf16; a folder that is quantised, or asks for arithmetic that is not
// implemented here, is refused with an error that names the setting.
package model

import (
	"errors"
	"os"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

type holder = graph.Holder

// Model is a transformer with its weights. Several goroutines may generate from
// it at once, but not while it is being trained, saved or closed.
type Model struct {
	holder
	config Config
	// configKeys and generationKeys are the two JSON files as they were opened,
	// for Save to keep; nil where there was no file.
	configKeys, generationKeys keys

	// source is the path of the weights, while they are as they were opened.
	source  string
	adapter *adapter
	// wrapped says that transformers opens the source as a part of a model that also takes images.
	wrapped bool

	files []*safetensors.File
	gguf  *gguf.File
	// replaced lists files that Save could not delete while they were mapped.
	replaced []string
	closed   bool
	warnings []string
}

// New makes an untrained float32 model. A seed gives the same weights on every
// machine: N(0, 0.02²), with the last projection of each sub-layer scaled by
// 1/√(2·Layers), gains of one and biases of zero.
func New(c Config, seed uint64) (*Model, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	m := &Model{config: c.withDefaults()}
	if err := m.initialize(dtype.F32, seed); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Model) initialize(typ dtype.Type, seed uint64) error {
	network := define(m.config)
	m.holder = network
	return randomize(m.config, network.Params, typ, seed)
}

// Config returns the model's shape with the defaults filled in. For an opened
// model, BOS and EOS are those of generation_config.json, or else of config.json.
func (m *Model) Config() Config { return m.config.withDefaults() }

// Warnings says, a sentence each, what [Open] found in the folder and does not use.
func (m *Model) Warnings() []string { return slices.Clone(m.warnings) }

// checkMade refuses a Model that came from neither Open nor New.
func (m *Model) checkMade() error {
	if m == nil || m.holder == nil {
		return errors.New("the Model is empty; get one from model.Open or model.New")
	}
	return nil
}

// Close releases the weights. Close whatever uses the model first.
func (m *Model) Close() error {
	if err := m.checkMade(); err != nil || m.closed {
		return err
	}
	m.closed = true
	for _, p := range graph.NetworkOf(m).Params {
		p.Data = nil
	}
	err := closeAll(m.files)
	if m.gguf != nil {
		err = errors.Join(err, m.gguf.Close())
	}
	for _, path := range m.replaced {
		_ = os.Remove(path) // another process may have it mapped too
	}
	return err
}

func closeAll(files []*safetensors.File) error {
	var err error
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}
