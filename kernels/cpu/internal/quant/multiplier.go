package quant

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
)

const (
	// A task takes up to taskRows rows through about taskBytes of weights.
	taskRows  = 16 * tileRows
	taskBytes = 64 << 10
	// quantizeRows is how many rows are worth handing to another thread to round.
	quantizeRows = 16
	// streamAhead is how far a single tile prefetches ahead of itself, in bytes.
	streamAhead = 2 << 10
)

// Product is Y = x·Weightsᵀ + Bias + Addend.
type Product struct {
	Weights dtype.Matrix // of dtype.Int8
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
	scales                    []float32

	// The call under way.
	x                                gemm.Matrix
	rows, cols, blocks               int
	products                         []Product
	panels, rowParts, partsOfColumns int
}

type workspace struct {
	tile tile // here because it would escape from the stack
	edge [tileRows * dtype.PanelRows]float32
	_    [64]byte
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

// Reserve makes room for an x of this size.
func (m *Multiplier) Reserve(rows, cols int) {
	if count := rows * ceilDiv(cols, dtype.BlockCols) * dtype.BlockCols; len(m.integers) < count {
		m.integers = make([]int16, count)
	}
	if len(m.scales) < rows {
		m.scales = make([]float32, rows)
	}
}

// Multiply computes products of the same rows of x, whose results do not overlap.
func (m *Multiplier) Multiply(x gemm.Matrix, rows int, products []Product) {
	m.x, m.rows, m.cols, m.products = x, rows, products[0].Weights.Cols, products
	m.blocks, m.panels = ceilDiv(m.cols, dtype.BlockCols), 0
	for i := range products {
		m.panels += ceilDiv(products[i].Weights.Rows, dtype.PanelRows)
	}
	m.pool.Run(ceilDiv(rows, quantizeRows), m.quantizeTask)

	parts, threads := ceilDiv(m.panels*dtype.Int8.MatrixSize(1, m.cols), taskBytes), m.pool.Size()
	if parts > 1 || rows > tileRows {
		parts = min(m.panels, ceilDiv(parts, threads)*threads)
	}
	m.rowParts, m.partsOfColumns = ceilDiv(rows, taskRows), parts
	m.pool.Run(m.rowParts*parts, m.computeTask)
	m.x, m.products = gemm.Matrix{}, nil
}

func (m *Multiplier) quantizePart(_, index int) {
	stride := m.blocks * dtype.BlockCols
	for row := index * quantizeRows; row < min(m.rows, (index+1)*quantizeRows); row++ {
		m.scales[row] = m.quantize(m.integers[row*stride:][:stride], m.x.Row(row, m.cols))
	}
}

func (m *Multiplier) computePart(worker, index int) {
	rowPart, part := index/m.partsOfColumns, index%m.partsOfColumns
	row, rowEnd := rowPart*m.rows/m.rowParts, (rowPart+1)*m.rows/m.rowParts
	from, to := part*m.panels/m.partsOfColumns, (part+1)*m.panels/m.partsOfColumns
	for i := range m.products {
		panels := ceilDiv(m.products[i].Weights.Rows, dtype.PanelRows)
		for panel := max(from, 0); panel < min(to, panels); panel++ {
			m.computePanel(&m.workspaces[worker], &m.products[i], panel, row, rowEnd)
		}
		from, to = from-panels, to-panels
	}
}

// computePanel takes tiles of rows through one panel. Between them they prefetch the next.
func (m *Multiplier) computePanel(w *workspace, p *Product, panel, row, rowEnd int) {
	const pairs = dtype.BlockCols / 2
	size, stride := m.blocks*dtype.BlockSize, m.blocks*dtype.BlockCols
	col, t, tiles := panel*dtype.PanelRows, &w.tile, ceilDiv(rowEnd-row, tileRows)
	cols := min(dtype.PanelRows, p.Weights.Rows-col)
	t.blocks, t.w = m.blocks, p.Weights.Data[panel*size:][:size]
	t.ahead, t.step = size, ceilDiv(dtype.BlockSize/pairs, tiles)
	if tiles == 1 {
		t.ahead = streamAhead
	}
	for ; tiles > 0; tiles-- {
		t.rows = ceilDiv(rowEnd-row, tiles)
		t.x, t.scales = m.integers[row*stride:][:t.rows*stride], m.scales[row:][:t.rows]
		t.y, t.yStride, t.bias, t.addend = w.edge[:], dtype.PanelRows, nil, nil
		if cols == dtype.PanelRows {
			t.y, t.yStride = span(p.Y, row, col, t.rows), p.Y.Stride
			t.addend, t.addendStride = span(p.Addend, row, col, t.rows), p.Addend.Stride
			t.bias = span(gemm.Matrix{Data: p.Bias}, 0, col, 1)
		}
		m.tiles[t.rows-1](t)
		if cols < dtype.PanelRows {
			w.storeEdge(p, row, col)
		}
		row += t.rows
		t.ahead += m.blocks * pairs * t.step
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
