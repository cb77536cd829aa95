package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/training"
)

// configFlags are --config, --set, and the flags that stand for one key each.
type configFlags struct {
	source    string
	set       []string
	shortcuts []string
	lora      bool
}

func (f *configFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.source, "config", "", "a YAML file, or a preset: "+strings.Join(training.Presets(), ", ")+" (default: quick, and tiny under a file; with train --init, finetune or lora)")
	cmd.Flags().StringArrayVar(&f.set, "set", nil, "override a config key, as `KEY=VALUE` (repeatable)")
	f.registerShortcut(cmd, "batch-size", "take `N` sequences in a step (default: the config's)")
}

func (f *configFlags) registerShortcut(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Func(name, usage, func(value string) error {
		f.shortcuts = append(f.shortcuts, strings.ReplaceAll(name, "-", "_")+"="+value)
		return nil
	})
}

func (f *configFlags) settings() []string { return slices.Concat(f.set, f.shortcuts) }

func (f *configFlags) sets(key string) bool {
	_, set := f.value(key)
	return set
}

// value is the last that the flags give a key.
func (f *configFlags) value(key string) (string, bool) {
	for _, setting := range slices.Backward(f.settings()) {
		if name, value, _ := strings.Cut(setting, "="); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value), true
		}
	}
	return "", false
}

func (f *configFlags) load() (training.Config, error) {
	config, err := training.LoadConfig(f.source, f.settings()...)
	return config, trainingError(err)
}

// loadFor is load for fine-tuning the model in dir.
func (f *configFlags) loadFor(dir string) (training.Config, error) {
	if f.lora {
		return training.LoadLoRAConfig(dir, f.source, f.settings()...)
	}
	return training.LoadFineTuneConfig(dir, f.source, f.settings()...)
}

// loadWith is load for a new model with the tokenizer in dir.
func (f *configFlags) loadWith(dir string) (training.Config, error) {
	return training.LoadConfigForTokenizer(dir, f.source, f.settings()...)
}

// dataFlags are --data and the flags that say how to read it.
type dataFlags struct{ training.Data }

func (f *dataFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.Paths, "data", nil, "`PATH` of a text, JSON, CSV, TSV or Parquet file (plain, gzip or zstd), or of a folder (repeatable)")
	cmd.Flags().StringVar(&f.TextField, "text-field", "", "`NAME` of the field or column that holds a record's text (default: text)")
	cmd.Flags().StringVar(&f.Encoding, "encoding", "", "encoding of files with no byte order mark, such as windows-1252 (default: utf-8)")
	cmd.Flags().BoolVar(&f.Raw, "raw", false, "read JSON, CSV and TSV files as plain text, not as records")
	cmd.Flags().BoolVar(&f.Conversations, "conversations", false, "read a record that has both text and a conversation as the conversation")
	cmd.Flags().Func("special-tokens", "`HOW` to read the likes of <|endoftext|> in the data: text, or parse to make them tokens (default: text)", func(how string) error {
		if f.SpecialTokens = how; how != "text" && how != "parse" {
			return errors.New("it must be text or parse")
		}
		return nil
	})
}

// check finds a slip in the flags before a model is downloaded for nothing.
func (f *dataFlags) check() error {
	err := corpus.Check(f.Paths, f.Encoding)
	if errors.Is(err, textfile.ErrUnknownEncoding) {
		return usageError{err}
	}
	return err
}

// noDataArguments explains the stray arguments that "--data *.txt" leaves.
func noDataArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageErrorf("unexpected argument %q; put --data before each path, or give it their folder", args[0])
	}
	return nil
}

func trainingError(err error) error {
	if errors.Is(err, training.ErrBadOption) {
		return usageError{err}
	}
	return err
}
