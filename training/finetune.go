package training

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/minigpt-go/minigpt/internal/format/hub"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/model"
)

const fineTunePreset = "finetune"

// isShapeless reports whether a preset takes its shape from a model.
func isShapeless(preset string) bool {
	return preset == fineTunePreset || preset == "chat" || preset == loraPreset
}

// LoadFineTuneConfig is [LoadConfig] for a run that starts from the model in the
// folder dir. The shape is that model's, and the default preset is finetune.
// ContextLength is the training window, which may be less than the model's context.
func LoadFineTuneConfig(dir, source string, settings ...string) (Config, error) {
	return loadForModel(dir, source, fineTunePreset, settings)
}

func loadForModel(dir, source, fallback string, settings []string) (Config, error) {
	m, err := model.Open(dir, model.Options{})
	if err != nil {
		return Config{}, err
	}
	defer m.Close()
	shape := m.Config()
	config, err := loadLayers(cmp.Or(source, fallback), fallback, func(name string) (Config, error) {
		preset, err := loadPreset(name)
		if isShapeless(name) {
			preset = preset.withShapeOf(shape)
			preset.ContextLength = min(preset.ContextLength, shape.ContextLength)
		}
		if err == nil && (fallback == loraPreset || preset.adapts()) {
			return preset.withAdapterOf(m)
		}
		return preset, err
	})
	if err == nil {
		config, err = config.withUnchecked(settings)
	}
	if err == nil {
		err = cmp.Or(config.checkAgainst(shape), config.Validate())
	}
	if err != nil {
		return Config{}, err
	}
	return config, nil
}

// CheckFineTune finds the faults that show without the model, which may take long to fetch:
// in the source and settings of [LoadFineTuneConfig], and in the run's folder dir, if given.
func CheckFineTune(dir string, overwrite bool, source string, settings ...string) error {
	if info, err := os.Stat(source); err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		source = "" // a pipe can be read only once, and LoadFineTuneConfig needs it
	}
	config, err := loadLayers(cmp.Or(source, fineTunePreset), fineTunePreset, loadPreset)
	if err == nil {
		config, err = config.withUnchecked(settings)
	}
	if config.LoRAAlpha != 0 { // the rank may be that of the preset lora, or of an adapter
		config.LoRARank = cmp.Or(config.LoRARank, 1)
	}
	if err == nil { // any shape will do
		err = config.withShapeOf(model.Config{Architecture: model.Llama, VocabularySize: leastVocabulary, Width: 2, Layers: 1, Heads: 1}).Validate()
	}
	if err == nil && dir != "" {
		err = checkFolder(dir, overwrite)
	}
	return err
}

// plannedShape is a fine-tune's from its model, since a Config does not say how wide a head is.
func plannedShape(options Options) model.Config {
	if options.Init == "" {
		return options.Config.modelConfig()
	}
	m, err := model.Open(options.Init, model.Options{})
	if err != nil {
		return model.Config{} // which needs no memory; starting the run reports the fault
	}
	defer m.Close()
	return m.Config()
}

func (c Config) withShapeOf(m model.Config) Config {
	c.Architecture, c.VocabularySize, c.Width, c.Layers = m.Architecture, m.VocabularySize, m.Width, m.Layers
	c.Heads, c.KVHeads, c.MLPWidth, c.Bias, c.TiedEmbeddings = m.Heads, m.KVHeads, m.MLPWidth, m.Bias, m.TiedEmbeddings
	return c.withOwnSettings(m.Settings)
}

// checkAgainst refuses a config that contradicts the model to be fine-tuned.
func (c Config) checkAgainst(m model.Config) error {
	c.KVHeads, c.MLPWidth = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.MLPWidth, m.MLPWidth)
	if difference := c.withShapeOf(m).difference(c); difference != "" {
		return badOption("the model to fine-tune has %s; its shape cannot change, so leave that key out and use the %s preset",
			difference, fineTunePreset)
	}
	if c.ContextLength > m.ContextLength {
		return badOption("context_length must be at most the model's context of %d, not %d", m.ContextLength, c.ContextLength)
	}
	return nil
}

// checkApart refuses a run's folder whose files are those of the model in source.
func checkApart(dir, source string) error {
	out, err := os.Stat(filepath.Clean(dir))
	if source == "" || err != nil {
		return nil //nolint:nilerr // a folder that is not there holds nothing of the model
	}
	if base, err := peft.BasePath(source); err == nil && peft.Is(source) {
		if err := checkApart(dir, base); err != nil {
			return err
		}
	}
	folders := []string{filepath.Clean(source)}
	entries, _ := os.ReadDir(source) // opening the model reports a folder that cannot be read
	for _, entry := range entries {
		if target, err := filepath.EvalSymlinks(filepath.Join(source, entry.Name())); err == nil {
			folders = append(folders, filepath.Dir(target))
		}
	}
	for _, folder := range folders {
		if info, err := os.Stat(folder); err == nil && os.SameFile(info, out) {
			return badOption("%s holds the model to fine-tune, which a run never replaces; choose another --out", dir)
		}
	}
	return nil
}

func checkOutsideHubCache(dir string) error {
	inside, err := hub.InCache(dir)
	if inside {
		return badOption("%s is inside the cache of downloaded models, which a run never changes; choose another --out", dir)
	}
	return err
}

// scoreOriginal validates a fine-tune's model before its first step, once.
func (r *run) scoreOriginal(ctx context.Context) error {
	if r.Init == "" || r.Step > 0 || r.Initial.Tokens > 0 {
		return nil
	}
	initial, err := r.scoreHeldOut(ctx)
	if err != nil {
		return err
	}
	if !isFinite(initial.Loss) {
		return fmt.Errorf("%s: %w", r.Init, errDamagedWeights)
	}
	line := record{ValLoss: &initial.Loss, ValBitsPerByte: &initial.BitsPerByte}
	if r.job.Leads() {
		// A killed run may have written the line already.
		if err := errors.Join(rewindRecords(r.dir, -1), appendRecord(r.dir, line)); err != nil {
			return explainSave(err)
		}
	}
	r.Initial = initial
	if r.onProgress != nil {
		r.onProgress(Progress{Validation: &initial})
	}
	return nil
}
