package training

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestSummariesFollowARun(t *testing.T) {
	options := toyRun(t)
	stopAt(t, 1, Train, options)
	if got := must(Summarize(options.Dir)); got.Status != "unfinished" || got.Step != 1 || got.BestStep != 0 || got.Problem != "" {
		t.Errorf("before a validation: %+v", got)
	}
	if _, leftOut := PlotRuns([]string{options.Dir}); len(leftOut) != 1 {
		t.Error("a run with no validation was plotted")
	}
	result := must(Resume(t.Context(), cpu(t, 1), Options{Dir: options.Dir}))
	want := func(status, problem string, adapter bool) {
		t.Helper()
		got := must(Summarize(options.Dir))
		if got.Status != status || got.Problem != problem || got.Adapter != adapter || got.Step != 12 ||
			got.BestStep != result.BestStep || got.Loss != result.Best.Loss || got.BitsPerByte != result.Best.BitsPerByte {
			t.Errorf("got %+v, want %s and %q with %+v", got, status, problem, result)
		}
	}
	want("finished", "", false)
	check(t, os.Remove(filepath.Join(options.Dir, weightsFile)))
	want("finished", "its weights are missing", false)
	check(t, os.Remove(filepath.Join(options.Dir, stateFile)))
	want("unreadable", "it has no resume.state", false)
}

func TestSummariesOfReleasedRuns(t *testing.T) {
	for _, dir := range []string{"testdata/state-v1", "testdata/state-v1-finetune", "testdata/state-v2"} {
		if got := must(Summarize(dir)); got.Status != "unfinished" || got.Step != 3 || got.Config.Steps != 6 || got.Config.Optimizer != adamW {
			t.Errorf("got %+v", got)
		}
	}
}

func TestOtherProgramsFoldersAreNotRuns(t *testing.T) {
	for name, content := range map[string]string{
		weightsFile: "", "adapter_config.json": `{"r": 8}`,
		metricsFile: `{"step": 3, "val_loss": 2}` + "\n[1]\nnull\n" + `{"step": 4, "val_loss": 1, "val_bits_per_byte": 1e308}`,
	} {
		if got, err := Summarize(filepath.Dir(writeFile(t, name, content))); !errors.Is(err, ErrNotARun) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
