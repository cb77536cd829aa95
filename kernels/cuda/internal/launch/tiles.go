package launch

import "github.com/minigpt-go/minigpt/internal/base/dtype"

// The shape of a tile of quantised weights, as in tile.cuh.
const (
	TileRows = 16
	tileCols = 64
)

// TiledTypes are those of FOR_EACH_FORMAT in tile.cuh.
var TiledTypes = []dtype.Type{dtype.Int8, dtype.Q8_0, dtype.Q4_0, dtype.Q4_1, dtype.Q5_0, dtype.Q5_1, dtype.Q4_K, dtype.Q5_K, dtype.Q6_K}

// TiledCols is the width of a matrix with its padding.
func TiledCols(typ dtype.Type, cols int) int {
	_, blockCols := typ.Block()
	return RoundUp(cols, max(tileCols, blockCols))
}

// TiledBytes is the size of a matrix as tiles. A block takes its bytes, rounded up to whole
// words if it has 256 columns, and the six-bit scales of Q4_K and Q5_K take a byte each.
func TiledBytes(typ dtype.Type, rows, cols int) int {
	rows, cols = RoundUp(rows, TileRows), TiledCols(typ, cols)
	more := map[dtype.Type]int{dtype.Q4_K: 4, dtype.Q5_K: 4, dtype.Q6_K: 2}[typ]
	return typ.MatrixSize(rows, cols) + rows*cols/256*more
}

// WarpPerTile is for the kernels that make and widen tiles.
func WarpPerTile(typ dtype.Type, rows, cols int) Shape {
	const warps = 8
	return Shape{Grid: [3]int{ceilDiv(ceilDiv(rows, TileRows)*TiledCols(typ, cols)/tileCols, warps)}, Threads: warps * warp}
}

// QuadPerTile gives each row a block, with four threads for each tile across.
func QuadPerTile(rows, cols int) Shape { return BlockPerRow(rows, min(4*ceilDiv(cols, tileCols), 256)) }

// WidenedRows is how many rows of a quantised matrix to widen at a time: 64 MiB, as more is no faster.
func WidenedRows(cols int) int { return RoundUp(ceilDiv(64<<20, 2*cols), 256) }

// TileMatvec also reports whether the kernel in tile_matvec.cu takes a product of this size, and is faster than
// widening. When there are few blocks, each gets more warps to divide its inputs among.
func TileMatvec(card Card, rows, inputs, outputs int) (Shape, bool) {
	const mostRows, mostWarps, warpsPerMultiprocessor, tilesInFlight = 48, 16, 16, 4
	blocks, warps := ceilDiv(outputs, TileRows)*ceilDiv(rows, 8), 4
	for warps < mostWarps && 2*warps*blocks <= warpsPerMultiprocessor*card.Multiprocessors && warps*tilesInFlight*tileCols < inputs {
		warps *= 2
	}
	return Shape{Grid: [3]int{blocks}, Threads: warps * warp}, rows <= mostRows && inputs%32 == 0
}
