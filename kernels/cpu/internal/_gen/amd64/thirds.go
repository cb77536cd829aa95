package amd64

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These follow simd.Square.
const (
	halfBytes   = amxRows * amxRowBytes
	thirdBytes  = 2 * halfBytes
	squareBytes = 3 * thirdBytes
)

// thirdsKernels emits simd.Thirds.
func thirdsKernels() {
	splitSquare("splitSquare", false)
	splitSquare("splitSquareTransposed", true)
	multiplyThirds()
}

func splitSquare(name string, transposed bool) {
	const group = 4 // rows of a half at a time
	g := avx512
	function(name, "(dst *Square, src []float32, stride, half, pair, ahead int)")
	bytes := func(name string) reg.Register { return floatsToBytes(integer(name)) }
	dst, src, stride, pair, ahead := integer("dst"), pointer("src"), bytes("stride"), bytes("pair"), bytes("ahead")
	high, rounding := g.words(0xffff0000), g.words(0x8000)

	// Only the first is rounded: then the rest have either sign, and the second leaves the third at most 8 bits.
	thirds := func(x reg.Register) [3]reg.Register {
		first := g.and(high, g.apply(VPADDD, rounding, x))
		rest := g.apply(VSUBPS, first, x)
		return [3]reg.Register{first, rest, g.apply(VSUBPS, g.and(high, rest), rest)}
	}
	read := func(from reg.Register) (rows [group]reg.Register) {
		if transposed {
			return g.fourColumns(clone(from), stride)
		}
		at := newRowPointers(from, stride, group)
		for i := range rows {
			rows[i] = g.load(at.row(i))
		}
		return rows
	}
	ADDQ(src, ahead)
	halves, groups, at, other := GP64(), GP64(), GP64(), GP64()
	MOVQ(U32(2), halves)
	repeat("half", halves, 1, func() {
		MOVQ(src, at)
		MOVQ(U32(amxRows), groups)
		repeat("rows", groups, group, func() {
			LEAQ(Mem{Base: at, Index: pair, Scale: 1}, other)
			lower, upper := read(at), read(other)
			for i := range group {
				PREFETCHT1(Mem{Base: ahead})
				PREFETCHT1(Mem{Base: ahead, Disp: cacheLine})
				ADDQ(stride, ahead)
				uppers := thirds(upper[i])
				for third, x := range thirds(lower[i]) {
					const secondWhereThirdElseFirst = 0xd8
					both := g.apply(VPSRLD, U8(16), x)
					VPTERNLOGD(U8(secondWhereThirdElseFirst), high, uppers[third], both)
					VMOVUPS(both, Mem{Base: dst, Disp: third*thirdBytes + i*amxRowBytes})
				}
			}
			ADDQ(U32(group*amxRowBytes), dst)
			if transposed {
				ADDQ(U8(4*group), at)
			} else {
				LEAQ(Mem{Base: at, Index: stride, Scale: group}, at)
			}
		})
		ADDQ(bytes("half"), src)
	})
	finish()
}

// fourColumns transposes 16 rows of four floats, and uses up from. Loads do the moves between lanes.
func (g *isa) fourColumns(from, stride reg.Register) (columns [4]reg.Register) {
	var rows [4]reg.Register
	for row := range g.lanes {
		if row < len(rows) {
			rows[row] = g.vector()
			VBROADCASTF32X4(Mem{Base: from}, rows[row])
		} else {
			VINSERTF32X4(U8(row/4), Mem{Base: from}, rows[row%4], rows[row%4])
		}
		ADDQ(stride, from)
	}
	for i, interleave := range []func(...Op){VUNPCKLPS, VUNPCKHPS} {
		first, second := g.apply(interleave, rows[1], rows[0]), g.apply(interleave, rows[3], rows[2])
		columns[2*i], columns[2*i+1] = g.apply(VUNPCKLPD, second, first), g.apply(VUNPCKHPD, second, first)
	}
	return columns
}

// multiplyThirds has the sums in tiles 0 to 3, a third of the left square in 4 and 5, and one of the right in 6 and 7.
func multiplyThirds() {
	function("multiplyThirds", "(config *[64]byte, sums []float32, stride int, left, right []Square, spans []Span)")
	left, right, rowBytes, sums, stride, lower := reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.RDI
	tileConfigure(Load(Param("config"), left))
	Load(Param("right").Base(), right)
	Load(Param("sums").Base(), sums)
	floatsToBytes(Load(Param("stride"), stride))
	MOVQ(U32(amxRowBytes), rowBytes)
	const spanBytes, linesAhead = 16, squareBytes / cacheLine / (6 * 4)
	span, lastSpan, squares := pointer("spans"), length("spans"), length("right")
	SHLQ(U8(4), lastSpan)
	LEAQ(Mem{Base: span, Index: lastSpan, Scale: 1, Disp: -spanBytes}, lastSpan)

	Label("panel")
	for t := range uint8(4) {
		tileZero(t)
	}
	Load(Param("left").Base(), left)
	repeat("square", length("left"), 1, func() {
		fetch, fetchStride := GP64(), GP64()
		MOVQ(Mem{Base: span}, fetch)
		MOVQ(Mem{Base: span, Disp: 8}, fetchStride)
		CMPQ(span, lastSpan)
		JE(LabelRef("last"))
		ADDQ(U8(spanBytes), span)
		Label("last")
		// Each product shares a third with the one before.
		held, products := [2]int{-1, -1}, 0
		for _, thirds := range [][2]int{{2, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}, {0, 0}} {
			for t := range uint8(4) {
				if t%2 == 0 && thirds[0] != held[0] {
					tileLoad(4+t/2, Mem{Base: left, Index: rowBytes, Disp: thirds[0]*thirdBytes + int(t/2)*halfBytes})
				}
				if t < 2 && thirds[1] != held[1] {
					tileLoad(6+t, Mem{Base: right, Index: rowBytes, Disp: thirds[1]*thirdBytes + int(t)*halfBytes})
				}
				tileProduct("TDPBF16PS", t, 4+t/2, 6+t%2)
				for i := range linesAhead { // of the next squares, as tiles come slowly from the second-level cache
					PREFETCHT0(Mem{Base: right, Disp: squareBytes + (linesAhead*products+i)*cacheLine})
					PREFETCHT0(Mem{Base: left, Disp: squareBytes + (linesAhead*products+i)*cacheLine})
				}
				if products++; products%3 != 0 {
					PREFETCHT1(Mem{Base: fetch})
					PREFETCHT1(Mem{Base: fetch, Disp: cacheLine})
					ADDQ(fetchStride, fetch)
				}
			}
			held = thirds
		}
		ADDQ(U32(squareBytes), left)
		ADDQ(U32(squareBytes), right)
	})
	IMUL3Q(U8(amxRows), stride, lower)
	ADDQ(sums, lower)
	for t := range uint8(4) {
		tileStore(t, Mem{Base: []reg.Register{sums, lower}[t/2], Index: stride, Disp: int(t%2) * amxRowBytes})
	}
	ADDQ(U32(2*amxRowBytes), sums)
	SUBQ(length("left"), squares)
	JG(LabelRef("panel"))
	tileRelease()
	RET()
}
