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

func shortOnes() Op { return avx2.words(0x00010001) }

func roundRuns() {
	function("roundRunsAVX2", "(dst []inputRun, x []float32)")
	g, dst, x := avx2, pointer("dst"), pointer("x")
	order := g.load(table("packedOrder", 8, func(i int) uint32 { return uint32(i/2 + i%2*4) }))
	limit := g.load(g.floatWords(math.MaxInt8))
	repeat("run", length("dst"), 1, func() {
		var values [4]reg.Register
		top := g.load(g.floatWords(0x1p-100))
		for i := range values {
			values[i] = g.load(Mem{Base: x, Disp: i * vectorBytes})
			VPMAXUD(g.and(g.words(1<<31-1), values[i]), top, top)
		}
		swapped := YMM()
		VPERM2I128(U8(1), top, top, swapped)
		VPMAXUD(swapped, top, top)
		for _, swap := range []U8{0x4e, 0xb1} {
			VPMAXUD(g.apply(VPSHUFD, swap, top), top, top)
		}
		factor, scale := g.apply(VDIVPS, top, limit), g.apply(VDIVPS, limit, top)
		for _, v := range values {
			VMULPS(factor, v, v)
			VCVTPS2DQ(v, v)
		}
		packed := g.apply(VPACKSSWB, g.apply(VPACKSSDW, values[3], values[2]), g.apply(VPACKSSDW, values[1], values[0]))
		VMOVDQU(g.apply(VPERMD, packed, order), Mem{Base: dst})

		sums := g.apply(ternary(VPHADDD), g.apply(VPADDD, values[2], values[3]), g.apply(VPADDD, values[0], values[1])).AsX()
		upper := XMM()
		VEXTRACTI128(U8(1), sums.(reg.Vec).AsY(), upper)
		VPADDD(upper, sums, sums)
		VPHADDD(sums, sums, sums) // first, second, first, second
		VPHADDD(sums, sums, upper)
		VPBLENDD(U8(3), upper, sums, sums)
		VCVTDQ2PS(sums, sums)
		VBLENDPS(U8(1), scale.AsX(), sums, sums)
		VMOVUPS(sums, Mem{Base: dst, Disp: inputScale})
		ADDQ(U8(inputSize), dst)
		ADDQ(U32(4*blockCols), x)
	})
	finish()
}

// runTile emits quant.multiplyRuns for one number of rows. The integer sums fill the
// registers, so the float sums, and any integer sums that had to be widened, lie on the stack.
func runTile(rows int, b bits) {
	TEXT(fmt.Sprint("tile", rows, "Bits", b), 0, "func(t *tile)")
	Pragma("noescape")
	base, number := fields("t")
	ones, magnitudes, weights, element, scratch := ymms[9], ymms[10:12], ymms[12:14], ymms[14], ymms[15]
	sum, each, locals := tileSum, eachSum(rows), avx2.localVectors(4*rows)
	total := func(row, half int) Mem { return locals(2*row + half) }
	widened := func(row, half int) Mem { return locals(2*(rows+row) + half) }
	VPXOR(scratch, scratch, scratch)
	each(func(row, half int) { VMOVUPS(scratch, total(row, half)) })
	if b == 8 {
		VMOVDQU(shortOnes(), ones)
	}
	w, blocks, stride := base("panel"), number("blocks"), GP64()
	prefetch := avx2.prefetcher(base("w"), number)
	IMUL3Q(U8(inputSize), blocks, stride)
	x := newRowPointers(base("inputs"), stride, rows)

	multiply := func(index int, first bool) {
		prefetch(index, runSteps)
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
				VBROADCASTSS(x.row(row).Offset(inputScale), element)
			}
			if VCVTDQ2PS(s, s); b < 8 {
				VBROADCASTSS(x.row(row).Offset(b.sumAt(part)), scratch)
				VMULPS(Mem{Base: w, Disp: panelOffsets + part*panelLine + half*vectorBytes}, scratch, scratch)
				VFMADD213PS(scratch, weights[half], s)
			} else {
				VMULPS(weights[half], s, s)
			}
			VFMADD213PS(total(row, half), element, s)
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
	avx2.storeTile(rows, base, number)
}
