package dtype

import (
	"encoding/binary"
	"math"
)

// superBlockCols is the length of a block of the K types.
const superBlockCols = 256

// A Run is BlockCols elements of one of GGUF's quantised types, which all come to
// Scales[i/16]·Integers[i] + Offset.
type Run struct {
	Integers [BlockCols]int8
	Scales   [2]float32
	Offset   float32
}

func half(data []byte) float32 { return FromF16(binary.LittleEndian.Uint16(data)) }

// Unpack sets r to the run of this index in a row of one of GGUF's quantised types.
func (t Type) Unpack(r *Run, row []byte, index int) {
	const runs = superBlockCols / BlockCols
	r.Offset = 0
	switch t {
	case Q8_0:
		block := row[index*34:][:34]
		r.setScale(half(block))
		for i, v := range block[2:] {
			r.Integers[i] = int8(v)
		}
	case Q4_0:
		r.setNibbles(row[index*18:][:18], 0, 8)
	case Q4_1:
		block := row[index*20:][:20]
		r.setNibbles(block, 0, 0)
		r.Offset = half(block[2:])
	case Q5_0:
		block := row[index*22:][:22]
		r.setNibbles(block, binary.LittleEndian.Uint32(block[2:]), 16)
	case Q5_1:
		block := row[index*24:][:24]
		r.setNibbles(block, binary.LittleEndian.Uint32(block[4:]), 0)
		r.Offset = half(block[2:])
	case Q4_K:
		r.setK(row[index/runs*144:][:144], index%runs)
	case Q5_K:
		block := row[index/runs*176:][:176]
		r.setK(block, index%runs)
		for i, fifth := range block[16:48] {
			r.Integers[i] |= int8(fifth >> (index % runs) & 1 << 4)
		}
	case Q6_K:
		r.setQ6K(row[index/runs*210:][:210], index%runs)
	default:
		panic("dtype: only GGUF's quantised types have runs")
	}
}

func (r *Run) setScale(scale float32) { r.Scales = [2]float32{scale, scale} }

// setNibbles reads a block that starts with its scale and ends with 16 bytes, whose low
// halves come first.
func (r *Run) setNibbles(block []byte, fifths uint32, zero int8) {
	r.setScale(half(block))
	for i, v := range (*[16]byte)(block[len(block)-16:]) {
		r.Integers[i] = int8(v&15|byte(fifths>>i&1<<4)) - zero
		r.Integers[i+16] = int8(v>>4|byte(fifths>>(i+16)&1<<4)) - zero
	}
}

// setK reads a block that starts with two scales and 12 bytes of 6-bit factors for them,
// and ends with 32 bytes for each two runs.
func (r *Run) setK(block []byte, run int) {
	packed := block[4:16]
	factor, least := packed[run]&63, packed[run+4]&63
	if run >= 4 {
		factor, least = packed[run+4]&15|packed[run-4]>>6<<4, packed[run+4]>>4|packed[run]>>6<<4
	}
	r.setScale(half(block) * float32(factor))
	r.Offset = -half(block[2:]) * float32(least)
	for i, v := range (*[BlockCols]byte)(block[len(block)-128+run/2*BlockCols:]) {
		r.Integers[i] = int8(v >> (run & 1 * 4) & 15)
	}
}

// setQ6K reads 128 bytes of low four bits, 64 of high two bits, 16 signed factors and their scale.
func (r *Run) setQ6K(block []byte, run int) {
	low, high := (*[BlockCols]byte)(block[run/4*64+run%2*32:]), (*[BlockCols]byte)(block[128+run/4*32:])
	for i := range r.Integers {
		r.Integers[i] = int8(low[i]>>(run&2*2)&15|high[i]>>(run&3*2)&3<<4) - 32
	}
	for i := range r.Scales {
		r.Scales[i] = half(block[208:]) * float32(int8(block[192+2*run+i]))
	}
}

func (t Type) widenRuns(dst []float32, row []byte) {
	var r Run
	for index := 0; len(dst) > 0; index++ {
		t.Unpack(&r, row, index)
		count := min(BlockCols, len(dst))
		for i, v := range r.Integers[:count] {
			dst[i] = float32(r.Scales[i/16]*float32(v)) + r.Offset
		}
		dst = dst[count:]
	}
}

// ggufFormat is a quantised type as ggml lays it out.
func ggufFormat(t Type, name string, cols, bytes int, narrow func([]byte, []float32, int), help string) format {
	return format{name, 1, cols, bytes, func(dst []float32, row []byte, _ int) { t.widenRuns(dst, row) }, narrow, true, help}
}

// extreme returns the element of the largest magnitude, or a NaN if there is one.
func extreme(run *[BlockCols]float32) float32 {
	var top uint32 // with the sign as its lowest bit
	for _, v := range run {
		word := math.Float32bits(v)
		top = max(top, word<<1|word>>31)
	}
	return math.Float32frombits(top>>1 | top<<31)
}

// nearest rounds a small number to an integer, which the sum leaves in a float's low bits.
func nearest(v float32) int32 { return int32(int16(math.Float32bits(v + 3<<22))) }

// narrowQ8_0 takes whole blocks. One with a NaN or an infinity gets such a scale.
func narrowQ8_0(row []byte, src []float32, _ int) {
	for ; len(src) > 0; row, src = row[34:], src[BlockCols:] {
		run := (*[BlockCols]float32)(src)
		binary.LittleEndian.PutUint16(row, ToF16(float32(math.Abs(float64(extreme(run))))/127))
		var inverse float32
		if scale := half(row); scale != 0 {
			inverse = 1 / scale
		}
		for i, v := range run {
			row[2+i] = byte(max(-127, min(127, nearest(float32(v*inverse)))))
		}
	}
}

// narrowQ4_0 takes whole blocks. The extreme element becomes -8, as in llama.cpp, and then
// the scale is the one of least squared error for the integers.
func narrowQ4_0(row []byte, src []float32, _ int) {
	for ; len(src) > 0; row, src = row[18:], src[BlockCols:] {
		run, block := (*[BlockCols]float32)(src), (*[18]byte)(row)
		top := extreme(run)
		var inverse, along float32
		var squares int32
		if !(math.Abs(float64(top)) < 0x1p-30) { // any less has a scale of 0 in 16 bits
			inverse = -8 / top
		}
		for i := range BlockCols / 2 {
			low, high := min(7, nearest(float32(run[i]*inverse))), min(7, nearest(float32(run[i+16]*inverse)))
			along += float32(run[i]*float32(low)) + float32(run[i+16]*float32(high))
			squares += low*low + high*high
			block[2+i] = byte(low+8) | byte(high+8)<<4
		}
		binary.LittleEndian.PutUint16(row, ToF16(along/float32(max(1, squares))))
	}
}
