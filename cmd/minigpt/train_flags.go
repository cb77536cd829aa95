package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/training"
)

// configFlags are --config, --set, and the flags that stand for one key each.
type configFlags struct {
	source    string
	set       []string
	shortcuts []string
}

func (f *configFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.source, "config", "", "a YAML file, or a preset: "+strings.Join(training.Presets(), ", ")+" (default: tiny; with train --init, finetune)")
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

func (f *configFlags) load() (training.Config, error) {
	config, err := training.LoadConfig(f.source, f.settings()...)
	return config, trainingError(err)
}

// loadFor is load for fine-tuning the model in dir.
func (f *configFlags) loadFor(dir string) (training.Config, error) {
	return training.LoadFineTuneConfig(dir, f.source, f.settings()...)
}

// loadWith is load for a new model with the tokenizer in dir.
func (f *configFlags) loadWith(dir string) (training.Config, error) {
	return training.LoadConfigForTokenizer(dir, f.source, f.settings()...)
}

// dataFlags are --data, --encoding and --text-field.
type dataFlags struct{ training.Data }

func (f *dataFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.Paths, "data", nil, "`PATH` of a text, JSON Lines or Parquet file (plain, gzip or zstd), or of a folder (repeatable)")
	cmd.Flags().StringVar(&f.TextField, "text-field", "", "`NAME` of the field or column that holds a record's text (default: text)")
	cmd.Flags().StringVar(&f.Encoding, "encoding", "", "encoding of files with no byte order mark, such as windows-1252 (default: utf-8)")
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

func warningsTo(s *streams) func(string) {
	return func(message string) { s.warnf("%s", human.EscapeLine(message)) }
}

func trainingError(err error) error {
	if errors.Is(err, training.ErrBadOption) {
		return usageError{err}
	}
	return err
}
