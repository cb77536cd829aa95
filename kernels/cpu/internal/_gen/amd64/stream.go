package amd64

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// streamCols follows package stream.
const streamCols = 3

// Stream emits the kernels of package stream.
func Stream() {
	for rows := 1; rows <= 4; rows++ {
		avx2.streamTile(rows, "AVX2")
	}
	for rows := 1; rows <= 8; rows++ {
		avx512.streamTile(rows, "AVX512")
	}
	xeon.streamTile(1, "Xeon")
}

// widener returns what loads a vector of bfloat16 with one shuffle. It may keep the register spare, if that is not nil.
func (g *isa) widener(spare reg.Register) func(from Mem, to reg.Register) {
	if g.wide() {
		odd, bits := K(), GP32()
		MOVL(U32(0xaaaaaaaa), bits)
		KMOVD(bits, odd)
		VMOVUPS(table("spreadHalves", g.lanes, func(i int) uint32 { return uint32(i) << 16 }), spare)
		return func(from Mem, to reg.Register) {
			VMOVUPS(from, ymm(to))
			VPERMW_Z(to, spare, odd, to)
		}
	}
	var shuffle Op = table("widen", g.lanes, func(i int) uint32 { return uint32(0x01008080 + 0x02020000*i) })
	if spare != nil {
		VMOVUPS(shuffle, spare)
		shuffle = spare
	}
	return func(from Mem, to reg.Register) {
		VBROADCASTI128(from, to)
		VPSHUFB(shuffle, to, to)
	}
}

func (g *isa) streamTile(rows int, set string) {
	function(fmt.Sprint("tile", rows, set), "(t *tile)")
	base, number := fields("t")
	// The low registers come first, as the horizontal additions can name no others.
	input, weights := g.physical(streamCols), g.physical
	sum := func(row, col int) reg.Register { return g.physical(streamCols + 1 + row*streamCols + col) }
	var spare reg.Register
	if g.wide() || rows < 4 {
		spare = sum(rows, 0)
	}
	widen := g.widener(spare)
	w, y, groups, depth, ahead, step := base("w"), base("y"), number("groups"), number("depth"), number("ahead"), number("step")
	ADDQ(w, ahead)

	Label("group")
	for i := range rows * streamCols {
		VXORPS(sum(0, i), sum(0, i), sum(0, i))
	}
	x := newRowPointers(base("x"), floatsToBytes(clone(depth)), rows)
	repeat("vector", clone(depth), g.lanes, func() {
		for range g.lanes / avx2.lanes {
			g.prefetch(Mem{Base: ahead})
			ADDQ(step, ahead)
		}
		for col := range streamCols {
			at := Mem{Base: w}
			if col > 0 {
				at = at.Idx(depth, uint8(2*col))
			}
			widen(at, weights(col))
		}
		for row := range rows {
			VMOVUPS(x.row(row), input)
			for col := range streamCols {
				VFMADD231PS(weights(col), input, sum(row, col))
			}
		}
		ADDQ(U8(2*g.lanes), w)
		x.advance(g.bytes())
	})

	to, stride := clone(y), number("yStride")
	for row := range rows {
		low := func(col int) reg.Register { return ymm(sum(row, col)) }
		if g.wide() {
			low = func(col int) reg.Register { return ymm(weights(col)) }
			for col := range streamCols {
				g.foldToYMM(VADDPS, sum(row, col), input, weights(col))
			}
		}
		a, b, c := low(0), low(1), low(2)
		VHADDPS(b, a, a)
		VHADDPS(c, c, c)
		VHADDPS(c, a, a)
		VEXTRACTF128(U8(1), a, xmm(b))
		VADDPS(xmm(b), xmm(a), xmm(a))
		VMOVLPS(xmm(a), Mem{Base: to})
		VEXTRACTPS(U8(2), xmm(a), Mem{Base: to, Disp: 8})
		LEAQ(Mem{Base: to, Index: stride, Scale: 4}, to)
	}
	ADDQ(U8(4*streamCols), y)
	LEAQ(Mem{Base: w, Index: depth, Scale: 2 * (streamCols - 1)}, w)
	DECQ(groups)
	JNE(LabelRef("group"))
	finish()
}
