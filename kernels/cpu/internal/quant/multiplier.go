package quant

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hugepage"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
)

const (
	// A task takes up to taskRows rows through about taskBytes of weights. Long rows are fewer,
	// so that the second-level cache holds them.
	taskRows      = 12 * maxTileRows
	leastTaskRows = 48
	taskInputs    = 192 << 10
	taskBytes     = 64 << 10
	// quantizeRows is how many rows are worth handing to another thread to round.
	quantizeRows = 16
	// streamAhead is how far the kernels prefetch beyond what they are about to need, in bytes.
	streamAhead = 8 << 10
)

// Product is Y = x·Weightsᵀ + Bias + Addend.
type Product struct {
	Weights dtype.Matrix // of a quantised type
	Y       gemm.Matrix
	Bias    []float32   // optional
	Addend  gemm.Matrix // optional, and may be Y
}

// Multiplier computes products on a pool, for one caller at a time.
type Multiplier struct {
	*kernels
	pool                      *pool.Pool
	quantizeTask, computeTask pool.Task
	workspaces                []workspace
	integers                  []int16
	split                     []byte // for the matrix unit
	scales                    []float32
	inputs                    []inputRun

	// The call under way.
	x                                gemm.Matrix
	rows, cols, blocks               int
	byUnit                           bool // the matrix unit takes all whole sixteens of rows
	byRuns                           bool // the weights have GGUF's types
	products                         []Product
	panels, rowParts, partsOfColumns int
}

type workspace struct {
	tile   tile // here because it would escape from the stack
	edge   [max(maxTileRows, unitRows) * dtype.PanelRows]float32
	panel  []panelRun
	padded []byte // a copy of a partial last panel of a GGUF type
	_      [64]byte
}

// NewMultiplier returns a multiplier for the instruction set of this name, or in
// plain Go if it has no kernels for that.
func NewMultiplier(set string, p *pool.Pool) *Multiplier {
	sets := available()
	index := slices.IndexFunc(sets, func(k *kernels) bool { return k.name == set || k.name == "plain" })
	m := &Multiplier{kernels: sets[index], pool: p, workspaces: make([]workspace, p.Size())}
	m.quantizeTask, m.computeTask = m.quantizePart, m.computePart
	return m
}

// Reserve makes room for multiplying this many rows by weights.
func (m *Multiplier) Reserve(rows int, weights dtype.Matrix) {
	blocks := ceilDiv(weights.Cols, dtype.BlockCols)
	if weights.Type == dtype.Int8 {
		grow(&m.integers, rows*blocks*dtype.BlockCols)
		grow(&m.scales, rows)
		if m.unit == nil || !m.unit.granted() {
			m.unit = nil
			return
		}
		if size := rows / unitRows * blocks * unitBlockBytes; len(m.split) < size {
			m.split = hugepage.Alloc(size)
		}
	} else {
		grow(&m.inputs, rows*blocks)
	}
	for i := range m.workspaces {
		grow(&m.workspaces[i].panel, blocks)
		if weights.Rows%dtype.PanelRows > 0 && weights.Type != dtype.Int8 {
			grow(&m.workspaces[i].padded, weights.Type.MatrixSize(dtype.PanelRows, weights.Cols))
		}
	}
}

func grow[T any](memory *[]T, length int) {
	if len(*memory) < length {
		*memory = make([]T, length)
	}
}

// Multiply computes products of the same rows of x, whose results do not overlap. Their
// weights are all dtype.Int8, or any mixture of GGUF's types.
func (m *Multiplier) Multiply(x gemm.Matrix, rows int, products []Product) {
	m.x, m.rows, m.cols, m.products = x, rows, products[0].Weights.Cols, products
	typ := products[0].Weights.Type
	m.blocks, m.panels, m.byRuns = ceilDiv(m.cols, dtype.BlockCols), 0, typ != dtype.Int8
	for i := range products {
		m.panels += ceilDiv(products[i].Weights.Rows, dtype.PanelRows)
	}
	m.byUnit = m.unit != nil && !m.byRuns && rows >= unitRows
	m.pool.Run(ceilDiv(rows, quantizeRows), m.quantizeTask)

	parts, threads := ceilDiv(m.panels*typ.MatrixSize(dtype.PanelRows, m.cols), taskBytes), m.pool.Size()
	if parts > 1 || rows > maxTileRows {
		parts = min(m.panels, ceilDiv(parts, threads)*threads)
	}
	m.rowParts, m.partsOfColumns = ceilDiv(rows, min(max(taskInputs/m.cols, leastTaskRows), taskRows)), parts
	m.pool.Run(m.rowParts*parts, m.computeTask)
	m.x, m.products = gemm.Matrix{}, nil
}

func (m *Multiplier) quantizePart(_, index int) {
	stride := m.blocks * dtype.BlockCols
	for row := index * quantizeRows; row < min(m.rows, (index+1)*quantizeRows); row++ {
		if x := m.x.Row(row, m.cols); m.byRuns {
			m.roundRuns(m.inputs[row*m.blocks:][:m.blocks], x)
		} else {
			m.scales[row] = m.quantize(m.integers[row*stride:][:stride], x)
		}
		if m.byUnit && row < m.rows/unitRows*unitRows {
			m.unit.split(m.splitRows(row)[row%unitRows*2*dtype.BlockCols:], m.integers[row*stride:][:stride])
		}
	}
}

// splitRows is the sixteen that this row is in.
func (m *Multiplier) splitRows(row int) []byte {
	size := m.blocks * unitBlockBytes
	return m.split[row/unitRows*size:][:size]
}

// firstRow is where one of the parts starts.
func (m *Multiplier) firstRow(part int) int {
	if !m.byUnit {
		return part * m.rows / m.rowParts
	}
	return min(part*ceilDiv(m.rows, unitRows)/m.rowParts*unitRows, m.rows)
}

func (m *Multiplier) computePart(worker, index int) {
	rowPart, part := index/m.partsOfColumns, index%m.partsOfColumns
	row, rowEnd := m.firstRow(rowPart), m.firstRow(rowPart+1)
	from, to := part*m.panels/m.partsOfColumns, (part+1)*m.panels/m.partsOfColumns
	w := &m.workspaces[worker]
	for i := range m.products {
		p := &m.products[i]
		panels, panel := ceilDiv(p.Weights.Rows, dtype.PanelRows), max(from, 0)
		if whole := min(to, p.Weights.Rows/dtype.PanelRows); m.rows == 1 && panel < whole && m.runs[p.Weights.Type].stream != nil {
			m.stream(&w.tile, p, panel*dtype.PanelRows, whole*dtype.PanelRows)
			panel = whole
		}
		for ; panel < min(to, panels); panel++ {
			m.computePanel(w, p, panel, row, rowEnd)
		}
		from, to = from-panels, to-panels
	}
}

// stream computes these columns of the only row.
func (m *Multiplier) stream(t *tile, p *Product, from, to int) {
	t.blocks, t.inputs, t.outputs, t.rowBytes = m.blocks, m.inputs[:m.blocks], to-from, p.Weights.Type.MatrixSize(1, m.cols)
	t.w, t.y, t.bias, t.addend = p.Weights.Data[from*t.rowBytes:to*t.rowBytes], p.Y.Data[from:to], nil, nil
	if p.Bias != nil {
		t.bias = p.Bias[from:to]
	}
	if p.Addend.Data != nil {
		t.addend = p.Addend.Data[from:to]
	}
	t.ahead = max(streamAhead, dtype.PanelRows*t.rowBytes*3/2)
	m.runs[p.Weights.Type].stream(t)
}

// loadPanel points w's tile at a panel. It returns the kernels for that by rows-1.
func (m *Multiplier) loadPanel(w *workspace, weights dtype.Matrix, panel int) []func(*tile) {
	t, size := &w.tile, weights.Type.MatrixSize(dtype.PanelRows, m.cols)
	t.blocks = m.blocks
	if !m.byRuns {
		if t.w = weights.Data[panel*size:][:size]; m.byUnit {
			t.panel = w.panel[:m.blocks]
			m.unit.unpack(t)
		}
		return m.tiles
	}
	if t.w = weights.Data[panel*size:]; (panel+1)*dtype.PanelRows > weights.Rows {
		copy(w.padded, t.w)
		t.w = w.padded
	}
	t.w, t.panel, t.rowBytes = t.w[:size], w.panel[:m.blocks], size/dtype.PanelRows
	m.runs[weights.Type].unpack(t)
	return m.runs[weights.Type].tiles
}

// computePanel takes tiles of rows through one panel. Between them they prefetch the next.
func (m *Multiplier) computePanel(w *workspace, p *Product, panel, row, rowEnd int) {
	kernels, prefetches := m.loadPanel(w, p.Weights, panel), m.blocks*blockPrefetches
	unitEnd := row
	if m.byUnit {
		unitEnd += (rowEnd - row) / unitRows * unitRows
	}
	col, t, tiles := panel*dtype.PanelRows, &w.tile, (unitEnd-row)/unitRows+ceilDiv(rowEnd-unitEnd, len(kernels))
	cols, stride := min(dtype.PanelRows, p.Weights.Rows-col), m.blocks*dtype.BlockCols
	t.ahead, t.step = streamAhead, ceilDiv(len(t.w), prefetches*tiles)
	if tiles > 1 || m.byRuns || m.byUnit { // the next panel is needed all at once
		t.ahead += len(t.w)
	}
	for ; tiles > 0; tiles-- {
		if t.rows = ceilDiv(rowEnd-row, tiles); row < unitEnd {
			t.rows = unitRows
		}
		if m.byRuns {
			t.inputs = m.inputs[row*m.blocks:][:t.rows*m.blocks]
		} else {
			t.x, t.scales = m.integers[row*stride:][:t.rows*stride], m.scales[row:][:t.rows]
		}
		t.y, t.yStride, t.bias, t.addend = w.edge[:], dtype.PanelRows, nil, nil
		if cols == dtype.PanelRows {
			t.y, t.yStride = span(p.Y, row, col, t.rows), p.Y.Stride
			t.addend, t.addendStride = span(p.Addend, row, col, t.rows), p.Addend.Stride
			t.bias = span(gemm.Matrix{Data: p.Bias}, 0, col, 1)
		}
		if row < unitEnd {
			m.unit.tile(t, m.splitRows(row))
		} else {
			kernels[t.rows-1](t)
		}
		if cols < dtype.PanelRows {
			w.storeEdge(p, row, col)
		}
		row += t.rows
		t.ahead += prefetches * t.step
	}
}

// span is the memory of a tile in m, if m is present. It panics if m is too small.
func span(m gemm.Matrix, row, col, rows int) []float32 {
	if m.Data == nil {
		return nil
	}
	return m.Data[row*m.Stride+col : (row+rows-1)*m.Stride+col+dtype.PanelRows]
}

// storeEdge finishes a tile of the partial last panel.
func (w *workspace) storeEdge(p *Product, row, col int) {
	for i := range w.tile.rows {
		for j, sum := range w.edge[i*dtype.PanelRows:][:p.Weights.Rows-col] {
			if p.Bias != nil {
				sum += p.Bias[col+j]
			}
			if p.Addend.Data != nil {
				sum += p.Addend.From(row+i, col).Data[j]
			}
			p.Y.From(row+i, col).Data[j] = sum
		}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
