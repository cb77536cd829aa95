package training

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/training/internal/plot"
)

// A record is one line of metrics.jsonl.
type record struct {
	Step           int      `json:"step"`
	Tokens         int64    `json:"tokens"`
	Loss           float64  `json:"loss"` // the mean since the last line
	LearningRate   float64  `json:"learning_rate"`
	GradNorm       float64  `json:"grad_norm"`
	ValLoss        *float64 `json:"val_loss,omitempty"`
	ValBitsPerByte *float64 `json:"val_bits_per_byte,omitempty"`
}

// MarshalJSON gives step 0, a fine-tune's first validation, no figures of training.
func (r record) MarshalJSON() ([]byte, error) {
	if r.Step == 0 {
		return json.Marshal(map[string]any{"step": 0, "tokens": 0, "val_loss": r.ValLoss, "val_bits_per_byte": r.ValBitsPerByte})
	}
	type plain record
	return json.Marshal(plain(r))
}

// readRecords skips damaged lines, such as one that a full disk cut short.
func readRecords(dir string) ([]record, error) {
	data, err := os.ReadFile(filepath.Join(dir, metricsFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []record
	for line := range bytes.Lines(data) {
		var r record
		if json.Unmarshal(line, &r) == nil {
			records = append(records, r)
		}
	}
	return records, nil
}

// rewindRecords drops the lines after a step, which a resumed run writes again.
func rewindRecords(dir string, step int) error {
	records, err := readRecords(dir)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, metricsFile), func(w io.Writer) error {
		for _, r := range records {
			if r.Step > step {
				break
			}
			if err := json.NewEncoder(w).Encode(r); err != nil {
				return err
			}
		}
		return nil
	})
}

func appendRecord(dir string, r record) error {
	file, err := os.OpenFile(filepath.Join(dir, metricsFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	err = json.NewEncoder(file).Encode(r)
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	return err
}

func writePlot(dir string) error {
	records, err := readRecords(dir)
	if err != nil {
		return err
	}
	training, validation := plot.Series{Name: "training"}, plot.Series{Name: "validation", Marked: true}
	title := "Loss"
	var best record
	for _, r := range records {
		if r.Step > 0 {
			training.Points = append(training.Points, plot.Point{X: float64(r.Step), Y: r.Loss})
		}
		if r.ValLoss == nil || r.ValBitsPerByte == nil {
			continue
		}
		validation.Points = append(validation.Points, plot.Point{X: float64(r.Step), Y: *r.ValLoss})
		if r.Step > 0 && (best.ValLoss == nil || *r.ValLoss < *best.ValLoss) {
			best = r
			title = fmt.Sprintf("Best validation loss %.4f (%.3f bits per byte) at step %d", *r.ValLoss, *r.ValBitsPerByte, r.Step)
		}
	}
	chart := plot.Chart{Title: title, XLabel: "step", YLabel: "loss, nats a token", Series: []plot.Series{training, validation}}
	return atomicfile.WriteBytes(filepath.Join(dir, plotFile), chart.SVG())
}
