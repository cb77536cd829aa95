package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// runsFolder is where runs go without --out, and are found without --model.
const runsFolder = "runs"

// modelFlags are -m and, for commands that compute, --weights.
type modelFlags struct {
	name    string
	options model.Options
	// tokenizerOnly keeps folder from downloading weights, and weightsOnly keeps open from needing a tokenizer.
	tokenizerOnly, weightsOnly bool
}

// register adds -m to a command that does not compute.
func (f *modelFlags) register(cmd *cobra.Command) {
	f.tokenizerOnly = true
	cmd.Flags().StringVarP(&f.name, "model", "m", "", "model or adapter folder, GGUF file, or owner/name[@revision][:Q4_K_M] on Hugging Face (default: the newest run under ./runs)")
}

func (f *modelFlags) registerWithWeights(cmd *cobra.Command) {
	f.register(cmd)
	f.tokenizerOnly = false
	cmd.Flags().StringVar(&f.options.Weights, "weights", "auto", "type of the weights in memory: "+dtype.ConversionHelp())
}

// folder finds the model that the flags name, and downloads it if need be.
func (f *modelFlags) folder(ctx context.Context, s *streams) (string, error) {
	return f.find(ctx, s, model.FetchOptions{TokenizerOnly: f.tokenizerOnly, BeforeWeights: checkTokenizer})
}

// checkTokenizer spares the download of weights that would be of no use.
func checkTokenizer(dir string) error {
	_, err := tokenizer.Open(dir)
	return err
}

func (f *modelFlags) find(ctx context.Context, s *streams, needed model.FetchOptions) (string, error) {
	if f.name == "" {
		dir, err := newestRun(runsFolder)
		if err == nil {
			s.notef("Using the newest run, %s.", human.EscapeLine(dir))
			err = downloadBase(ctx, s, dir, needed)
		}
		return dir, err
	}
	info, err := os.Stat(f.name)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), err != nil && strings.Contains(f.name, ":"): // which Windows finds malformed
		return download(ctx, s, f.name, needed)
	case err != nil:
		return "", err
	case !info.IsDir() && !gguf.Is(f.name):
		return "", fmt.Errorf("%q is a file; name the folder that holds the model's config.json, or a GGUF file", f.name)
	}
	return f.name, downloadBase(ctx, s, f.name, needed)
}

// newestRun is the folder under root whose weights were written last.
func newestRun(root string) (string, error) {
	entries, err := os.ReadDir(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var newest string
	var written time.Time
	for _, entry := range entries {
		dir := filepath.Join(root, entry.Name())
		for _, weights := range []string{"model.safetensors", peft.WeightsFile} {
			if info, err := os.Stat(filepath.Join(dir, weights)); err == nil && !info.ModTime().Before(written) {
				newest, written = dir, info.ModTime()
			}
		}
	}
	if newest == "" {
		return "", fmt.Errorf("there is no model under ./%s; run '%s train' first, or name one with -m", root, programName())
	}
	return newest, nil
}

// openedModel is a model with what lies beside it. Close it after use.
type openedModel struct {
	*model.Model
	dir string
	// tokenizer is nil with weightsOnly.
	tokenizer *tokenizer.Tokenizer
}

// open opens the model and, unless weightsOnly is set, its tokenizer.
func (f *modelFlags) open(ctx context.Context, s *streams) (*openedModel, error) {
	if _, err := dtype.ParseConversion(f.options.Weights); err != nil {
		return nil, usageErrorf("--weights %w", err)
	}
	needed := model.FetchOptions{ConfigOnly: f.options.RandomWeights}
	if !f.weightsOnly {
		needed.BeforeWeights = checkTokenizer
	}
	dir, err := f.find(ctx, s, needed)
	if err != nil {
		return nil, err
	}
	opened := &openedModel{dir: dir}
	if opened.Model, err = model.Open(dir, f.options); err != nil {
		return nil, err
	}
	for _, warning := range opened.Warnings() {
		s.warnf("%s", warning)
	}
	if !f.weightsOnly {
		if opened.tokenizer, err = tokenizer.Open(dir); err != nil {
			_ = opened.Close()
			return nil, err
		}
	}
	return opened, nil
}
