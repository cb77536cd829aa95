package launch

import "math/bits"

// MostThreads is the largest block.
const MostThreads = 1024

const warp = 32

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

// RoundUp is the least multiple of unit that is at least n.
func RoundUp(n, unit int) int { return ceilDiv(n, unit) * unit }

// Eights is how many threads a row needs at eight elements each.
func Eights(cols int) int { return ceilDiv(cols, 8) }

// BlockPerRow gives each row whole warps, as near to the wanted threads as can be.
func BlockPerRow(rows, threads int) Shape {
	return Shape{Grid: [3]int{rows}, Threads: min(RoundUp(max(threads, 1), warp), MostThreads)}
}

// Elementwise has a thread for every eight elements of each row.
func Elementwise(rows, cols int) Shape {
	const threads = 256
	return Shape{Grid: [3]int{ceilDiv(rows*Eights(cols), threads)}, Threads: threads}
}

// Sweep fills the card once with threads that stride over a flat array.
func Sweep(card Card, count int) Shape {
	const threads = 256
	return Shape{Grid: [3]int{min(ceilDiv(Eights(count), threads), 4*card.Multiprocessors)}, Threads: threads}
}

// SweepEach is Sweep over several arrays of one length, which Grid[1] counts.
func SweepEach(card Card, count, arrays int) Shape {
	shape := Sweep(card, count)
	shape.Grid[0], shape.Grid[1] = min(shape.Grid[0], ceilDiv(16*card.Multiprocessors, arrays)), arrays
	return shape
}

// warpPerRow is for the norms of up to 1,024 values of bfloat16.
func warpPerRow(rows, cols int) (shape Shape, pieces int) {
	const teams = 4
	return Shape{Grid: [3]int{ceilDiv(rows, teams)}, Threads: warp, Teams: teams}, max(ceilDiv(Eights(cols), warp), 2)
}

// Norm follows norm.cu, and also returns the eights that each thread has.
func Norm(card Card, rows, cols, size int) (shape Shape, pieces int) {
	if size == 2 && cols <= 1024 && rows > 8*card.Multiprocessors {
		return warpPerRow(rows, cols)
	}
	return BlockPerRow(rows, Eights(cols)), 1
}

// NormBackward has only as many blocks as the registers let run at once, since each adds a
// row of partial sums.
func NormBackward(card Card, rows, cols, size int) (shape Shape, pieces int) {
	switch {
	case size == 4:
		shape, pieces = BlockPerRow(rows, Eights(cols)), 1
	case cols <= 1024:
		shape, pieces = warpPerRow(rows, cols)
	default:
		shape, pieces = BlockPerRow(rows, ceilDiv(Eights(cols), 4)), 4
	}
	threads := [...]int{1: 1024, 512, 384, 256}[pieces]
	shape.Grid[0] = min(shape.Grid[0], threads/shape.Threads/max(shape.Teams, 1)*card.Multiprocessors)
	return shape, pieces
}

// SumColumns spreads columns along the grid's x and rows along its y.
func SumColumns(card Card, rows, cols int) Shape {
	shape := BlockPerRow(0, min(Eights(cols), 128))
	across := ceilDiv(Eights(cols), shape.Threads)
	shape.Grid = [3]int{across, min(ceilDiv(rows, 4), ceilDiv(MostThreads/shape.Threads*card.Multiprocessors, across))}
	return shape
}

// LossChunkRows is the largest power of two of rows whose logits fit in a gibibyte.
func LossChunkRows(rowBytes int) int { return 1 << (bits.Len(uint(max(1<<30/rowBytes, 1))) - 1) }

// CrossEntropy also returns how many of a row's logits wait in shared memory, which two blocks divide.
func CrossEntropy(card Card, rows, cols, size int) (shape Shape, kept int) {
	shape = BlockPerRow(rows, min(cols/16, 512))
	kept = min(cols, (card.SharedBytes/2-2<<10)/size/8*8)
	shape.SharedBytes = kept * size
	return shape, kept
}

// WarpPerHead is for the plain attention kernels, and for the norms of heads.
func WarpPerHead(rows, heads int) Shape {
	const warps = 4
	return Shape{Grid: [3]int{ceilDiv(rows*heads, warps)}, Threads: warps * warp}
}

// WarpPerThird gives each row a warp for its queries, one for its keys and one for its values.
func WarpPerThird(rows int) Shape {
	shape := WarpPerHead(rows, 1)
	shape.Grid[1] = 3
	return shape
}

// ChunksOfHeads is how many warps share each head's rows, so that all the heads fill the card.
func ChunksOfHeads(card Card, rows, heads int) int {
	return min(rows, ceilDiv(48*card.Multiprocessors, heads))
}
