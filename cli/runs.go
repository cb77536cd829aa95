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
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/training"
)

func init() { commands = append(commands, newRunsCommand) }

type runsOptions struct {
	plot string
	json bool
}

func newRunsCommand(s *streams) *cobra.Command {
	var o runsOptions
	cmd := &cobra.Command{
		Use:   "runs [DIR...]",
		Short: "List runs with their settings and best loss, and plot them together",
		Example: `  minigpt runs
  minigpt runs runs/small runs/wide --plot both.svg`,
		RunE: func(cmd *cobra.Command, dirs []string) error {
			if cmd.Flags().Changed("plot") && !strings.EqualFold(filepath.Ext(o.plot), ".svg") {
				return usageErrorf("--plot writes SVG, so name a file that ends in .svg, not %q", o.plot)
			}
			return listRuns(cmd.Context(), s, &o, dirs)
		},
	}
	cmd.Flags().StringVar(&o.plot, "plot", "", "draw their validation losses in this SVG `FILE`")
	cmd.Flags().BoolVar(&o.json, "json", false, "print a JSON object for each run")
	return cmd
}

func listRuns(ctx context.Context, s *streams, o *runsOptions, dirs []string) error {
	place := strings.Join(dirs, " or ")
	if len(dirs) == 0 {
		place = "./" + runsFolder
		if _, err := os.Stat(runsFolder); !errors.Is(err, fs.ErrNotExist) {
			dirs = []string{runsFolder}
		}
	}
	runs, foreign, err := findRuns(ctx, dirs)
	if err != nil {
		return err
	}
	if len(foreign) > 0 {
		s.notef("Left out %s with no run (the first: %s).", human.Plural(len(foreign), "folder"), human.EscapeLine(foreign[0]))
	}
	switch {
	case len(runs) == 0:
		s.notef("There is no run under %s; make one with '%s train', or name another folder.", human.EscapeLine(place), programName())
	case !o.json:
		err = s.printText(runsTable(runs))
	}
	for _, run := range runs {
		var shown any = run
		if run.Config.Settings != "" {
			shown = struct {
				training.Summary
				Config any `json:"config"`
			}{run, flatConfig(run.Config)}
		}
		if o.json && err == nil {
			err = s.printJSON(shown)
		}
		if run.Problem != "" {
			s.warnf("%s", human.EscapeLine(run.Dir+": "+run.Problem))
		}
	}
	if err != nil || o.plot == "" {
		return err
	}
	return plotRuns(s, o.plot, runs)
}

// findRuns takes each of dirs as a run, or else as a folder of them.
func findRuns(ctx context.Context, dirs []string) (runs []training.Summary, foreign []string, err error) {
	add := func(dir string) bool {
		run, err := training.Summarize(dir)
		if err == nil && !slices.ContainsFunc(runs, func(r training.Summary) bool { return r.Dir == dir }) {
			runs = append(runs, run)
		}
		return err == nil
	}
	for _, dir := range dirs {
		if info, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
			return nil, nil, fmt.Errorf("%q is not a folder; name a run's folder, or one that holds runs", dir)
		}
		if add(filepath.Clean(dir)) {
			continue
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot list the runs: %w", err)
		}
		for _, entry := range entries {
			if err := ctx.Err(); err != nil {
				return nil, nil, err
			}
			inner := filepath.Join(dir, entry.Name())
			if info, err := os.Stat(inner); err == nil && info.IsDir() && !add(inner) {
				foreign = append(foreign, inner)
			}
		}
	}
	return runs, foreign, nil
}

func plotRuns(s *streams, path string, runs []training.Summary) error {
	var dirs []string
	for _, run := range runs {
		dirs = append(dirs, run.Dir)
	}
	svg, leftOut := training.PlotRuns(dirs)
	if len(leftOut) == len(dirs) {
		return errors.New("there is no validation loss to plot; train until a run has one")
	}
	for _, dir := range leftOut {
		s.warnf("%s has no validation loss to plot", human.EscapeLine(dir))
	}
	err := atomicfile.WriteThrough(path, func(w io.Writer) error {
		_, err := w.Write(svg)
		return err
	})
	if err == nil {
		s.notef("Plotted %s in %s.", human.Plural(len(dirs)-len(leftOut), "run"), human.EscapeLine(path))
	}
	return err
}
