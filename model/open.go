package model

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/peft"
)

// The files of a model folder that this package reads.
const (
	configFile     = "config.json"
	generationFile = "generation_config.json"
	weightsFile    = "model.safetensors"
	indexFile      = "model.safetensors.index.json"
)

// Options say how to open a model. The zero value takes the weights as stored.
type Options struct {
	// Weights is "auto" (or empty) for the stored type, or "f32" or "bf16" to
	// convert to that type in memory; "bf16" also lets a CPU round activations to
	// that type in its products. "int8" quantises the matrices to 8.5 bits
	// a weight; such a model cannot be trained or saved.
	// "int4" quantises most of them to 4.5 bits, and cannot be saved either.
	Weights string
	// RandomWeights needs only config.json and draws the weights as [New] does,
	// for timing a model without downloading it.
	RandomWeights bool
}

// Open reads a Hugging Face model folder, or a GGUF file or any part of a split one.
// An adapter's folder opens with its base, which must be a path or have been downloaded, as by [FetchBase].
// The weights are mapped into memory, so
// their files must not be rewritten in place until Close. The error matches
// [fs.ErrNotExist] when dir, its config.json or its weights are not there.
func Open(dir string, options Options) (*Model, error) {
	conversion, err := dtype.ParseConversion(options.Weights)
	if err != nil {
		return nil, fmt.Errorf("the type of the weights %w", err)
	}
	m, err := openAs(dir, conversion, options)
	if err != nil {
		return nil, err
	}
	graph.NetworkOf(m).MayRound = conversion != nil && *conversion == dtype.BF16
	return m, nil
}

func openAs(dir string, conversion *dtype.Type, options Options) (m *Model, err error) {
	if peft.Is(dir) {
		return openAdapter(dir, options)
	}
	m = &Model{}
	if !options.RandomWeights {
		m.source = dir
	}
	if gguf.Is(dir) {
		if err := m.openGGUF(dir, conversion, options.RandomWeights); err != nil {
			return nil, err
		}
		return m, nil
	}
	if err := m.readConfig(dir); err != nil {
		return nil, err
	}
	if err := m.readGeneration(filepath.Join(dir, generationFile)); err != nil {
		return nil, err
	}
	if options.RandomWeights {
		err = m.drawWeights(dir, conversion)
	} else {
		err = m.loadWeights(dir, conversion)
	}
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, peft.ConfigFile)); err == nil {
		m.warnings = append(m.warnings, fmt.Sprintf("%s holds an adapter beside a whole model, and only the model is used; to use the adapter, move it to a folder of its own", dir))
	}
	return m, nil
}

func (m *Model) readConfig(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return missingError(fmt.Sprintf("there is no model folder %s; check the path", dir))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is %s", dir, otherFormatAdvice([]string{dir},
			"a file; name the folder that holds config.json and model.safetensors"))
	}
	path := filepath.Join(dir, configFile)
	m.configKeys, err = readKeys(path)
	if errors.Is(err, fs.ErrNotExist) {
		return missingFile(dir, configFile)
	}
	if err != nil {
		return err
	}
	if m.config, err = decodeConfig(m.configKeys); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	m.wrapped = m.configKeys["model_type"] == m.config.family().wrapper
	return nil
}

func (m *Model) drawWeights(dir string, conversion *dtype.Type) error {
	if conversion != nil {
		return m.initialize(*conversion, 0)
	}
	typ, err := declaredType(m.configKeys)
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(dir, configFile), err)
	}
	return m.initialize(typ, 0)
}

// missingError is fs.ErrNotExist in more helpful words.
type missingError string

func (e missingError) Error() string { return string(e) }
func (e missingError) Unwrap() error { return fs.ErrNotExist }

// missingFile explains an absent file by what the folder holds in its place.
func missingFile(dir, name string) error {
	entries, _ := os.ReadDir(dir) // only to improve the message
	var names []string
	for _, entry := range entries {
		if entry.Name() == weightsFile || entry.Name() == indexFile {
			names = nil // other formats beside ours are not the trouble
			break
		}
		names = append(names, entry.Name())
	}
	if advice := otherFormatAdvice(names, ""); advice != "" {
		return missingError(fmt.Sprintf("%s has no %s, only %s", dir, name, advice))
	}
	return missingError(fmt.Sprintf("%s has no %s; name a complete Hugging Face model folder, or one that training wrote", dir, name))
}

// otherFormatAdvice says what to do with the first file that holds weights in a
// format other than safetensors.
func otherFormatAdvice(paths []string, fallback string) string {
	for _, path := range paths {
		switch name := strings.ToLower(filepath.Base(path)); {
		case strings.HasSuffix(name, ".gguf"):
			return fmt.Sprintf("the GGUF file %q; name that file itself", filepath.Base(path))
		case strings.HasPrefix(name, "pytorch_model") && strings.HasSuffix(name, ".bin"):
			return "a PyTorch pickle (pytorch_model.bin), which is not supported; " +
				"convert it by loading the model in transformers and calling save_pretrained"
		}
	}
	return fallback
}
