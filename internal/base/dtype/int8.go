package dtype

import (
	"encoding/binary"
	"math"
)

// The shape of an [Int8Matrix]'s blocks.
const (
	PanelRows = 16
	BlockCols = 32
	// ScalesOffset is where a block's scales follow its integers, and BlockSize where it ends.
	ScalesOffset = PanelRows * BlockCols
	BlockSize    = ScalesOffset + 2*PanelRows
)

// Int8Matrix holds each run of BlockCols elements of a row as integers from -127
// to 127 that share a bfloat16 scale. A run with a NaN or an infinity becomes NaN.
//
// Data is panels of PanelRows rows, and a panel is blocks from left to right, all
// padded with zeros. A block's integers are [BlockCols/2][PanelRows][2], so that a
// product reads memory in order and needs no sums across a vector.
type Int8Matrix struct {
	Data       []byte
	Rows, Cols int
}

// PanelSize is the number of bytes in one panel of an Int8Matrix.
func PanelSize(cols int) int { return (cols + BlockCols - 1) / BlockCols * BlockSize }

func (m Int8Matrix) block(row, col int) *[BlockSize]byte {
	return (*[BlockSize]byte)(m.Data[row/PanelRows*PanelSize(m.Cols)+col/BlockCols*BlockSize:])
}

// SetRows quantises values, which are whole rows from first on.
func (m Int8Matrix) SetRows(first int, values []float32) {
	for row := first; len(values) > 0; row, values = row+1, values[m.Cols:] {
		col := 0
		for ; col+BlockCols <= m.Cols; col += BlockCols {
			quantize(m.block(row, col), row, (*[BlockCols]float32)(values[col:]))
		}
		if col < m.Cols {
			var run [BlockCols]float32
			copy(run[:], values[col:m.Cols])
			quantize(m.block(row, col), row, &run)
		}
	}
}

// SetColumns quantises values, which are whole columns from first on. They must
// start and end where blocks or the matrix do.
func (m Int8Matrix) SetColumns(first int, values []float32) {
	cols := len(values) / m.Rows
	for col := 0; col < cols; col += BlockCols {
		var run [BlockCols]float32
		for row := range m.Rows {
			for i := range min(BlockCols, cols-col) {
				run[i] = values[(col+i)*m.Rows+row]
			}
			quantize(m.block(row, first+col), row, &run)
		}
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

// Row widens one row into dst.
func (m Int8Matrix) Row(dst []float32, row int) {
	lane := row % PanelRows * 2
	for col := 0; col < m.Cols; col += BlockCols {
		block := m.block(row, col)
		scale := FromBF16(binary.LittleEndian.Uint16(block[ScalesOffset+lane:]))
		for i := range min(BlockCols, m.Cols-col) {
			dst[col+i] = scale * float32(int8(block[i&^1*PanelRows+lane+i&1]))
		}
	}
}
