package launch

// FlashRows is how many queries, or keys, a block of flash.cuh takes.
const FlashRows = 64

// Flash follows flash.cuh: up to three stages, each of two tiles and three floats a row. The caller sets the grid.
func Flash(card Card, headDim int) Shape {
	stages, stage := 2, FlashRows*(2*2*(headDim+8)+3*4)
	if card.HasWarpgroups() && (headDim == 64 || headDim == 128) {
		stages, stage = 3, RoundUp(FlashRows*(2*2*headDim+3*4), 1024)
	} else if !card.HasWarpgroups() && headDim == 256 {
		stages = 1
	}
	return Shape{Threads: 4 * warp, SharedBytes: stages * stage}
}

// FlashTiles is the number of blocks for one head of a sequence.
func FlashTiles(length int) int { return ceilDiv(length, FlashRows) }

// Decoding follows decoding.cu, for blocks that take up to so many queries. Few rows get splits,
// up to a block for each multiprocessor, and many get smaller blocks, so that all run at once.
func Decoding(card Card, rows, heads, kvHeads, headDim, queries int) Shape {
	const mostSplits = 64
	units, warps := kvHeads*ceilDiv(heads/kvHeads, queries), 8
	if rows*units > 2*card.Multiprocessors {
		warps = 4
	}
	return Shape{
		Grid: [3]int{min(max(card.Multiprocessors/(rows*units), 1), mostSplits), units, rows}, Threads: warps * warp,
		SharedBytes: warps * ShareBytes(min(heads/kvHeads, queries), headDim),
	}
}

// ShareBytes is the size of what a warp or a split has summed for its queries.
func ShareBytes(queries, headDim int) int { return 4 * queries * (headDim + 2) }
