package training

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/minigpt-go/minigpt/configs"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
)

const (
	defaultPreset = "quick"
	// filePreset lies under a file that names none. It stays, so that such a file always trains alike.
	filePreset     = "tiny"
	presetKey      = "preset"
	maxConfigBytes = 1 << 20
)

// Presets lists the names that [LoadConfig] and [LoadFineTuneConfig] know.
func Presets() []string {
	names, _ := fs.Glob(configs.Presets, "*.yaml") // the pattern is well formed
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, ".yaml")
	}
	return names
}

// LoadConfig returns a preset, or else reads the YAML file at source, which
// overrides the preset that its key "preset" names. An empty source means quick, and a
// file without that key starts from tiny. It then applies the settings as [Config.With] does.
func LoadConfig(source string, settings ...string) (Config, error) {
	config, err := loadLayers(cmp.Or(source, defaultPreset), filePreset, loadNewModelPreset)
	if err != nil {
		return Config{}, err
	}
	return config.With(settings...)
}

// loadLayers reads a preset or a file. A file that names no preset starts from fallback.
func loadLayers(source, fallback string, preset func(name string) (Config, error)) (config Config, err error) {
	if slices.Contains(Presets(), source) {
		config, err = preset(source)
	} else {
		config, err = loadFile(source, func(name string) (Config, error) { return preset(cmp.Or(name, fallback)) })
	}
	if err != nil {
		return Config{}, optionError{err}
	}
	return config, nil
}

func loadNewModelPreset(name string) (Config, error) {
	if isShapeless(name) {
		return Config{}, fmt.Errorf("the %s preset takes its shape from a model; name one with train --init", name)
	}
	return loadPreset(name)
}

func loadPreset(name string) (Config, error) {
	data, err := configs.Presets.ReadFile(name + ".yaml")
	if err != nil {
		return Config{}, fmt.Errorf("%q is not a preset; use one of %s", name, strings.Join(Presets(), ", "))
	}
	settings, err := parseYAML(data)
	if err != nil {
		return Config{}, err
	}
	preset, err := Config{}.apply(settings)
	if preset.chosen = (chosenKeys{}); name == defaultPreset {
		preset.unchosen = unchosenKeys{steps: preset.Steps, mlpWidth: true}
	}
	return preset, err
}

func loadFile(path string, preset func(name string) (Config, error)) (Config, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("%q is neither a file nor a preset; the presets are %s", path, strings.Join(Presets(), ", "))
	} else if err != nil {
		return Config{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return Config{}, err
	}
	config, err := parseFile(data, preset)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func parseFile(data []byte, preset func(name string) (Config, error)) (Config, error) {
	if len(data) > maxConfigBytes {
		return Config{}, errors.New("a config is at most a megabyte; text to learn from goes with --data")
	}
	settings, err := parseYAML(data)
	if err != nil {
		return Config{}, err
	}
	name := ""
	if i := slices.IndexFunc(settings, func(s setting) bool { return s.key == presetKey }); i >= 0 {
		name = strings.ToLower(settings[i].value)
		settings = slices.Delete(settings, i, i+1)
	} else if slices.ContainsFunc(settings, func(s setting) bool { return s.key == "lora_rank" && s.value != "0" }) {
		name = loraPreset
	}
	base, err := preset(name)
	if err != nil {
		return Config{}, err
	}
	return base.apply(settings)
}

// parseYAML leaves values as text: the key decides the type, not the spelling.
func parseYAML(data []byte) ([]setting, error) {
	text, err := corpus.Decode(data)
	if err != nil {
		return nil, errors.New("this is not UTF-8 text; save it as UTF-8")
	}
	// No value holds a space, and these come with text copied from a web page.
	text = strings.NewReplacer("\u00a0", " ", "\u200b", "").Replace(text)
	var settings []setting
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			return nil, fmt.Errorf(`%s; write one "key: value" a line`, strings.TrimPrefix(err.Error(), "yaml: "))
		}
		root := document.Content[0]
		if root.Tag == "!!null" {
			continue
		}
		if root.Kind != yaml.MappingNode || settings != nil {
			return nil, fmt.Errorf(`line %d: a config is one YAML document of "key: value" lines`, root.Line)
		}
		if settings, err = settingsOf(root); err != nil {
			return nil, err
		}
	}
}

func settingsOf(mapping *yaml.Node) ([]setting, error) {
	var settings []setting
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		if value.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("line %d: %q holds a list or a section; keys are flat, with one value each", key.Line, key.Value)
		}
		if first, seen := lines[key.Value]; seen {
			return nil, fmt.Errorf("line %d: %q was already set on line %d; keep one of them", key.Line, key.Value, first)
		}
		lines[key.Value] = key.Line
		settings = append(settings, setting{key.Value, strings.TrimSpace(value.Value), key.Line})
	}
	return settings, nil
}
