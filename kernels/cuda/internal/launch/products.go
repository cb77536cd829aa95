package launch

// MostNormedInputs is the widest row that matvec.cu can take the norm of.
const MostNormedInputs = 2048

// MatvecRows is the rows of the smallest kernel in matvec.cu that takes a product of this size,
// with values of so many bytes, or 0 if none does.
func MatvecRows(rows, inputs, size int) int {
	switch {
	case inputs%32 != 0 || rows > 16/size:
		return 0
	case rows == 1 && size == 4:
		return 1
	}
	return 16 / size
}

// Matvec has a block for every 16 rows of the weights.
func Matvec(weightRows, warps int) Shape {
	return Shape{Grid: [3]int{ceilDiv(weightRows, 16)}, Threads: warps * warp}
}

// MostStripRows is the limit of hopper_strips.cu.
const MostStripRows = 64

// Strips follows hopper_strips.cu, and also returns the rows with their padding. A cluster has as
// many blocks as fill the card, at two to a multiprocessor, as long as each has two steps to take.
func Strips(card Card, rows, inputs, weightRows int) (shape Shape, padded int) {
	const stripRows, slabCols, mostCluster = 128, 64, 8
	padded, stages := 16, 5
	for padded < rows {
		padded *= 2
	}
	if padded == MostStripRows {
		stages--
	}
	strips := ceilDiv(weightRows, stripRows)
	cluster := max(min(2*card.Multiprocessors/strips, inputs/(2*slabCols), mostCluster), 1)
	return Shape{
		Grid: [3]int{strips * cluster}, Threads: 256, Cluster: cluster,
		SharedBytes: stages*(stripRows+padded)*2*slabCols + 1024,
	}, padded
}

// ProductTile is the side of a tile in hopper_products.cu.
const ProductTile = 128

// ProductTiles is how many tiles cover so many rows or columns.
func ProductTiles(count int) int { return ceilDiv(count, ProductTile) }

// Products has a block for each multiprocessor, with five stages and a tile for each of two warpgroups.
func Products(card Card, rows, outputs int) Shape {
	return Shape{
		Grid: [3]int{min(ProductTiles(rows)*ProductTiles(outputs), card.Multiprocessors)}, Threads: 12 * warp,
		SharedBytes: (5+2)*2*ProductTile*ProductTile + 256,
	}
}

// FinishRows follows hopper_exponents.cu.
func FinishRows(rows int) Shape { return Shape{Grid: [3]int{ceilDiv(rows, warp)}, Threads: 8 * warp} }
