package model

import (
	"errors"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// Extend makes room for at least size tokens, and adds ids to those that end a text.
// A new token's embedding is the mean of the others. Call it before anything uses m.
func (m *Model) Extend(size int, eos ...int32) error {
	if m.checkMade() != nil || m.closed {
		return errors.New("cannot extend a model that is not open")
	}
	config := m.Config()
	config.VocabularySize = max(config.VocabularySize, size)
	for _, id := range eos {
		if !slices.Contains(config.EOS, id) {
			config.EOS = append(config.EOS, id)
		}
	}
	if err := config.Validate(); err != nil {
		return err
	}
	if m.configKeys != nil && config.VocabularySize > m.config.VocabularySize {
		m.configKeys = textKeys(m.configKeys)
		m.configKeys["vocab_size"] = config.VocabularySize
	}
	network := graph.NetworkOf(m)
	for i, grown := range define(config).Params {
		if p := network.Params[i]; grown.Len() > p.Len() {
			addMeanRows(p, config.VocabularySize)
		}
	}
	m.config, network.Vocabulary = config, config.VocabularySize
	return nil
}

func addMeanRows(p *graph.Param, rows int) {
	makeWritable(p)
	old := p.Matrix()
	grown := dtype.Matrix{Type: p.Type, Data: make([]byte, p.Type.MatrixSize(rows, old.Cols)), Rows: rows, Cols: old.Cols}
	copy(grown.Data, old.Data)
	row, sums := make([]float32, old.Cols), make([]float64, old.Cols)
	for i := range old.Rows {
		old.Row(row, i)
		for col, v := range row {
			sums[col] += float64(v)
		}
	}
	for col, sum := range sums {
		row[col] = float32(sum / float64(old.Rows))
	}
	grown.SetRows(old.Rows, slices.Repeat(row, rows-old.Rows))
	p.Shape, p.Data = []int{rows, old.Cols}, grown.Data
}

// makeWritable changes a table of a GGUF file's few bits to Q8_0, whose rows can be written, and hold a new row well.
func makeWritable(p *graph.Param) {
	if !p.Type.Quantised() || !p.Type.InFiles() || p.Type == dtype.Q8_0 {
		return
	}
	old, values := p.Matrix(), make([]float32, p.Shape[1])
	p.Type, p.Data = dtype.Q8_0, make([]byte, dtype.Q8_0.MatrixSize(old.Rows, old.Cols))
	for row := range old.Rows {
		old.Row(values, row)
		p.Matrix().SetRows(row, values)
	}
}
