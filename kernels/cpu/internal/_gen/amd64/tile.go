package amd64

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Tile emits simd.Set.Multiply for one number of rows. The sums of a row are two
// vectors; the four registers after them hold a row of B and elements of A.
func (g *isa) Tile(rows int, transposed bool) { g.tile(rows, transposed, VFMADD231PS) }

func (g *isa) tile(rows int, transposed bool, multiplyAdd func(...Op)) {
	const unroll = 4
	base, number := fields("t")
	stride := func(field string) reg.Register { return floatsToBytes(number(field)) }
	sum := func(row, half int) reg.Register { return g.physical(2*row + half) }
	scratch := func(i int) reg.Register { return g.physical(2*g.tileRows + i) }

	panel, panels, column := base("B"), number("Panels"), GP64()
	XORQ(column, column)
	// eachRow visits this panel's part of a matrix whose address is in at.
	eachRow := func(at, stride reg.Register, visit func(sum reg.Register, memory Mem)) {
		ADDQ(column, at)
		for row := range rows {
			for half := range 2 {
				visit(sum(row, half), Mem{Base: at, Disp: half * g.bytes()})
			}
			if stride != nil && row < rows-1 {
				ADDQ(stride, at)
			}
		}
	}

	// Each panel fetches one row of A for the tiles that follow.
	ahead := GP64()
	if !transposed {
		IMUL3Q(U32(rows), stride("AStride"), ahead)
	}

	Label("panel")
	eachRow(base("C"), stride("CStride"), func(sum reg.Register, memory Mem) {
		VXORPS(sum, sum, sum)
		if memory.Disp%cacheLine == 0 {
			PREFETCHT0(memory)
		}
	})
	a, aStride, b, bStride := base("A"), stride("AStride"), clone(panel), stride("BStride")
	var aRows rowPointers
	if !transposed {
		aRows = newRowPointers(a, aStride, rows)
	}
	steps := func(count int) {
		for k := range count {
			VMOVUPS(Mem{Base: b}, scratch(0))
			VMOVUPS(Mem{Base: b, Disp: g.bytes()}, scratch(1))
			ADDQ(bStride, b)
			for row := range rows {
				element := scratch(2 + row%2)
				if transposed {
					VBROADCASTSS(Mem{Base: a, Disp: 4 * row}, element)
				} else {
					VBROADCASTSS(aRows.row(row).Offset(4*k), element)
				}
				multiplyAdd(scratch(0), element, sum(row, 0))
				multiplyAdd(scratch(1), element, sum(row, 1))
			}
			if transposed {
				ADDQ(aStride, a)
			}
		}
		aRows.advance(4 * count)
	}
	left := number("Depth")
	SUBQ(U8(unroll), left)
	JL(LabelRef("rest"))
	Label("unrolled")
	if !transposed {
		PREFETCHT1(Mem{Base: a, Index: ahead, Scale: 1})
	}
	steps(unroll)
	SUBQ(U8(unroll), left)
	JGE(LabelRef("unrolled"))
	Label("rest")
	ADDQ(U8(unroll), left)
	JE(LabelRef("summed"))
	Label("single")
	steps(1)
	DECQ(left)
	JNE(LabelRef("single"))
	Label("summed")

	addOptional := func(field string, stride reg.Register) {
		at := base(field)
		TESTQ(at, at)
		JE(LabelRef("no" + field))
		eachRow(at, stride, func(sum reg.Register, memory Mem) { VADDPS(memory, sum, sum) })
		Label("no" + field)
	}
	addOptional("Bias", nil)
	addOptional("Addend", stride("AddendStride"))
	eachRow(base("C"), stride("CStride"), func(sum reg.Register, memory Mem) { VMOVUPS(sum, memory) })
	ADDQ(U32(2*g.bytes()), column)
	ADDQ(stride("PanelStride"), panel)
	if !transposed {
		ADDQ(stride("AStride"), ahead)
	}
	DECQ(panels)
	JNE(LabelRef("panel"))
	finish()
}
