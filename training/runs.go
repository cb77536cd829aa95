package training

import (
	"cmp"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/training/internal/plot"
)

// ErrNotARun is [Summarize]'s answer for a folder that no run has written.
var ErrNotARun = errors.New("it is not a run's folder")

// Summary describes a run as its last checkpoint left it.
type Summary struct {
	Dir string `json:"folder"`
	// Status is "finished", "unfinished", or "unreadable" if it cannot be resumed. Such a run has
	// only what its metrics say.
	Status string `json:"status"`
	// Problem says what is wrong with the folder, if anything.
	Problem string `json:"problem,omitempty"`
	Step    int    `json:"step"`
	// These three are zero before the first validation.
	BestStep    int     `json:"best_step,omitzero"`
	Loss        float64 `json:"val_loss,omitzero"`
	BitsPerByte float64 `json:"val_bits_per_byte,omitzero"`

	// Config has its defaults filled in.
	Config Config   `json:"config,omitzero"`
	Data   []string `json:"data,omitempty"`
	Init   string   `json:"init,omitempty"`
	// Adapter marks a LoRA run.
	Adapter bool `json:"adapter,omitzero"`
}

// holdsFile is false for a pipe, which reading would wait on.
func holdsFile(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return err == nil && info.Mode().IsRegular()
}

// Summarize reads no weights and takes no lock, so it is quick and safe while the run goes on.
func Summarize(dir string) (Summary, error) {
	summary := Summary{Dir: dir, Status: "unreadable", Adapter: holdsFile(dir, peft.ConfigFile)}
	if !holdsFile(dir, stateFile) {
		summary.Problem = "it has no " + stateFile
		if summary.takeMetrics(); summary.BestStep == 0 && !holds(dir, lockFile) {
			return Summary{}, ErrNotARun
		}
		return summary, nil
	}
	s, err := readState(dir)
	if err != nil {
		summary.Problem = cmp.Or(errors.Unwrap(err), err).Error() // the cause, without the advice on resuming
		summary.takeMetrics()
		return summary, nil
	}
	summary.Status, summary.Step, summary.BestStep = "unfinished", s.Step, s.BestStep
	summary.Loss, summary.BitsPerByte = s.Best.Loss, s.Best.BitsPerByte
	summary.Config, summary.Data, summary.Init = s.Config.explicit(), s.Data.Paths, s.Init
	if s.finished() {
		summary.Status = "finished"
		if !holdsFile(dir, weightsFile) && !holdsFile(dir, peft.WeightsFile) {
			summary.Problem = "its weights are missing"
		}
	}
	return summary, nil
}

// plausibleRecords are those that a run could have written.
func plausibleRecords(dir string) []record {
	if !holdsFile(dir, metricsFile) {
		return nil
	}
	records, _ := readRecords(dir) // a file that cannot be read is as good as none
	return slices.DeleteFunc(records, func(r record) bool {
		return r.Step < 0 || r.Step > maxSteps || (r.ValLoss == nil) != (r.ValBitsPerByte == nil) ||
			r.ValLoss != nil && math.Abs(*r.ValBitsPerByte) > math.MaxFloat32
	})
}

func (s *Summary) takeMetrics() {
	for _, r := range plausibleRecords(s.Dir) {
		s.Step = max(s.Step, r.Step)
		if r.Step > 0 && r.ValLoss != nil && (s.BestStep == 0 || *r.ValLoss < s.Loss) {
			s.BestStep, s.Loss, s.BitsPerByte = r.Step, *r.ValLoss, *r.ValBitsPerByte
		}
	}
}

// PlotRuns draws the validation losses of the runs in dirs as SVG, in bits per byte so that their
// tokenizers may differ. It also returns the folders that have none to draw.
func PlotRuns(dirs []string) (svg []byte, leftOut []string) {
	chart := plot.Chart{Title: "Validation loss", XLabel: "step", YLabel: "bits per byte", LegendBelow: true}
	for _, dir := range dirs {
		series := plot.Series{Name: dir, Marked: true}
		for _, r := range plausibleRecords(dir) {
			if r.ValBitsPerByte != nil {
				series.Points = append(series.Points, plot.Point{X: float64(r.Step), Y: *r.ValBitsPerByte})
			}
		}
		if len(series.Points) == 0 {
			leftOut = append(leftOut, dir)
		} else {
			chart.Series = append(chart.Series, series)
		}
	}
	return chart.SVG(), leftOut
}
