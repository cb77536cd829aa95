package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/training"
)

func runsTable(runs []training.Summary) string {
	rows := [][]string{{"run", "status", "step", "best loss", "bits/byte", "model", "optimizer", "rate", "batch", "data"}}
	for _, run := range runs {
		step, loss, bits := human.Count(run.Step), "-", "-"
		if run.Status == "unfinished" {
			step += "/" + human.Count(run.Config.Steps)
		}
		if run.BestStep > 0 {
			loss, bits = fmt.Sprintf("%.4f", run.Loss), fmt.Sprintf("%.4f", run.BitsPerByte)
		}
		rows = append(rows, slices.Concat([]string{run.Dir, run.Status, step, loss, bits}, mainSettings(run)))
	}
	for i, differences := range otherDifferences(runs) {
		rows[i+1] = append(rows[i+1], differences)
	}
	return alignColumns(rows)
}

func mainSettings(run training.Summary) []string {
	c := run.Config
	if c == (training.Config{}) {
		return []string{"-", "-", "-", "-", "-"}
	}
	shape, data := fmt.Sprintf("%s %dx%d", c.Architecture, c.Layers, c.Width), "-"
	if run.Adapter {
		shape += " LoRA"
	} else if run.Init != "" {
		shape += " tuned"
	}
	if len(run.Data) > 0 {
		data = filepath.Base(run.Data[0])
	}
	if len(run.Data) > 1 {
		data += fmt.Sprintf(" +%d", len(run.Data)-1)
	}
	return []string{shape, c.Optimizer, fmt.Sprintf("%g", c.LearningRate), fmt.Sprintf("%dx%d", c.BatchSize, c.ContextLength), data}
}

// flatConfig has a registered architecture's keys among the others, as a config file has.
func flatConfig(c training.Config) (keys map[string]json.RawMessage) {
	own := c.Settings
	c.Settings = ""
	encoded, _ := json.Marshal(c) // it was read from JSON
	_ = json.Unmarshal(encoded, &keys)
	_ = json.Unmarshal([]byte(own), &keys) // most have none
	return keys
}

// otherDifferences gives each run the settings that tell it from those with the same main ones.
func otherDifferences(runs []training.Summary) []string {
	settings, alike := make([]map[string]json.RawMessage, len(runs)), map[string][]int{}
	for i, run := range runs {
		settings[i] = flatConfig(run.Config)
		delete(settings[i], "steps")
		if run.Init != "" {
			settings[i]["init"] = []byte(run.Init)
		}
		group := fmt.Sprintf("%q", mainSettings(run))
		alike[group] = append(alike[group], i)
	}
	differences := make([]string, len(runs))
	for _, group := range alike {
		for _, i := range group {
			for _, key := range slices.Sorted(maps.Keys(settings[i])) {
				if slices.ContainsFunc(group, func(j int) bool { return !bytes.Equal(settings[j][key], settings[i][key]) }) {
					differences[i] += key + "=" + strings.Trim(string(settings[i][key]), `"`) + " "
				}
			}
		}
	}
	return differences
}

// alignColumns goes by the width on a terminal, and keeps each row to one line.
func alignColumns(rows [][]string) string {
	widths := map[int]int{}
	for _, row := range rows {
		for i := range row {
			row[i] = human.EscapeLine(row[i])
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	var table strings.Builder
	for _, row := range rows {
		line := ""
		for i, cell := range row {
			line += cell + strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell)+2)
		}
		table.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return table.String()
}
