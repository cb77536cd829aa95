// Package gemm multiplies matrices. A [Workspace] does so on one thread, and a
// [Multiplier] shares a [Product] among a pool's. The left operand and the result
// are float32; the right operand may be of any storage format. How a product is
// divided never changes a bit of its result.
package gemm

import (
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hugepage"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

// Matrix is float32 rows, Stride elements apart.
type Matrix struct {
	Data   []float32
	Stride int
}

// From is the part of m that starts at this element. An absent matrix stays absent.
func (m Matrix) From(row, col int) Matrix {
	if m.Data != nil {
		m.Data = m.Data[row*m.Stride+col:]
	}
	return m
}

// Row is the first cols elements of a row.
func (m Matrix) Row(row, cols int) []float32 { return m.Data[row*m.Stride:][:cols] }

// Stored is m as a right operand.
func (m Matrix) Stored() simd.Stored {
	return simd.Stored{Data: dtype.Bytes(m.Data), Type: dtype.F32, Stride: m.Stride}
}

// Panels is a right operand laid out as simd.Tile.B, readable up to a whole last panel.
type Panels struct {
	Data                []float32
	Stride, PanelStride int
}

// Block is C[M,N] = A[M,K]·B + Bias + Addend with B in panels.
type Block struct {
	M, N, K     int
	A           Matrix
	ATransposed bool // A is stored as [K,M]
	B           Panels
	C           Matrix
	Bias        []float32 // optional
	Addend      Matrix    // optional, and may be C

	// Triangle lets a product skip the tiles that causal attention has no use for.
	Triangle Triangle
	// Diagonal is where the triangle's edge meets the first row.
	Diagonal int
}

// Triangle is a part of a product to compute. It is rounded out to whole tiles.
type Triangle uint8

const (
	// Whole is all of the product.
	Whole Triangle = iota
	// LowerC needs only C[i,j] with j ≤ Diagonal+i. N must be whole panels.
	LowerC
	// LowerA takes A[i,k] to be zero for k > Diagonal+i.
	LowerA
	// UpperA takes a transposed A[i,k] to be zero for k < Diagonal+i.
	UpperA
)

// Workspace is one thread's memory for products.
type Workspace struct {
	set                *simd.Set
	tile               simd.Tile // here because it would escape from the stack
	panels, band, edge []float32
}

// NewWorkspace returns a workspace that computes with set.
func NewWorkspace(set *simd.Set) *Workspace {
	return &Workspace{
		set:    set,
		panels: Aligned(blockFloats),
		band:   Aligned(simd.BandRows / set.TileRows * set.StripLen(maxBandDepth)),
		edge:   Aligned(set.TileRows * set.TileCols),
	}
}

// Aligned returns zeros that start on a cache line.
func Aligned(count int) []float32 { return dtype.View[float32](hugepage.Alloc(4 * count)) }

// Pack lays out b[k,n], or b[n,k] when transposed, in dst. It takes k rows of n
// rounded up to whole panels.
func (w *Workspace) Pack(dst []float32, b simd.Stored, transposed bool, k, n int) Panels {
	if transposed {
		w.set.PackTransposed(dst, b, k, n)
	} else {
		w.set.Pack(dst, b, k, n)
	}
	return Panels{Data: dst, Stride: w.set.TileCols, PanelStride: k * w.set.TileCols}
}

// Multiply computes b, reading A where it lies.
func (w *Workspace) Multiply(b *Block) { w.multiply(b, false) }

func (w *Workspace) multiply(b *Block, packA bool) {
	set, t := w.set, &w.tile
	panels := b.N / set.TileCols
	t.Depth, t.ATransposed, t.BStride, t.PanelStride = b.K, b.ATransposed, b.B.Stride, b.B.PanelStride
	for row := 0; row < b.M; row += set.TileRows {
		t.Rows = min(set.TileRows, b.M-row)
		skip := 0
		switch b.Triangle {
		case LowerC:
			t.Panels = min(panels, ceilDiv(b.Diagonal+row+t.Rows, set.TileCols))
		case LowerA:
			t.Panels, t.Depth = panels, min(b.K, b.Diagonal+row+t.Rows)
		case UpperA:
			skip = max(0, b.Diagonal+row)
			t.Panels, t.Depth = panels, b.K-skip
		case Whole:
			t.Panels = panels
		}
		t.B = b.B.Data[skip*b.B.Stride:]
		switch {
		case packA:
			if row%simd.BandRows == 0 {
				set.PackBand(w.band, b.A.Data[row:], b.A.Stride, b.K, min(simd.BandRows, b.M-row))
			}
			t.A, t.AStride = w.band[row%simd.BandRows/set.TileRows*set.StripLen(b.K):], set.TileRows
		case b.ATransposed:
			t.A, t.AStride = b.A.Data[skip*b.A.Stride+row:], b.A.Stride
		default:
			t.A, t.AStride = b.A.Data[row*b.A.Stride:], b.A.Stride
		}
		if panels > 0 {
			t.Bias = b.Bias
			t.C, t.CStride = b.C.Data[row*b.C.Stride:], b.C.Stride
			t.Addend, t.AddendStride = b.Addend.From(row, 0).Data, b.Addend.Stride
			set.Multiply(t)
		}
		if panels*set.TileCols < b.N {
			w.multiplyEdge(b, row, panels)
		}
	}
}

// multiplyEdge finishes the current tile's rows with the partial last panel.
func (w *Workspace) multiplyEdge(b *Block, row, panel int) {
	set, t := w.set, &w.tile
	t.Panels, t.B, t.Bias, t.Addend = 1, t.B[panel*b.B.PanelStride:], nil, nil
	t.C, t.CStride = w.edge, set.TileCols
	set.Multiply(t)
	col := panel * set.TileCols
	for i := range t.Rows {
		sums := w.edge[i*set.TileCols:][:b.N-col]
		if b.Bias != nil {
			set.Add(sums, sums, b.Bias[col:b.N])
		}
		if b.Addend.Data != nil {
			set.Add(sums, sums, b.Addend.Row(row+i, b.N)[col:])
		}
		copy(b.C.Row(row+i, b.N)[col:], sums)
	}
}
