package dtype

import (
	"encoding/binary"
	"math"
)

// Int8 holds each run of BlockCols elements of a row as integers from -127 to 127 that
// share a bfloat16 scale. A run with a NaN or an infinity becomes NaN. A block's integers
// are [BlockCols/2][PanelRows][2], so that a product reads memory in order and needs no
// sums across a vector.
const (
	PanelRows = 16
	BlockCols = 32
	// ScalesOffset is where a block's scales follow its integers, and BlockSize where it ends.
	ScalesOffset = PanelRows * BlockCols
	BlockSize    = ScalesOffset + 2*PanelRows
)

func narrowInt8(panel []byte, src []float32, row int) {
	for ; len(src) >= BlockCols; panel, src = panel[BlockSize:], src[BlockCols:] {
		quantize((*[BlockSize]byte)(panel), row, (*[BlockCols]float32)(src))
	}
	if len(src) > 0 {
		var padded [BlockCols]float32
		copy(padded[:], src)
		quantize((*[BlockSize]byte)(panel), row, &padded)
	}
}

func quantize(block *[BlockSize]byte, row int, run *[BlockCols]float32) {
	const (
		magnitude = 1<<31 - 1
		infinity  = 0x7f800000
		leastBF16 = 0x0080 // that is normal, so that its inverse is finite
		// Adding rounder leaves the nearest integer in a float's low bits.
		rounder = 3 << 22
	)
	var even, odd uint32 // as integers, NaN is the largest
	for i := 0; i < BlockCols-1; i += 2 {
		even, odd = max(even, math.Float32bits(run[i])&magnitude), max(odd, math.Float32bits(run[i+1])&magnitude)
	}
	largest, lane := max(even, odd), uint(row)%PanelRows*2
	// The scale is rounded up, so that no integer exceeds 127.
	scale := max(leastBF16, uint16((math.Float32bits(math.Float32frombits(largest)/127)+0xffff)>>16))
	if largest >= infinity {
		scale = ToBF16(float32(math.NaN()))
	}
	binary.LittleEndian.PutUint16(block[ScalesOffset+lane:], scale)
	inverse := 1 / FromBF16(scale)
	for i := uint(0); i < BlockCols-1; i += 2 {
		block[i*PanelRows+lane] = byte(math.Float32bits(float32(run[i]*inverse) + rounder))
		block[i*PanelRows+lane+1] = byte(math.Float32bits(float32(run[i+1]*inverse) + rounder))
	}
}

func widenInt8(dst []float32, panel []byte, row int) {
	for col, lane := 0, 2*row; col < len(dst); col, panel = col+BlockCols, panel[BlockSize:] {
		scale := FromBF16(binary.LittleEndian.Uint16(panel[ScalesOffset+lane:]))
		for i := range min(BlockCols, len(dst)-col) {
			dst[col+i] = scale * float32(int8(panel[i&^1*PanelRows+lane+i&1]))
		}
	}
}
