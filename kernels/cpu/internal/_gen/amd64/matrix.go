package amd64

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	cacheLine = 64
	streams   = 4
	bandRows  = 48
)

// format is a storage format of weights.
type format struct {
	size  int
	widen func(from Mem, to reg.Register)
}

var formats = map[string]format{
	"F32": {4, func(from Mem, to reg.Register) { VMOVUPS(from, to) }},
	"BF16": {2, func(from Mem, to reg.Register) {
		VPMOVZXWD(from, to)
		VPSLLD(U8(16), to, to)
	}},
	"F16": {2, func(from Mem, to reg.Register) { VCVTPH2PS(from, to) }},
}

// PackStrip stores whole vectors, each over the unused end of the one before.
func (g *isa) PackStrip() {
	dst, src, stride := pointer("dst"), pointer("src"), floatsToBytes(integer("stride"))
	mask, v := g.firstLanes(integer("rows")), g.vector()
	repeat("row", integer("depth"), 1, func() {
		g.loadMasked(Mem{Base: src}, mask, v)
		PREFETCHT1(Mem{Base: src, Disp: cacheLine}) // for the strips that follow
		VMOVUPS(v, Mem{Base: dst})
		ADDQ(stride, src)
		ADDQ(U8(4*g.tileRows), dst)
	})
	finish()
}

// PackBand is PackStrip for a whole band, so it takes each cache line once.
func (g *isa) PackBand() {
	const ahead = 8
	src, stride, strips := pointer("src"), floatsToBytes(integer("stride")), bandRows/g.tileRows
	dst := newRowPointers(pointer("dst"), floatsToBytes(integer("stripLen")), strips)
	rows := GP64()
	MOVQ(U32(g.tileRows), rows)
	mask := g.firstLanes(rows)
	repeat("row", integer("depth"), 1, func() {
		for at := 0; at < 4*bandRows; at += cacheLine {
			PREFETCHT0(Mem{Base: src, Index: stride, Scale: ahead, Disp: at})
		}
		for strip := range strips {
			v, from := g.vector(), Mem{Base: src, Disp: 4 * strip * g.tileRows}
			if strip < strips-1 {
				VMOVUPS(from, v)
			} else {
				g.loadMasked(from, mask, v)
			}
			VMOVUPS(v, dst.row(strip))
		}
		ADDQ(stride, src)
		dst.advance(4 * g.tileRows)
	})
	finish()
}

func (g *isa) PackPanels(weightType string) {
	f := formats[weightType]
	dst, src, stride, panelBytes := pointer("dst"), pointer("src"), integer("stride"), GP64()
	IMUL3Q(U32(2*g.bytes()), integer("depth"), panelBytes)
	repeat("row", integer("depth"), 1, func() {
		to, from := clone(dst), clone(src)
		repeat("panel", integer("panels"), 1, func() {
			for half := range 2 {
				v, at := g.vector(), half*g.lanes*f.size
				if at%cacheLine == 0 {
					PREFETCHT0(Mem{Base: from, Index: stride, Scale: 4, Disp: at})
				}
				f.widen(Mem{Base: from, Disp: at}, v)
				VMOVUPS(v, Mem{Base: to, Disp: half * g.bytes()})
			}
			ADDQ(U32(2*g.lanes*f.size), from)
			ADDQ(panelBytes, to)
		})
		ADDQ(stride, src)
		ADDQ(U32(2*g.bytes()), dst)
	})
	finish()
}

// Transpose turns 8 rows into 8 columns of a panel, in 256-bit registers for either set.
func (g *isa) Transpose(weightType string) {
	f := formats[weightType]
	const side = 8
	dst, stride := pointer("dst"), integer("stride")
	src := newRowPointers(pointer("src"), stride, side)
	next := GP64()
	LEAQ(Mem{Base: src.bases[0], Index: stride, Scale: side}, next)
	ahead := newRowPointers(next, stride, side)
	repeat("square", integer("depth"), side, func() {
		var rows, pairs, quads [side]reg.Register
		for i := range side {
			rows[i], pairs[i], quads[i] = YMM(), YMM(), YMM()
			f.widen(src.row(i), rows[i])
			PREFETCHT0(ahead.row(i))
		}
		for i := 0; i < side; i += 2 {
			VUNPCKLPS(rows[i+1], rows[i], pairs[i])
			VUNPCKHPS(rows[i+1], rows[i], pairs[i+1])
		}
		for _, i := range []int{0, 1, 4, 5} {
			VUNPCKLPD(pairs[i+2], pairs[i], quads[i+i%2])
			VUNPCKHPD(pairs[i+2], pairs[i], quads[i+i%2+1])
		}
		for i := range side {
			column := YMM()
			VPERM2F128(U8(0x20+0x11*(i/4)), quads[i%4+4], quads[i%4], column)
			VMOVUPS(column, Mem{Base: dst, Disp: i * 2 * g.bytes()})
		}
		src.advance(side * f.size)
		ahead.advance(side * f.size)
		ADDQ(U32(side*2*g.bytes()), dst)
	})
	finish()
}

// Dots emits simd.Set.Dots for some rows of x against four rows of w at a time.
func (g *isa) Dots(weightType string, rows int) {
	f := formats[weightType]
	dst, w, stride, xStride := pointer("dst"), pointer("w"), integer("stride"), floatsToBytes(integer("xStride"))
	// The low registers come first, as the horizontal additions can name no others.
	weights := g.physical(0)
	sum := func(row, col int) reg.Register { return g.physical(1 + row*streams + col) }
	input := func(row int) reg.Register { return g.physical(1 + rows*streams + row) }
	repeat("columns", integer("cols"), streams, func() {
		for i := range rows * streams {
			VXORPS(sum(0, i), sum(0, i), sum(0, i))
		}
		xRows, wRows := newRowPointers(pointer("x"), xStride, rows), newRowPointers(clone(w), stride, streams)
		// Rows are too short for the processor to see them coming, so fetch later ones in order.
		ahead := GP64()
		LEAQ(Mem{Base: w, Index: stride, Scale: 2 * streams}, ahead)
		repeat("depth", integer("depth"), g.lanes, func() {
			consumed := streams * g.lanes * f.size
			for at := 0; at < consumed; at += cacheLine {
				PREFETCHT0(Mem{Base: ahead, Disp: at})
			}
			ADDQ(U32(consumed), ahead)
			for row := range rows {
				VMOVUPS(xRows.row(row), input(row))
			}
			for col := range streams {
				f.widen(wRows.row(col), weights)
				for row := range rows {
					VFMADD231PS(weights, input(row), sum(row, col))
				}
			}
			xRows.advance(g.bytes())
			wRows.advance(g.lanes * f.size)
		})
		to, dstStride := clone(dst), floatsToBytes(integer("dstStride"))
		for row := range rows {
			var low [streams]reg.Register
			for col := range low {
				low[col] = ymm(sum(0, col))
				g.foldToYMM(VADDPS, sum(row, col), weights, sum(0, col))
			}
			VHADDPS(low[1], low[0], low[0])
			VHADDPS(low[3], low[2], low[2])
			VHADDPS(low[2], low[0], low[0])
			VEXTRACTF128(U8(1), low[0], xmm(weights))
			VADDPS(xmm(weights), xmm(low[0]), xmm(weights))
			VMOVUPS(xmm(weights), Mem{Base: to})
			ADDQ(dstStride, to)
		}
		ADDQ(U8(4*streams), dst)
		LEAQ(Mem{Base: w, Index: stride, Scale: streams}, w)
	})
	finish()
}

// Combine emits simd.Set.Combine, which takes four rows of w at a time.
func (g *isa) Combine(weightType string) {
	f := formats[weightType]
	x, w, stride := pointer("x"), pointer("w"), integer("stride")
	repeat("rows", length("x"), streams, func() {
		var factors [streams]reg.Register
		for i := range factors {
			factors[i] = g.vector()
			VBROADCASTSS(Mem{Base: x, Disp: 4 * i}, factors[i])
		}
		dst, rows := pointer("dst"), newRowPointers(clone(w), stride, 2*streams)
		repeat("columns", length("dst"), g.lanes, func() {
			sum := g.vector()
			VMOVUPS(Mem{Base: dst}, sum)
			for i, factor := range factors {
				weights := g.vector()
				f.widen(rows.row(i), weights)
				PREFETCHT0(rows.row(streams + i))
				VFMADD231PS(weights, factor, sum)
			}
			VMOVUPS(sum, Mem{Base: dst})
			ADDQ(U8(g.bytes()), dst)
			rows.advance(g.lanes * f.size)
		})
		ADDQ(U8(4*streams), x)
		LEAQ(Mem{Base: w, Index: stride, Scale: streams}, w)
	})
	finish()
}
