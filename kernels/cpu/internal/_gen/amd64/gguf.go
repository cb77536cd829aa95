package amd64

import (
	"fmt"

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

// baseRows is how many rows one pointer reaches.
const baseRows = 8

// blockReader reads the same block of as many rows as a vector has lanes, into vectors that
// have a word for each row. It touches no byte outside those blocks.
type blockReader struct {
	*isa
	format ggufFormat
	// step gets four columns' integers. After its steps, in any order, a part of a run goes to scale.
	step  func(run, index int, integers reg.Register)
	scale func(run, part int, scale, offset reg.Register)

	bases   []reg.Register
	strides map[int]reg.Register // by the odd number of rows that they span
	nibbles reg.Register
	locals  func(index int) Mem
}

func (g *isa) newBlockReader(f ggufFormat, first, rowBytes reg.Register) *blockReader {
	r := &blockReader{isa: g, format: f, bases: []reg.Register{first}, strides: map[int]reg.Register{1: rowBytes}}
	for rows := 3; rows < baseRows; rows += 2 {
		r.strides[rows] = GP64()
		LEAQ(Mem{Base: r.strides[rows-2], Index: rowBytes, Scale: 2}, r.strides[rows])
	}
	if g.wide() {
		r.bases = append(r.bases, GP64())
	}
	if f.bits < 8 {
		r.nibbles = g.load(g.byteWords(15))
	}
	if f.runs > 1 {
		r.locals = g.localVectors(f.bytes / 4)
	}
	return r
}

// readRows emits a loop that counts down runs, and leaves the reader at the next rows.
func (r *blockReader) readRows(runs reg.Register, afterBlock func()) {
	first, last := r.bases[0], r.bases[len(r.bases)-1]
	if r.wide() {
		LEAQ(Mem{Base: first, Index: r.strides[1], Scale: baseRows}, last)
	}
	repeat("block", runs, r.format.runs, func() {
		r.format.read(r)
		afterBlock()
		for _, base := range r.bases {
			ADDQ(U32(r.format.bytes), base)
		}
	})
	LEAQ(Mem{Base: last, Index: r.strides[baseRows-1], Scale: 1}, first)
}

func (r *blockReader) at(row, offset int) Mem {
	base, row := r.bases[row/baseRows], row%baseRows
	if row == 0 {
		return Mem{Base: base, Disp: offset}
	}
	even := row & -row
	return Mem{Base: base, Index: r.strides[row/even], Scale: uint8(even), Disp: offset}
}

// transposed reads 16 bytes of each row, and returns the first count of their words.
func (r *blockReader) transposed(offset, count int) (words []reg.Register) {
	var rows [4]reg.VecVirtual
	for i := range rows {
		if rows[i] = r.vector(); r.wide() {
			VBROADCASTI32X4(r.at(i, offset), rows[i])
			for quarter := 1; quarter < 4; quarter++ {
				VINSERTI32X4(U8(quarter), r.at(i+4*quarter, offset), rows[i], rows[i])
			}
		} else {
			VBROADCASTI128(r.at(i, offset), rows[i])
			VINSERTI128(U8(1), r.at(i+4, offset), rows[i], rows[i])
		}
	}
	for _, interleave := range []func(...Op){VPUNPCKLDQ, VPUNPCKHDQ}[:(count+1)/2] {
		a, b := r.apply(interleave, rows[1], rows[0]), r.apply(interleave, rows[3], rows[2])
		if words = append(words, r.apply(VPUNPCKLQDQ, b, a)); len(words) < count {
			words = append(words, r.apply(VPUNPCKHQDQ, b, a))
		}
	}
	return words
}

// half widens the first or the second float16 of each word.
func (r *blockReader) half(words reg.Register, which int) reg.Register {
	if r.wide() {
		if which > 0 {
			words = r.apply(VPSRLD, U8(16), words)
		}
		halves := ymm(r.vector())
		VPMOVDW(words, halves)
		return r.apply(VCVTPH2PS, halves)
	}
	pick := r.shuffle(fmt.Sprint("pickHalf", which), func(i int) uint32 { return 0x05040100 + uint32(i%2*8+which*2)*0x01010101 })
	return r.apply(VCVTPH2PS, r.apply(VPERMQ, U8(8), r.apply(VPSHUFB, pick, words)).AsX())
}

// field moves each byte's bits down by shift, or up if that is negative, and masks them.
func (r *blockReader) field(source Op, shift int, mask Op) reg.Register {
	if shift == 0 && IsRegister(mask) {
		return r.and(source, mask)
	}
	source = r.load(source)
	if shift > 0 {
		source = r.apply(VPSRLW, U8(shift), source)
	} else if shift < 0 {
		source = r.apply(VPSLLW, U8(-shift), source)
	}
	return r.and(mask, source)
}

// signedByte converts one byte of each word to a float.
func (r *blockReader) signedByte(source Mem, index int) reg.Register {
	v := r.load(source)
	if index < 3 {
		VPSLLD(U8(24-8*index), v, v)
	}
	return r.apply(VCVTDQ2PS, r.apply(VPSRAD, U8(24), v))
}

// scaleAbout finishes a part whose integers stand for themselves less zero.
func (r *blockReader) scaleAbout(zero float32, run, part int, scale reg.Register) {
	r.scale(run, part, scale, r.apply(VMULPS, r.floatWords(-zero), scale))
}

// readBytes makes the integers unsigned for VNNI.
func (r *blockReader) readBytes() {
	var signs Op
	if r.wide() {
		signs = r.byteWords(0x80)
	}
	for first := 0; first < runSteps; first += 4 {
		for i, v := range r.transposed(2+4*first, 4) {
			if r.wide() {
				v = r.apply(VPXORD, signs, v)
			}
			r.step(0, first+i, v)
		}
	}
	if scale := r.half(r.transposed(0, 1)[0], 0); r.wide() {
		r.scaleAbout(0x80, 0, 0, scale)
	} else {
		r.scale(0, 0, scale, nil)
	}
}

// readNibbles reads a type whose integers stand for themselves less zero. If that is 0, it has an offset.
func (r *blockReader) readNibbles(zero float32) {
	start := r.format.bytes - 16
	header, packed := r.transposed(0, (start+3)/4), r.transposed(start, 4)
	var sixteens reg.Register
	var bitMasks [2]Op
	if r.format.bits == 5 {
		sixteens, bitMasks = r.load(r.byteWords(16)), [2]Op{r.words(0x08040201), r.words(0x80402010)}
	}
	var spread reg.Register
	for index := range runSteps {
		integers := r.field(packed[index%4], index/4*4, r.nibbles)
		if r.format.bits == 5 {
			// A byte of fifth bits serves two steps. Each column picks its bit, which becomes 16.
			if at := start - 4 + index/2; index%2 == 0 {
				spread = r.apply(VPSHUFB, r.spreadByte(at%4), header[at/4])
			}
			switch {
			case r.wide():
				set := K()
				VPTESTMB(bitMasks[index%2], spread, set)
				VPADDB(sixteens, integers, set, integers)
			case index%2 == 0:
				integers = r.or(r.apply(ternary(VPSIGNB), r.and(bitMasks[0], spread), sixteens), integers)
			default:
				integers = r.or(r.apply(VPMINUB, r.and(bitMasks[1], spread), sixteens), integers)
			}
		}
		r.step(0, index, integers)
	}
	if scale := r.half(header[0], 0); zero == 0 {
		r.scale(0, 0, scale, r.half(header[0], 1))
	} else {
		r.scaleAbout(zero, 0, 0, scale)
	}
}

// spreadByte is the shuffle that fills each word with one of its bytes.
func (r *blockReader) spreadByte(index int) Op {
	return r.shuffle(fmt.Sprint("spreadByte", index), func(i int) uint32 { return uint32(4*i+index) * 0x01010101 })
}

// spill transposes the block from one word to another into the locals of those numbers.
func (r *blockReader) spill(from, to int) {
	for ; from < to; from += 4 {
		for i, v := range r.transposed(4*from, 4) {
			VMOVUPS(v, r.locals(from+i))
		}
	}
}

func (r *blockReader) readK() {
	// The first four locals get the factors of the scales, a byte each, and then of the offsets.
	header := r.transposed(0, 4)
	for i, packed := range header[1:3] {
		VMOVUPS(r.field(packed, 0, r.byteWords(63)), r.locals(2*i))
		VMOVUPS(r.or(r.field(header[3], 4*i, r.nibbles), r.field(packed, 2, r.byteWords(0x30))), r.locals(2*i+1))
	}
	scale, offset := r.half(header[0], 0), r.apply(VXORPS, r.words(1<<31), r.half(header[0], 1))
	const fifths = 4
	low := r.format.bytes/4 - 32
	r.spill(fifths, low)
	for run := range r.format.runs {
		first := low + run/2*runSteps
		if run%2 == 0 {
			r.spill(first, first+runSteps)
		}
		for index := range runSteps {
			integers := r.field(r.locals(first+index), run%2*4, r.nibbles)
			if r.format.bits == 5 {
				integers = r.or(r.field(r.locals(fifths+index), run-4, r.byteWords(16)), integers)
			}
			r.step(run, index, integers)
		}
		r.scale(run, 0, r.apply(VMULPS, scale, r.signedByte(r.locals(run/4), run%4)), r.apply(VMULPS, offset, r.signedByte(r.locals(2+run/4), run%4)))
	}
}

func (r *blockReader) readQ6K() {
	const high, factors, end = 32, 48, 52 // in words
	r.spill(factors, end)
	blockScale, highMask := r.half(r.transposed(r.format.bytes-16, 4)[3], 1), r.load(r.byteWords(0x30))
	for run := range r.format.runs {
		lows, highs := run/4*2*runSteps+run%2*runSteps, high+run/4*runSteps
		if run%4 == 0 {
			r.spill(highs, highs+runSteps)
		}
		if run%4 < 2 {
			r.spill(lows, lows+runSteps)
		}
		for index := range runSteps {
			r.step(run, index, r.or(r.field(r.locals(lows+index), run&2*2, r.nibbles), r.field(r.locals(highs+index), run%4*2-4, highMask)))
			if part := index / 4; index%4 == 3 {
				r.scaleAbout(32, run, part, r.apply(VMULPS, blockScale, r.signedByte(r.locals(factors+run/2), run%2*2+part)))
			}
		}
	}
}
