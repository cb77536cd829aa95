package model

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

var shardName = regexp.MustCompile(`^model-\d+-of-\d+\.safetensors$`)

// Save writes model.safetensors, generation_config.json and config.json into
// dir, each atomically, and creates dir if need be. It replaces the model that is
// there, shards included, even if that is where m was opened from. The weights
// keep the type that they have in memory, which must not be quantised. An adapter is merged into those that are written.
func (m *Model) Save(dir string) error {
	if err := m.checkMade(); err != nil {
		return err
	}
	if m.closed {
		return errors.New("cannot save a model that has been closed")
	}
	params := m.baseParams()
	typ := graph.NetworkOf(m).WeightType()
	if typ.Quantised() {
		return fmt.Errorf("%v weights are quantised and cannot be saved; open the model with auto, f32 or bf16 weights", typ)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("cannot make the model's folder: %w", err)
	}
	var tensors []safetensors.Tensor
	for _, p := range params {
		p = merged(p, p.Type)
		t := safetensors.Tensor{Name: p.Name, Type: p.Type, Shape: p.Shape, Data: inFileOrder(p)}
		if m.config.family().transposed && p.Role == graph.Hidden && !p.Transposed { // it came from GGUF
			t.Shape, t.Data = []int{p.Shape[1], p.Shape[0]}, transposed(p.Matrix()).Data
		}
		tensors = append(tensors, t)
	}
	for _, p := range paddingBiases(m.config) {
		zeros := make([]byte, p.Len()*typ.Size())
		tensors = append(tensors, safetensors.Tensor{Name: p.Name, Type: typ, Shape: p.Shape, Data: zeros})
	}

	if err := m.writeWeights(filepath.Join(dir, weightsFile), tensors, map[string]string{}); err != nil {
		return err
	}
	if err := m.encodeGeneration().write(filepath.Join(dir, generationFile)); err != nil {
		return err
	}
	// config.json comes last, so that a new folder that has one is complete.
	if err := encodeConfig(m.config, m.configKeys, typ).write(filepath.Join(dir, configFile)); err != nil {
		return err
	}
	m.discard(filepath.Join(dir, peft.ConfigFile))
	m.discard(filepath.Join(dir, peft.WeightsFile))
	return m.removeShards(dir)
}

func (m *Model) writeWeights(path string, tensors []safetensors.Tensor, metadata map[string]string) error {
	metadata["format"] = "pt"
	write := func(w io.Writer) error { return safetensors.Write(w, tensors, metadata) }
	err := atomicfile.Write(path, write)
	if _, renaming := errors.AsType[*os.LinkError](err); !renaming || runtime.GOOS != "windows" {
		return err
	}
	// Windows does not replace a file that is mapped, but lets it be moved.
	aside := path + "." + rand.Text() + ".old"
	if os.Rename(path, aside) != nil {
		return err
	}
	if err := atomicfile.Write(path, write); err != nil {
		return errors.Join(err, os.Rename(aside, path))
	}
	m.discard(aside)
	return nil
}

// removeShards deletes the index of the model that was replaced, and those of
// its shards that have the usual names.
func (m *Model) removeShards(dir string) error {
	shards, _ := readIndex(dir) // an index that is damaged has to go too
	if err := os.Remove(filepath.Join(dir, indexFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot remove the index of the replaced model: %w", err)
	}
	for shard := range shards {
		if shardName.MatchString(shard) {
			m.discard(filepath.Join(dir, shard))
		}
	}
	return nil
}

// discard deletes a file now or, if the system objects, on Close.
func (m *Model) discard(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.replaced = append(m.replaced, path)
	}
}
