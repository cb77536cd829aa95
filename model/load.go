package model

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

func (m *Model) loadWeights(dir string, conversion *dtype.Type) (err error) {
	weights, err := openCheckpoint(dir)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = closeAll(weights.files)
		}
	}()
	if err := cmp.Or(weights.settleTying(&m.config), weights.settleBiases(&m.config)); err != nil {
		return err
	}
	network := define(m.config)
	declared := slices.Concat(network.Params, paddingBiases(m.config))
	if err := weights.refuseUndeclaredBiases(declared); err != nil {
		return err
	}
	if unused := weights.unused(declared); len(unused) > 0 {
		m.warnings = append(m.warnings, unusedWarning(dir, unused))
	}
	if saved, _ := m.configKeys[fingerprintKey].(string); saved != "" && saved != network.Fingerprint {
		m.warnings = append(m.warnings, fmt.Sprintf("the layers or settings of %s have changed since %s was saved, so it now computes something else", m.config.Architecture, dir))
	}
	m.holder, m.files = network, weights.files
	return weights.bind(m.config, network.Params, conversion)
}

// settleTying handles a stored head in a model with tied embeddings. It may be
// the only copy, or a second one. If it differs, it was trained apart, and the
// model is untied as in transformers 5.
func (c *checkpoint) settleTying(config *Config) error {
	if !config.TiedEmbeddings || !c.has(headName) || config.family().registered != nil {
		return nil
	}
	tokens := define(*config).Params[0]
	if !c.has(tokens.Name) {
		c.locations[bareName(tokens.Name)] = c.locations[headName]
		return nil
	}
	embeddings, err := c.find(tokens.Name, tokens.Shape)
	if err != nil {
		return err
	}
	head, err := c.find(headName, tokens.Shape)
	if err != nil {
		return err
	}
	config.TiedEmbeddings, err = sameData(embeddings, head)
	return err
}

// sameData compares tensors of one shape without making either resident.
func sameData(a, b stored) (bool, error) {
	if a.Type != b.Type {
		return false, nil
	}
	left, right := make([]byte, chunkElements), make([]byte, chunkElements)
	for offset := 0; offset < len(a.Data); offset += len(left) {
		size := min(len(left), len(a.Data)-offset)
		if err := cmp.Or(a.file.ReadAt(a.Name, left[:size], offset), b.file.ReadAt(b.Name, right[:size], offset)); err != nil {
			return false, err
		}
		if !bytes.Equal(left[:size], right[:size]) {
			return false, nil
		}
	}
	return true, nil
}

// paddingBiases lists the biases that a bias-free GPT-2 stores as zeros, because
// its format has no switch for them.
func paddingBiases(c Config) []*graph.Param {
	if !c.family().storesBiases || c.Bias {
		return nil
	}
	c.Bias = true
	return slices.DeleteFunc(define(c).Params, func(p *graph.Param) bool { return p.Role != graph.Bias })
}

// settleBiases gives a bias-free GPT-2 its biases back if they are not all zero:
// transformers trains them, and keeps the mark in config.json.
func (c *checkpoint) settleBiases(config *Config) error {
	for _, p := range paddingBiases(*config) {
		bias, err := c.find(p.Name, p.Shape)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(bias.Data, func(b byte) bool { return b != 0 }) {
			config.Bias = true
		}
	}
	return nil
}

// refuseUndeclaredBiases catches weights, such as Qwen2's, under a config that
// would run them without their biases.
func (c *checkpoint) refuseUndeclaredBiases(params []*graph.Param) error {
	declared := map[string]bool{}
	for _, p := range params {
		declared[p.Name] = true
	}
	for _, p := range params {
		layer, ok := strings.CutSuffix(p.Name, ".weight")
		if bias := layer + ".bias"; ok && c.has(bias) && !declared[bias] {
			return fmt.Errorf("the weights in %s hold the tensor %s, which its %s does not call for; check that they belong together",
				c.dir, bias, configFile)
		}
	}
	return nil
}

// knownBuffers end the names of tensors that are worked out, not learnt: masks and RoPE's frequencies.
var knownBuffers = []string{".attn.bias", ".attention.bias", ".masked_bias", "rotary_emb.inv_freq"}

// visionParts start the bare names of the tensors that only images need.
var visionParts = []string{"vision_tower.", "multi_modal_projector."}

// unused lists the stored tensors that nothing accounts for. A spare head is a tied one's copy.
func (c *checkpoint) unused(params []*graph.Param) (names []string) {
	spare := maps.Clone(c.locations)
	delete(spare, headName)
	for _, p := range params {
		delete(spare, bareName(p.Name))
	}
	for bare, at := range spare {
		if !slices.ContainsFunc(visionParts, func(prefix string) bool { return strings.HasPrefix(bare, prefix) }) &&
			!slices.ContainsFunc(knownBuffers, func(suffix string) bool { return strings.HasSuffix(at.name, suffix) }) {
			names = append(names, at.name)
		}
	}
	slices.Sort(names)
	return names
}

func unusedWarning(dir string, names []string) string {
	const named = 3
	var quoted []string
	for _, name := range names[:min(len(names), named)] {
		quoted = append(quoted, fmt.Sprintf("%.100q", name))
	}
	list := strings.Join(quoted, ", ")
	if len(names) > named {
		list += fmt.Sprintf(" and %d more", len(names)-named)
	}
	return fmt.Sprintf("the weights in %s hold tensors that are not used (%s); check that its %s belongs with them and has the right number of layers",
		dir, list, configFile)
}

// bind points each parameter at its mapped tensor, or at a copy where that is
// misaligned or has to be converted or reordered.
func (c *checkpoint) bind(config Config, params []*graph.Param, conversion *dtype.Type) error {
	var copied []*graph.Param
	sources := map[*graph.Param]stored{}
	for _, p := range params {
		source, err := c.find(p.Name, p.Shape)
		if err != nil {
			return err
		}
		p.Type = config.typeFor(p, *cmp.Or(conversion, &source.Type))
		if p.Type == source.Type && p.InterleavedHeads == 0 && uintptr(unsafe.Pointer(&source.Data[0]))%uintptr(p.Type.Size()) == 0 {
			p.Data = source.Data
		} else {
			copied, sources[p] = append(copied, p), source
		}
	}
	if err := allocate(copied); err != nil {
		return err
	}
	defer finishQuantising(copied)
	return fillChunks(copied, func(part chunk, converter *converter) error {
		source := sources[part.Param]
		return converter.fill(part, source.Type, func(data []byte) error {
			return source.readInOrder(part.Param, data, part.start*source.Type.Size())
		})
	})
}
