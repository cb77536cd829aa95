package simd

import "github.com/minigpt-go/minigpt/internal/base/dtype"

// Stored is a row-major matrix in its storage format.
type Stored struct {
	Data   []byte
	Type   dtype.Type
	Stride int // elements from one row to the next
}

// From is the part of s that starts at this element.
func (s Stored) From(row, col int) Stored {
	s.Data = s.Data[(row*s.Stride+col)*s.Type.Size():]
	return s
}

// span is the memory of the first rows and columns; it panics if s is too small.
func (s Stored) span(rows, cols int) []byte {
	return s.Data[: ((rows-1)*s.Stride+cols)*s.Type.Size() : len(s.Data)]
}

// Tile is C = A·B + Bias + Addend for up to TileRows rows and any number of
// panels, each of TileCols columns. Strides count elements.
type Tile struct {
	Rows, Panels, Depth int // each at least 1

	// A[i,k] is at i·AStride+k, or at k·AStride+i when ATransposed.
	A           []float32
	AStride     int
	ATransposed bool
	// B[k,j] of panel p is at p·PanelStride+k·BStride+j.
	B                    []float32
	BStride, PanelStride int

	C       []float32
	CStride int
	// Bias, one row, and Addend, which may be C, are optional.
	Bias, Addend []float32
	AddendStride int
}

const (
	typeCount = 3
	// transposeBlock is the side of the squares that the assembly transposes.
	transposeBlock = 8
	// streams is how many rows of weights the unpacked products read at once.
	streams = 4
)

// matrixKernels is a set's assembly, by storage format where that matters. It
// does whole vectors and blocks; plain Go does the edges, or everything
// when lanes is 0. Strides of stored matrices are in bytes.
type matrixKernels struct {
	lanes                  int
	tiles, transposedTiles []func(*Tile) // by rows-1
	packStrip              func(dst, src []float32, stride, depth, rows int)
	packBand               func(dst, src []float32, stride, depth, stripLen int) // optional
	packPanels             [typeCount]func(dst []float32, src []byte, stride, depth, panels int)
	transpose              [typeCount]func(dst []float32, src []byte, stride, depth int)
	dots                   [typeCount][]func(dst []float32, dstStride int, x []float32, xStride int, w []byte, stride, depth, cols int) // by rows-1
	combine                [typeCount]func(dst, x []float32, w []byte, stride int)
}

// Multiply computes t. An element's rounding does not depend on its place in the tile.
func (s *Set) Multiply(t *Tile) {
	if s.matrix.lanes == 0 {
		multiply(t, s.TileCols)
		return
	}
	lastRow, lastCol := t.Rows-1, t.Panels*s.TileCols-1
	_ = t.B[(t.Panels-1)*t.PanelStride+(t.Depth-1)*t.BStride+s.TileCols-1]
	_ = t.C[lastRow*t.CStride+lastCol]
	if t.Bias != nil {
		_ = t.Bias[lastCol]
	}
	if t.Addend != nil {
		_ = t.Addend[lastRow*t.AddendStride+lastCol]
	}
	if t.ATransposed {
		_ = t.A[(t.Depth-1)*t.AStride+lastRow]
		s.matrix.transposedTiles[lastRow](t)
	} else {
		_ = t.A[lastRow*t.AStride+t.Depth-1]
		s.matrix.tiles[lastRow](t)
	}
}

// StripLen is the room that PackStrip needs.
func (s *Set) StripLen(depth int) int { return depth*s.TileRows + s.matrix.lanes }

// PackStrip copies a tile's transposed A to dst, where its stride is TileRows.
func (s *Set) PackStrip(dst, src []float32, stride, depth, rows int) {
	_, _ = dst[s.StripLen(depth)-1], src[(depth-1)*stride+rows-1]
	if s.matrix.lanes > 0 {
		s.matrix.packStrip(dst, src, stride, depth, rows)
		return
	}
	for k := range depth {
		copy(dst[k*s.TileRows:][:rows], src[k*stride:])
	}
}

// BandRows is how many rows of a transposed A make whole tiles and whole cache lines.
const BandRows = 48

// PackBand is PackStrip for up to BandRows rows; the strips are StripLen apart.
func (s *Set) PackBand(dst, src []float32, stride, depth, rows int) {
	length := s.StripLen(depth)
	if rows == BandRows && s.matrix.packBand != nil {
		_, _ = dst[BandRows/s.TileRows*length-1], src[(depth-1)*stride+rows-1]
		s.matrix.packBand(dst, src, stride, depth, length)
		return
	}
	for row := 0; row < rows; row += s.TileRows {
		s.PackStrip(dst[row/s.TileRows*length:], src[row:], stride, depth, min(s.TileRows, rows-row))
	}
}

// Pack widens src[depth,cols] into panels [depth,TileCols], the last one padded with zeros.
func (s *Set) Pack(dst []float32, src Stored, depth, cols int) {
	width, done := s.TileCols, 0
	if s.matrix.lanes > 0 && cols >= width {
		done = cols - cols%width
		s.matrix.packPanels[src.Type](dst[:done*depth], src.span(depth, done), src.Stride*src.Type.Size(), depth, done/width)
	}
	for ; done < cols; done += width {
		used := min(width, cols-done)
		for k := range depth {
			row := dst[done*depth+k*width:][:width]
			src.Type.Decode(row[:used], src.From(k, done).Data)
			clear(row[used:])
		}
	}
}

// PackTransposed is Pack for src[cols,depth].
func (s *Set) PackTransposed(dst []float32, src Stored, depth, cols int) {
	width := s.TileCols
	if ragged := cols % width; ragged > 0 {
		clear(dst[(cols-ragged)*depth:][:depth*width])
	}
	for col := 0; col < cols; col += transposeBlock {
		count, done := min(transposeBlock, cols-col), 0
		panel := dst[(col-col%width)*depth:][col%width : depth*width]
		if s.matrix.lanes > 0 && count == transposeBlock && depth >= transposeBlock {
			done = depth - depth%transposeBlock
			s.matrix.transpose[src.Type](panel, src.From(col, 0).span(count, done), src.Stride*src.Type.Size(), done)
		}
		if done < depth {
			transpose(panel[done*width:], width, src.From(col, done), count, depth-done)
		}
	}
}

// Dots sets dst[rows,cols] = x[rows,depth]·w[cols,depth]ᵀ without packing. A
// column rounds the same in any call that starts at a multiple of 4.
func (s *Set) Dots(dst []float32, dstStride int, x []float32, xStride int, w Stored, rows, cols, depth int) {
	wholeCols := 0
	if lanes := s.matrix.lanes; lanes > 0 && depth >= lanes && cols >= streams {
		wholeCols = cols - cols%streams
		wholeDepth := depth - depth%lanes
		_, _ = dst[(rows-1)*dstStride+cols-1], x[(rows-1)*xStride+depth-1]
		kernels := s.matrix.dots[w.Type]
		for row := 0; row < rows; row += len(kernels) {
			kernels[min(len(kernels), rows-row)-1](dst[row*dstStride:], dstStride, x[row*xStride:], xStride,
				w.span(cols, depth), w.Stride*w.Type.Size(), wholeDepth, wholeCols)
		}
		if wholeDepth < depth {
			addDots(dst, dstStride, x[wholeDepth:], xStride, w.From(0, wholeDepth), rows, wholeCols, depth-wholeDepth)
		}
	}
	if wholeCols < cols {
		for row := range rows {
			clear(dst[row*dstStride:][wholeCols:cols])
		}
		addDots(dst[wholeCols:], dstStride, x, xStride, w.From(wholeCols, 0), rows, cols-wholeCols, depth)
	}
}

// Combine adds x·w[len(x),len(dst)] to dst without packing. A column rounds the
// same in any call that starts at a multiple of TileCols.
func (s *Set) Combine(dst, x []float32, w Stored) {
	cols := 0
	if lanes := s.matrix.lanes; lanes > 0 && len(dst) >= lanes && len(x) >= streams {
		cols = len(dst) - len(dst)%lanes
		depth := len(x) - len(x)%streams
		s.matrix.combine[w.Type](dst[:cols], x[:depth], w.span(depth, cols), w.Stride*w.Type.Size())
		if depth < len(x) {
			combine(dst[:cols], x[depth:], w.From(depth, 0))
		}
	}
	if cols < len(dst) {
		combine(dst[cols:], x, w.From(0, cols))
	}
}
