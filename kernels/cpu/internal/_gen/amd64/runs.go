package amd64

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These follow quant.inputRun and quant.panelRun, in bytes.
const (
	runSteps = 8

	inputScale    = blockCols
	inputSum      = inputScale + 4
	inputHalfSums = inputSum + 4
	inputSize     = inputHalfSums + 8

	panelLine    = 4 * panelRows
	panelScales  = runSteps * panelLine
	panelOffsets = panelScales + 2*panelLine
	panelRunSize = panelOffsets + 2*panelLine
)

// bits is the width of a type's integers, which are unsigned below 8.
type bits int

// depth is how many steps a 16-bit sum can hold.
func (b bits) depth() int { return max(1, runSteps>>(b-4)) }

// parts is how many scales a run has.
func (b bits) parts() int {
	if b == 6 {
		return 2
	}
	return 1
}

// sumAt is where an inputRun has the sum that goes with a part's offset.
func (b bits) sumAt(part int) int {
	if b.parts() == 1 {
		return inputSum
	}
	return inputHalfSums + 4*part
}

// runKernels emits the kernels for GGUF's types.
func runKernels() {
	roundRuns()
	for _, b := range []bits{4, 5, 6, 8} {
		for rows := 1; rows <= quantRows && (b < 8 || rows <= 4); rows++ {
			runTile(rows, b)
		}
	}
	for _, f := range ggufFormats {
		unpackPanel(f)
		streamRow(f)
	}
}

// words is a vector of one repeated word.
func words(word uint32) Mem {
	return table(fmt.Sprintf("words%08x", word), vectorBytes/4, func(int) uint32 { return word })
}

func floatWords(value float32) Mem { return words(math.Float32bits(value)) }

func byteWords(value uint32) Mem { return words(value * 0x01010101) }

func shortOnes() Mem { return words(0x00010001) }

// apply emits an instruction whose result goes to a new register.
func apply(instruction func(a, b, result Op), a, b Op) reg.VecVirtual {
	result := YMM()
	instruction(a, b, result)
	return result
}

// applyAny is apply for the instructions that avo gives several forms.
func applyAny(instruction func(...Op), operands ...Op) reg.VecVirtual {
	result := YMM()
	instruction(append(operands, result)...)
	return result
}

func roundRuns() {
	function("roundRunsAVX2", "(dst []inputRun, x []float32)")
	dst, x := pointer("dst"), pointer("x")
	order := applyAny(loadVector, table("packedOrder", 8, func(i int) uint32 { return uint32(i/2 + i%2*4) }))
	limit := applyAny(loadVector, floatWords(math.MaxInt8))
	repeat("run", length("dst"), 1, func() {
		var values [4]reg.VecVirtual
		top := applyAny(loadVector, floatWords(0x1p-100))
		for i := range values {
			values[i] = applyAny(loadVector, Mem{Base: x, Disp: i * vectorBytes})
			VPMAXUD(apply(VPAND, words(1<<31-1), values[i]), top, top)
		}
		swapped := YMM()
		VPERM2I128(U8(1), top, top, swapped)
		VPMAXUD(swapped, top, top)
		for _, swap := range []U8{0x4e, 0xb1} {
			VPMAXUD(applyAny(VPSHUFD, swap, top), top, top)
		}
		factor, scale := applyAny(VDIVPS, top, limit), applyAny(VDIVPS, limit, top)
		for _, v := range values {
			VMULPS(factor, v, v)
			VCVTPS2DQ(v, v)
		}
		packed := applyAny(VPACKSSWB, applyAny(VPACKSSDW, values[3], values[2]), applyAny(VPACKSSDW, values[1], values[0]))
		VMOVDQU(applyAny(VPERMD, packed, order), Mem{Base: dst})

		sums := apply(VPHADDD, applyAny(VPADDD, values[2], values[3]), applyAny(VPADDD, values[0], values[1])).AsX()
		upper := XMM()
		VEXTRACTI128(U8(1), sums.(reg.Vec).AsY(), upper)
		VPADDD(upper, sums, sums)
		VPHADDD(sums, sums, sums) // first, second, first, second
		VPHADDD(sums, sums, upper)
		VPBLENDD(U8(3), upper, sums, sums)
		VCVTDQ2PS(sums, sums)
		VMULPS(scale.AsX(), sums, sums)
		VBLENDPS(U8(1), scale.AsX(), sums, sums)
		VMOVUPS(sums, Mem{Base: dst, Disp: inputScale})
		ADDQ(U8(inputSize), dst)
		ADDQ(U32(4*blockCols), x)
	})
	finish()
}

func loadVector(operands ...Op) { VMOVDQU(operands[0], operands[1]) }

// runTile emits quant.multiplyRuns for one number of rows. The integer sums fill the
// registers, so the float sums, and any integer sums that had to be widened, lie on the stack.
func runTile(rows int, b bits) {
	TEXT(fmt.Sprint("tile", rows, "Bits", b), 0, "func(t *tile)")
	Pragma("noescape")
	base, number := fields("t")
	ones, magnitudes, weights, element, scratch := ymms[9], ymms[10:12], ymms[12:14], ymms[14], ymms[15]
	sum, each, locals := tileSum, eachSum(rows), localVectors(4*rows)
	total := func(row, half int) Mem { return locals(2*row + half) }
	widened := func(row, half int) Mem { return locals(2*(rows+row) + half) }
	VPXOR(scratch, scratch, scratch)
	each(func(row, half int) { VMOVUPS(scratch, total(row, half)) })
	if b == 8 {
		VMOVDQU(shortOnes(), ones)
	}
	w, blocks, ahead, step, stride := base("panel"), number("blocks"), number("ahead"), number("step"), GP64()
	ADDQ(base("w"), ahead)
	IMUL3Q(U8(inputSize), blocks, stride)
	x := newRowPointers(base("inputs"), stride, rows)

	multiply := func(index int, first bool) {
		PREFETCHT0(Mem{Base: ahead})
		ADDQ(step, ahead)
		for half, v := range weights {
			if VMOVDQU(Mem{Base: w, Disp: index*panelLine + half*vectorBytes}, v); b == 8 {
				VPABSB(v, magnitudes[half])
			}
		}
		each(func(row, half int) {
			if half == 0 {
				VPBROADCASTD(x.row(row).Offset(4*index), element)
			}
			product, add := reg.Register(scratch), VPADDW
			if first {
				product = sum(row, half)
			}
			if b == 8 { // one operand must be unsigned, so the other takes its sign
				VPSIGNB(weights[half], element, product)
				VPMADDUBSW(product, magnitudes[half], product)
				VPMADDWD(ones, product, product)
				add = VPADDD
			} else {
				VPMADDUBSW(element, weights[half], product)
			}
			if !first {
				add(product, sum(row, half), sum(row, half))
			}
		})
	}
	scale := func(part int) {
		for half, v := range weights {
			VMOVUPS(Mem{Base: w, Disp: panelScales + part*panelLine + half*vectorBytes}, v)
		}
		each(func(row, half int) {
			s := sum(row, half)
			if half == 0 {
				if VBROADCASTSS(x.row(row).Offset(inputScale), element); b < 8 {
					VBROADCASTSS(x.row(row).Offset(b.sumAt(part)), scratch)
				}
			}
			VCVTDQ2PS(s, s)
			VMULPS(weights[half], s, s)
			if VFMADD213PS(total(row, half), element, s); b < 8 {
				VFMADD231PS(Mem{Base: w, Disp: panelOffsets + part*panelLine + half*vectorBytes}, scratch, s)
			}
			VMOVUPS(s, total(row, half))
		})
	}
	repeat("run", blocks, 1, func() {
		partSteps := runSteps / b.parts()
		for index := range runSteps {
			multiply(index, index == 0 || b < 8 && index%b.depth() == 0)
			done := index%partSteps + 1
			if b < 8 && done%b.depth() == 0 {
				VMOVDQU(shortOnes(), scratch)
				each(func(row, half int) {
					s := sum(row, half)
					if VPMADDWD(scratch, s, s); done > b.depth() {
						VPADDD(widened(row, half), s, s)
					}
					if done < partSteps {
						VMOVDQU(s, widened(row, half))
					}
				})
			}
			if done == partSteps {
				scale(index / partSteps)
			}
		}
		ADDQ(U32(panelRunSize), w)
		x.advance(inputSize)
	})
	storeTile(rows, base, number)
}

// unpackPanel emits quant.unpack for one type.
func unpackPanel(f ggufFormat) {
	TEXT("unpack"+f.name, 0, "func(t *tile)")
	Pragma("noescape")
	base, number := fields("t")
	r, half, to, count := newBlockReader(f, base("w"), number("rowBytes")), base("panel"), GP64(), GP64()
	r.step = func(run, index int, integers reg.Register) {
		VMOVDQU(integers, Mem{Base: to, Disp: run*panelRunSize + index*panelLine})
	}
	r.scale = func(run, part int, scale, offset reg.Register) {
		at := Mem{Base: to, Disp: run*panelRunSize + part*panelLine}
		if VMOVUPS(scale, at.Offset(panelScales)); offset != nil {
			VMOVUPS(offset, at.Offset(panelOffsets))
		}
	}
	blocks := number("blocks")
	MOVQ(U32(panelRows), count)
	repeat("half", count, readerRows, func() {
		MOVQ(half, to)
		r.readRows(blocks, func() { ADDQ(U32(f.runs*panelRunSize), to) })
		ADDQ(U8(vectorBytes), half)
	})
	finish()
}

// streamRow emits unpack and a tile of one row in one, with no memory between them.
func streamRow(f ggufFormat) {
	TEXT("stream"+f.name, 0, "func(t *tile)")
	Pragma("noescape")
	base, number := fields("t")
	w, ahead, x, col, total := base("w"), number("ahead"), GP64(), GP64(), YMM()
	ADDQ(w, ahead)
	r := newBlockReader(f, w, number("rowBytes"))
	accumulate := func(add func(...Op), sum *reg.Register, v reg.Register) {
		if *sum != nil {
			v = applyAny(add, v, *sum)
		}
		*sum = v
	}
	var short, wide reg.Register
	steps := 0
	r.step = func(run, index int, integers reg.Register) {
		element := applyAny(VPBROADCASTD, Mem{Base: x, Disp: run*inputSize + 4*index})
		if f.bits == 8 {
			element, integers = apply(VPSIGNB, integers, element), applyAny(VPABSB, integers)
		}
		accumulate(VPADDW, &short, applyAny(VPMADDUBSW, element, integers))
		if steps++; steps%f.bits.depth() == 0 {
			accumulate(VPADDD, &wide, applyAny(VPMADDWD, shortOnes(), short))
			short = nil
		}
	}
	r.scale = func(run, part int, scale, offset reg.Register) {
		input := func(at int) Op { return applyAny(VBROADCASTSS, Mem{Base: x, Disp: run*inputSize + at}) }
		if VFMADD231PS(applyAny(VMULPS, scale, applyAny(VCVTDQ2PS, wide)), input(inputScale), total); offset != nil {
			VFMADD231PS(offset, input(f.bits.sumAt(part)), total)
		}
		wide = nil
	}
	XORQ(col, col)
	Label("rows")
	VXORPS(total, total, total)
	MOVQ(base("inputs"), x)
	r.readRows(number("blocks"), func() {
		const cacheLine = 64
		for at := 0; at < readerRows*f.bytes; at += cacheLine {
			PREFETCHT0(Mem{Base: ahead, Disp: at})
		}
		ADDQ(U32(readerRows*f.bytes), ahead)
		ADDQ(U32(f.runs*inputSize), x)
	})
	for _, field := range []string{"bias", "addend"} {
		at := base(field)
		TESTQ(at, at)
		JE(LabelRef("after_" + field))
		VADDPS(Mem{Base: at, Index: col, Scale: 4}, total, total)
		Label("after_" + field)
	}
	VMOVUPS(total, Mem{Base: base("y"), Index: col, Scale: 4})
	ADDQ(U8(readerRows), col)
	CMPQ(col, number("outputs"))
	JL(LabelRef("rows"))
	finish()
}
