package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/hub"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/model"
)

func init() { commands = append(commands, newExportCommand) }

type exportOptions struct {
	model        modelFlags
	out, weights string
	overwrite    bool
}

func newExportCommand(s *streams) *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export --out FILE.gguf|DIR",
		Short: "Write a model as GGUF, for llama.cpp and Ollama, or as a Hugging Face folder",
		Example: `  minigpt export -m runs/book --out book.gguf --weights int8
  minigpt export -m model.gguf --out folder
  minigpt export -m runs/adapter --out merged   # an adapter is merged into its base`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runExport(cmd.Context(), s, &o) },
	}
	o.model.register(cmd)
	o.model.tokenizerOnly = false
	cmd.Flags().StringVar(&o.out, "out", "", "a file whose name ends in .gguf, or else a folder")
	cmd.Flags().StringVar(&o.weights, "weights", "auto", "auto (as stored), f32 or bf16; for GGUF also int8 (Q8_0) or int4 (Q4_0)")
	cmd.Flags().BoolVar(&o.overwrite, "overwrite", false, "replace what is at --out")
	return cmd
}

func hasGGUFName(path string) bool { return strings.EqualFold(filepath.Ext(path), ".gguf") }

func (o *exportOptions) toGGUF() bool { return hasGGUFName(o.out) }

func (o *exportOptions) check() error {
	conversion, err := dtype.ParseConversion(o.weights)
	switch {
	case o.out == "":
		return usageErrorf("name a .gguf file or a folder with --out")
	case err != nil:
		return usageErrorf("--weights %w", err)
	case conversion != nil && conversion.Quantised() && !o.toGGUF():
		return usageErrorf("a folder cannot hold %s weights; choose f32 or bf16, or end --out in .gguf", o.weights)
	case hasGGUFName(filepath.Clean(o.out)) != o.toGGUF():
		return usageErrorf("%s names a folder as if it were a GGUF file; end --out in .gguf for a file, or choose another name", o.out)
	case !slices.Equal(gguf.Parts(o.out), []string{o.out}):
		return usageErrorf("%s is named as a part of a split set, and export writes one whole file; choose another --out", o.out)
	}
	return nil
}

// checkOut refuses to replace what must stay, above all the model at source.
func (o *exportOptions) checkOut(source string) error {
	if inside, err := hub.InCache(o.out); err != nil {
		return err
	} else if inside {
		return usageErrorf("%s is inside the cache of downloaded models, which export never changes; choose another --out", o.out)
	}
	info, err := os.Stat(o.out)
	if err != nil {
		return nil //nolint:nilerr // nothing is there to lose, and writing reports any other fault
	}
	entries, _ := os.ReadDir(o.out)
	isRun := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "resume.state" || e.Name() == "metrics.jsonl" })
	base, noBase := peft.BasePath(source)
	switch {
	case source != "" && shareAFile(o.out, source):
		return usageErrorf("%s holds the model to export; choose another --out", o.out)
	case source != "" && noBase == nil && shareAFile(o.out, base):
		return usageErrorf("%s holds the adapter's base model; choose another --out", o.out)
	case info.IsDir() == o.toGGUF():
		return fmt.Errorf("%s is in the way, since GGUF is a file and any other export a folder; choose another --out", o.out)
	case isRun:
		return fmt.Errorf("%s holds a run, which export never replaces; choose another --out", o.out)
	case !o.overwrite && (o.toGGUF() || len(entries) > 0):
		return fmt.Errorf("%s already exists; replace it with --overwrite, or choose another --out", o.out)
	}
	return nil
}

// shareAFile reports whether two models have a file in common, by whatever links.
func shareAFile(a, b string) bool {
	others := modelFiles(b)
	return slices.ContainsFunc(modelFiles(a), func(file fs.FileInfo) bool {
		return slices.ContainsFunc(others, func(other fs.FileInfo) bool { return os.SameFile(file, other) })
	})
}

// modelFiles are the parts of a GGUF file, or a folder's files less any GGUF that lies among them.
func modelFiles(path string) (files []fs.FileInfo) {
	paths := gguf.Parts(path)
	entries, _ := os.ReadDir(filepath.Clean(path)) // a file has none
	for _, entry := range entries {
		if !hasGGUFName(entry.Name()) {
			paths = append(paths, filepath.Join(path, entry.Name()))
		}
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			files = append(files, info)
		}
	}
	return files
}

func runExport(ctx context.Context, s *streams, o *exportOptions) error {
	if err := o.check(); err != nil {
		return err
	}
	o.out = filepath.Clean(o.out) // as joining a file's name to it would
	if err := o.checkOut(o.model.name); err != nil {
		return err
	}
	if !o.toGGUF() {
		o.model.options.Weights = o.weights
	}
	m, err := o.model.open(ctx, s)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := o.checkOut(m.dir); err != nil { // only now is the newest run or a download known
		return err
	}
	if o.toGGUF() {
		err = exportGGUF(ctx, m, o)
	} else {
		err = exportFolder(s, m, o.out)
	}
	if err != nil {
		return err
	}
	return s.printText(fmt.Sprintf("Wrote %s.\n", human.EscapeLine(o.out)))
}

func exportGGUF(ctx context.Context, m *openedModel, o *exportOptions) error {
	metadata, err := (*bpe.Tokenizer)(m.tokenizer).GGUF(m.Config().VocabularySize)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(o.out), 0o777)
	}
	if err != nil {
		return err
	}
	metadata["general.name"] = strings.TrimSuffix(filepath.Base(o.out), filepath.Ext(o.out))
	return atomicfile.Write(o.out, func(w io.Writer) error { return m.WriteGGUF(ctx, w, o.weights, metadata) })
}

func exportFolder(s *streams, m *openedModel, dir string) error {
	weights := m.Model
	if graph.NetworkOf(weights).WeightType().Quantised() {
		s.notef("A folder cannot hold quantised weights, so they are widened to bf16.")
		var err error
		if weights, err = model.Open(m.dir, model.Options{Weights: "bf16"}); err != nil {
			return err
		}
		defer weights.Close()
	}
	// The model goes last, so that a folder that has its config.json is complete.
	if err := errors.Join(os.MkdirAll(dir, 0o777), tokenizerfiles.RemoveStale(dir)); err != nil {
		return err
	}
	if err := m.tokenizer.Save(dir); err != nil {
		return err
	}
	return weights.Save(dir)
}
