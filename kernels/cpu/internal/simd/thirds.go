package simd

// ThirdsSide is the side of the squares that [Thirds] work on.
const ThirdsSide = 32

// Square is a square of float32 as three of bfloat16 that add up to it, largest first. Each is two halves of
// 16 rows of 16 pairs. A pair is places i and i+16 along the sum: in a left operand that is column i, and in a right one row i.
type Square [3][2][16][16][2]uint16

// Span is 16 rows of a square of float32 to prefetch. It may lie outside the program's memory.
type Span struct{ Address, Stride uintptr }

// Thirds multiplies float32 on a matrix unit that has only bfloat16. Of the nine products of thirds it takes the six
// that float32 can tell from zero, and so is as accurate. An infinite operand gives NaN, and one under 1e-33 loses bits.
type Thirds struct {
	// Usable must be true before the others are called.
	Usable func() bool
	// Multiply sets 32 rows of sums to left times each run of len(left) squares in right, side by side. Meanwhile it
	// prefetches up to len(right) spans, the last of them over and over.
	Multiply func(sums []float32, stride int, left, right []Square, spans []Span)

	// In src, these go by steps of half and of pair to the other half of the square, and to the other of a pair.
	split, splitTransposed func(dst *Square, src []float32, stride, half, pair, ahead int)
}

// Split fills dst from the square at src. The sum runs along src's rows, or else down its columns.
// It prefetches the square that is ahead elements further on.
func (t *Thirds) Split(dst *Square, src []float32, stride int, left, alongRows bool, ahead int) {
	const half = ThirdsSide / 2
	_ = src[(ThirdsSide-1)*stride+ThirdsSide-1]
	across, along, split := half, half*stride, t.split
	if alongRows {
		across, along = along, across
	}
	if left != alongRows {
		split = t.splitTransposed
	}
	split(dst, src, stride, across, along, ahead)
}
