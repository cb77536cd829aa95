package model

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// typeFor is the type that p takes in a model of the given type.
func (c Config) typeFor(p *graph.Param, typ dtype.Type) dtype.Type {
	_, inputs := outputsByInputs(p)
	_, blockCols := typ.Block()
	switch {
	case !typ.Quantised():
		return typ
	case !p.Role.IsMatrix():
		return dtype.F32
	case slices.Contains(c.family().unquantised, p.Role):
		return dtype.F16
	case typ.InFiles() && inputs%blockCols != 0: // GGUF's types do not pad their rows
		return dtype.F16
	case typ == dtype.Q4_0 && p.Role != graph.Hidden: // four bits cost embeddings and heads the most
		return dtype.Q8_0
	}
	return typ
}

// outputsByInputs is p's shape with a row for each output, as a quantised matrix always has it.
func outputsByInputs(p *graph.Param) (rows, cols int) {
	rows, cols = p.Dims()
	if p.Transposed {
		return cols, rows
	}
	return rows, cols
}

func sizeOf(p *graph.Param) int { return p.Type.MatrixSize(outputsByInputs(p)) }

// chunkLength keeps each block of a quantised matrix within one chunk.
func chunkLength(p *graph.Param) int {
	if !p.Type.Quantised() {
		return chunkElements
	}
	rows, cols := p.Type.Block()
	if p.Transposed {
		rows = cols
	}
	unit := rows * p.Shape[1]
	return max(1, chunkElements/unit) * unit
}

// finishQuantising records that the quantised matrices, now filled, are no longer transposed.
func finishQuantising(params []*graph.Param) {
	for _, p := range params {
		if p.Type.Quantised() && p.Transposed {
			p.Transposed = false
			slices.Reverse(p.Shape)
		}
	}
}

// converter is one goroutine's memory for changing the type of chunks.
type converter struct {
	raw  []byte
	wide []float32
}

// fill sets part to the elements of type from that read supplies.
func (c *converter) fill(part chunk, from dtype.Type, read func([]byte) error) error {
	if from == part.Type {
		return read(part.bytes())
	}
	count := part.end - part.start
	if len(c.wide) < count {
		c.raw, c.wide = dtype.Bytes(make([]uint32, count)), make([]float32, count)
	}
	raw, wide := c.raw[:from.MatrixSize(1, count)], c.wide[:count]
	if err := read(raw); err != nil {
		return err
	}
	from.Decode(wide, raw)
	rows, cols := outputsByInputs(part.Param)
	switch matrix := (dtype.Matrix{Type: part.Type, Data: part.Data, Rows: rows, Cols: cols}); {
	case !part.Type.Quantised():
		part.Type.Encode(part.bytes(), wide)
	case part.Transposed:
		matrix.SetColumns(part.start/rows, wide)
	default:
		matrix.SetRows(part.start/cols, wide)
	}
	return nil
}
