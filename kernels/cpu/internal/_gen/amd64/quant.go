package amd64

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These follow dtype.Int8 and package quant.
const (
	panelRows    = 16
	blockCols    = 32
	scalesOffset = panelRows * blockCols
	blockSize    = scalesOffset + 2*panelRows
	// blockPrefetches is how often a tile prefetches for each block or run: the cache lines of the largest.
	blockPrefetches = 9
	vectorUnit      = 16
	vectorBytes     = 32
)

// Quant emits the kernels of package quant.
func Quant() {
	absMax()
	round()
	roundRuns()
	for rows := 1; rows <= avx2.tileRows; rows++ {
		int8Tile(rows)
		for _, b := range []bits{4, 5, 6, 8} {
			if b < 8 || rows <= 4 {
				runTile(rows, b)
			}
		}
	}
	for rows := 1; rows <= avx512.tileRows; rows++ {
		avx512.vnniInt8Tile(rows, "VNNI")
		vnniRunTile("wholeTile", rows, 4)
		vnniRunTile("halvedTile", rows, 6)
	}
	xeon.vnniInt8Tile(1, "Xeon")
	amxInt8()
	for _, f := range ggufFormats {
		avx2.unpackPanel(f, "AVX2")
		avx2.streamRow(f, "AVX2")
		avx512.unpackPanel(f, "VNNI")
		avx512.streamRow(f, "VNNI")
		xeon.streamRow(f, "Xeon")
	}
}

// prefetcher spreads a block's prefetches over its steps.
func (g *isa) prefetcher(w reg.Register, number func(field string) reg.Register) func(index, steps int) {
	ahead, step := number("ahead"), number("step")
	ADDQ(w, ahead)
	return func(index, steps int) {
		for range (index+1)*blockPrefetches/steps - index*blockPrefetches/steps {
			g.prefetch(Mem{Base: ahead})
			ADDQ(step, ahead)
		}
	}
}

// overFloats emits a loop that gives body each pair of vectors in the parameter x.
func overFloats(body func(low, high Mem)) {
	x := pointer("x")
	repeat("unit", length("x"), vectorUnit, func() {
		body(Mem{Base: x}, Mem{Base: x, Disp: vectorBytes})
		ADDQ(U8(4*vectorUnit), x)
	})
}

func absMax() {
	function("largestAVX2", "(x []float32) uint32")
	mask, top, a, b := YMM(), YMM(), YMM(), YMM()
	VPXOR(top, top, top)
	VPCMPEQD(top, top, mask)
	VPSRLD(U8(1), mask, mask)
	overFloats(func(low, high Mem) {
		VPAND(low, mask, a)
		VPAND(high, mask, b)
		VPMAXUD(a, b, a)
		VPMAXUD(a, top, top)
	})
	VEXTRACTI128(U8(1), top, a.AsX())
	VPMAXUD(a.AsX(), top.AsX(), top.AsX())
	for _, swap := range []U8{0x4e, 0xb1} {
		VPSHUFD(swap, top.AsX(), a.AsX())
		VPMAXUD(a.AsX(), top.AsX(), top.AsX())
	}
	bits := GP32()
	VMOVD(top.AsX(), bits)
	Store(bits, ReturnIndex(0))
	finish()
}

func round() {
	function("roundAVX2", "(dst []int16, x []float32, factor float32)")
	dst, factor, a, b := pointer("dst"), YMM(), YMM(), YMM()
	VBROADCASTSS(Load(Param("factor"), XMM()), factor)
	overFloats(func(low, high Mem) {
		VMULPS(low, factor, a)
		VMULPS(high, factor, b)
		VCVTPS2DQ(a, a)
		VCVTPS2DQ(b, b)
		VPACKSSDW(b, a, a)
		VPERMQ(U8(0xd8), a, a) // packing works within halves
		VMOVDQU(a, Mem{Base: dst})
		ADDQ(U8(vectorBytes), dst)
	})
	finish()
}

// int8Tile emits quant.multiply for one number of rows. A block's integer sums fill
// the registers, so the float sums lie on the stack.
func int8Tile(rows int) {
	function(fmt.Sprint("tile", rows, "AVX2"), "(t *tile)")
	base, number := fields("t")
	weights, element, scratch := ymms[12:14], ymms[14], ymms[15]
	sum := tileSum
	each, totals := eachSum(rows), avx2.localVectors(2*rows)
	total := func(row, half int) Mem { return totals(2*row + half) }
	VPXOR(scratch, scratch, scratch)
	each(func(row, half int) { VMOVUPS(scratch, total(row, half)) })

	w, blocks, stride := base("w"), number("blocks"), GP64()
	prefetch := avx2.prefetcher(w, number)
	IMUL3Q(U8(2*blockCols), blocks, stride)
	x := newRowPointers(base("x"), stride, rows)
	Label("block")
	for pair := range blockCols / 2 {
		prefetch(pair, blockCols/2)
		for half, v := range weights {
			VPMOVSXBW(Mem{Base: w, Disp: (2*pair + half) * panelRows}, v)
		}
		for row := range rows {
			VPBROADCASTD(x.row(row).Offset(4*pair), element)
			for half, v := range weights {
				if pair == 0 {
					VPMADDWD(element, v, sum(row, half))
				} else {
					VPMADDWD(element, v, scratch)
					VPADDD(scratch, sum(row, half), sum(row, half))
				}
			}
		}
	}
	for half, v := range weights {
		VPMOVZXWD(Mem{Base: w, Disp: scalesOffset + half*panelRows}, v)
		VPSLLD(U8(16), v, v)
	}
	each(func(row, half int) {
		VCVTDQ2PS(sum(row, half), sum(row, half))
		VFMADD213PS(total(row, half), weights[half], sum(row, half))
		VMOVUPS(sum(row, half), total(row, half))
	})
	ADDQ(U32(blockSize), w)
	for _, pointer := range x.bases {
		ADDQ(U8(2*blockCols), pointer)
	}
	DECQ(blocks)
	JNE(LabelRef("block"))

	scales := base("scales")
	each(func(row, half int) {
		if half == 0 {
			VBROADCASTSS(Mem{Base: scales, Disp: 4 * row}, element)
		}
		VMULPS(element, sum(row, half), sum(row, half))
	})
	avx2.storeTile(rows, base, number)
}

// tileSum is the register for half a row of a tile.
func tileSum(row, half int) reg.Register { return ymms[2*row+half] }

func eachSum(rows int) func(visit func(row, half int)) {
	return func(visit func(row, half int)) {
		for i := range 2 * rows {
			visit(i/2, i%2)
		}
	}
}

// storeTile emits tile.store for every row, whose sums fill the first registers, and returns.
func (g *isa) storeTile(rows int, base, number func(field string) reg.Register) {
	vectors := panelRows / g.lanes
	// overMatrix visits the tile's part of a matrix, unless that is absent.
	overMatrix := func(field string, stride reg.Register, visit func(sum reg.Register, memory Mem)) {
		at := base(field)
		TESTQ(at, at)
		JE(LabelRef("after_" + field))
		for i := range rows * vectors {
			if stride != nil && i > 0 && i%vectors == 0 {
				LEAQ(Mem{Base: at, Index: stride, Scale: 4}, at)
			}
			visit(g.physical(i), Mem{Base: at, Disp: i % vectors * g.bytes()})
		}
		Label("after_" + field)
	}
	add := func(sum reg.Register, memory Mem) { VADDPS(memory, sum, sum) }
	overMatrix("bias", nil, add)
	overMatrix("addend", number("addendStride"), add)
	overMatrix("y", number("yStride"), func(sum reg.Register, memory Mem) { VMOVUPS(sum, memory) })
	finish()
}
