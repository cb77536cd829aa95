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
	return Shape{Grid: [3]int{ceilDiv(rows*Eights(cols), threads)}, Threads: threads, Overlap: true}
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

// NormBackward has as many blocks as the registers let run at once, since each adds a
// row of partial sums.
func NormBackward(card Card, rows, cols int) Shape {
	shape := BlockPerRow(rows, Eights(cols))
	shape.Grid[0] = min(rows, MostThreads/shape.Threads*card.Multiprocessors)
	return shape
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

// Matvec also reports whether the kernel in matvec.cu takes a product of this size.
func Matvec(rows, inputs, outputs int) (Shape, bool) {
	return Shape{Grid: [3]int{ceilDiv(outputs, 16)}, Threads: 256, Overlap: true}, rows <= 8 && inputs%32 == 0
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

// Flash follows flash.cuh: two stages, each of two padded tiles and three floats a row.
func Flash(sequences, length, heads, headDim int) Shape {
	const tileRows = 64
	return Shape{
		Grid: [3]int{sequences * heads * ceilDiv(length, tileRows)}, Threads: 4 * warp,
		SharedBytes: 2 * tileRows * (2*2*(headDim+8) + 3*4),
	}
}

// FlashPages follows paged.cu. When there are few blocks, each gets more warps to
// divide its pages among.
func FlashPages(card Card, rows, heads, kvHeads, headDim int) Shape {
	shape := Shape{Grid: [3]int{rows, kvHeads, ceilDiv(heads/kvHeads, 16)}}
	most := 12
	if headDim > 64 {
		most = 8
	}
	if headDim > 128 {
		most = 6
	}
	warps := min(max(most*card.Multiprocessors/(rows*kvHeads*shape.Grid[2]), 2), most)
	shape.Threads, shape.SharedBytes = warps*warp, warps*16*4*(headDim+2)
	return shape
}
