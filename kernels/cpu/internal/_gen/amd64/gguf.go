package amd64

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// ggufFormat is one of GGUF's quantised types. dtype.Type.Unpack tells their layouts.
type ggufFormat struct {
	name        string
	bits        bits
	runs, bytes int // in a block
	read        func(*blockReader)
}

var ggufFormats = []ggufFormat{
	{"Q8_0", 8, 1, 34, (*blockReader).readBytes},
	{"Q4_0", 4, 1, 18, func(r *blockReader) { r.readNibbles(8) }},
	{"Q4_1", 4, 1, 20, func(r *blockReader) { r.readNibbles(0) }},
	{"Q5_0", 5, 1, 22, func(r *blockReader) { r.readNibbles(16) }},
	{"Q5_1", 5, 1, 24, func(r *blockReader) { r.readNibbles(0) }},
	{"Q4_K", 4, 8, 144, (*blockReader).readK},
	{"Q5_K", 5, 8, 176, (*blockReader).readK},
	{"Q6_K", 6, 8, 210, (*blockReader).readQ6K},
}

const readerRows = vectorBytes / 4

// blockReader reads the same block of eight rows, into vectors that have a word for each
// row. It touches no byte outside those blocks.
type blockReader struct {
	ggufFormat
	// step gets four columns' integers. After its steps, in any order, a part of a run goes to scale.
	step  func(run, index int, integers reg.Register)
	scale func(run, part int, scale, offset reg.Register)

	first   reg.Register
	strides map[int]reg.Register // by the odd number of rows that they span
	nibbles reg.Register
	locals  func(index int) Mem
}

func newBlockReader(f ggufFormat, first, rowBytes reg.Register) *blockReader {
	r := &blockReader{ggufFormat: f, first: first, strides: map[int]reg.Register{1: rowBytes}}
	for rows := 3; rows < readerRows; rows += 2 {
		r.strides[rows] = GP64()
		LEAQ(Mem{Base: r.strides[rows-2], Index: rowBytes, Scale: 2}, r.strides[rows])
	}
	if f.bits < 8 {
		r.nibbles = applyAny(loadVector, byteWords(15))
	}
	if f.runs > 1 {
		r.locals = localVectors(f.bytes / 4)
	}
	return r
}

// readRows emits a loop over the blocks, and leaves the reader at the next eight rows.
func (r *blockReader) readRows(runs reg.Register, afterBlock func()) {
	repeat("block", clone(runs), r.runs, func() {
		r.read(r)
		afterBlock()
		ADDQ(U32(r.bytes), r.first)
	})
	ADDQ(r.strides[readerRows-1], r.first)
}

func (r *blockReader) at(row, offset int) Mem {
	if row == 0 {
		return Mem{Base: r.first, Disp: offset}
	}
	even := row & -row
	return Mem{Base: r.first, Index: r.strides[row/even], Scale: uint8(even), Disp: offset}
}

// fourWords transposes 16 bytes of each row.
func (r *blockReader) fourWords(offset int) [4]reg.Register {
	var rows [4]reg.VecVirtual
	for i := range rows {
		rows[i] = YMM()
		VBROADCASTI128(r.at(i, offset), rows[i])
		VINSERTI128(U8(1), r.at(i+4, offset), rows[i], rows[i])
	}
	a, b := applyAny(VPUNPCKLDQ, rows[1], rows[0]), applyAny(VPUNPCKHDQ, rows[1], rows[0])
	c, d := applyAny(VPUNPCKLDQ, rows[3], rows[2]), applyAny(VPUNPCKHDQ, rows[3], rows[2])
	return [...]reg.Register{applyAny(VPUNPCKLQDQ, c, a), applyAny(VPUNPCKHQDQ, c, a), applyAny(VPUNPCKLQDQ, d, b), applyAny(VPUNPCKHQDQ, d, b)}
}

func (r *blockReader) word(offset int) reg.Register {
	all := applyAny(VPBROADCASTD, r.at(0, offset))
	for row := 1; row < readerRows; row++ {
		VPBLENDD(U8(1<<row), applyAny(VPBROADCASTD, r.at(row, offset)), all, all)
	}
	return all
}

// half widens a float16 of each row.
func (r *blockReader) half(offset int) reg.Register {
	all := XMM()
	VMOVD(r.at(0, offset), all) // the two bytes too many are at worst the next row's
	for row := 1; row < readerRows; row++ {
		VPINSRW(U8(row), r.at(row, offset), all, all)
	}
	return applyAny(VCVTPH2PS, all)
}

// field moves each byte's bits down by shift, or up if that is negative, and masks them.
func field(source Op, shift int, mask Op) reg.Register {
	if shift == 0 && IsRegister(mask) {
		return apply(VPAND, source, mask)
	}
	if IsMem(source) {
		source = applyAny(loadVector, source)
	}
	if shift > 0 {
		source = applyAny(VPSRLW, U8(shift), source)
	} else if shift < 0 {
		source = applyAny(VPSLLW, U8(-shift), source)
	}
	return apply(VPAND, mask, source)
}

// signedByte converts one byte of each word to a float.
func signedByte(source Mem, index int) reg.Register {
	v := applyAny(loadVector, source)
	if index < 3 {
		VPSLLD(U8(24-8*index), v, v)
	}
	return applyAny(VCVTDQ2PS, applyAny(VPSRAD, U8(24), v))
}

func (r *blockReader) readBytes() {
	for first := 0; first < runSteps; first += 4 {
		for i, v := range r.fourWords(2 + 4*first) {
			r.step(0, first+i, v)
		}
	}
	r.scale(0, 0, r.half(0), nil)
}

// readNibbles reads a type whose integers stand for themselves less zero. If that is 0, it has an offset.
func (r *blockReader) readNibbles(zero float32) {
	packed := r.fourWords(r.bytes - 16)
	var fifths, sixteens, spread reg.Register
	if r.bits == 5 {
		fifths, sixteens = r.word(r.bytes-20), applyAny(loadVector, byteWords(16))
	}
	for index := range runSteps {
		integers := field(packed[index%4], index/4*4, r.nibbles)
		if r.bits == 5 {
			// A byte of fifth bits serves two steps. Each column picks its bit, which becomes 16.
			var fifth reg.Register
			if index%2 == 0 {
				spread = applyAny(VPSHUFB, spreadByte(index/2), fifths)
				fifth = apply(VPSIGNB, apply(VPAND, words(0x08040201), spread), sixteens)
			} else {
				fifth = applyAny(VPMINUB, apply(VPAND, words(0x80402010), spread), sixteens)
			}
			integers = apply(VPOR, fifth, integers)
		}
		r.step(0, index, integers)
	}
	if scale := r.half(0); zero == 0 {
		r.scale(0, 0, scale, r.half(2))
	} else {
		r.scale(0, 0, scale, applyAny(VMULPS, floatWords(-zero), scale))
	}
}

// spreadByte is the shuffle that fills each word with one of its bytes.
func spreadByte(index int) Mem {
	return table("spreadByte"+string(rune('0'+index)), readerRows, func(i int) uint32 { return uint32(i%4*4+index) * 0x01010101 })
}

// spill transposes the block from one word to another into the locals of those numbers.
func (r *blockReader) spill(from, to int) {
	for ; from < to; from += 4 {
		for i, v := range r.fourWords(4 * from) {
			VMOVDQU(v, r.locals(from+i))
		}
	}
}

func (r *blockReader) readK() {
	// The first four locals get the factors of the scales, a byte each, and then of the offsets.
	header := r.fourWords(0)
	for i, packed := range header[1:3] {
		VMOVDQU(field(packed, 0, byteWords(63)), r.locals(2*i))
		VMOVDQU(apply(VPOR, field(header[3], 4*i, r.nibbles), field(packed, 2, byteWords(0x30))), r.locals(2*i+1))
	}
	scale, offset := r.half(0), applyAny(VXORPS, words(1<<31), r.half(2))
	const fifths = 4
	low := r.bytes/4 - 32
	r.spill(fifths, low)
	for run := range r.runs {
		first := low + run/2*runSteps
		if run%2 == 0 {
			r.spill(first, first+runSteps)
		}
		for index := range runSteps {
			integers := field(r.locals(first+index), run%2*4, r.nibbles)
			if r.bits == 5 {
				integers = apply(VPOR, field(r.locals(fifths+index), run-4, byteWords(16)), integers)
			}
			r.step(run, index, integers)
		}
		r.scale(run, 0, applyAny(VMULPS, scale, signedByte(r.locals(run/4), run%4)), applyAny(VMULPS, offset, signedByte(r.locals(2+run/4), run%4)))
	}
}

func (r *blockReader) readQ6K() {
	const high, factors, end = 32, 48, 52 // in words
	r.spill(factors, end)
	blockScale, highMask := r.half(4*end), applyAny(loadVector, byteWords(0x30))
	for run := range r.runs {
		lows, highs := run/4*2*runSteps+run%2*runSteps, high+run/4*runSteps
		if run%4 == 0 {
			r.spill(highs, highs+runSteps)
		}
		if run%4 < 2 {
			r.spill(lows, lows+runSteps)
		}
		for index := range runSteps {
			r.step(run, index, apply(VPOR, field(r.locals(lows+index), run&2*2, r.nibbles), field(r.locals(highs+index), run%4*2-4, highMask)))
			if part := index / 4; index%4 == 3 {
				scale := applyAny(VMULPS, blockScale, signedByte(r.locals(factors+run/2), run%2*2+part))
				r.scale(run, part, scale, applyAny(VMULPS, floatWords(-32), scale))
			}
		}
	}
}
