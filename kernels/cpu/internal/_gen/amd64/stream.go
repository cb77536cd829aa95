package amd64

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These follow package stream.
const (
	streamRows  = 4
	streamCols  = 3
	streamLanes = 8
)

// Stream emits the kernels of package stream.
func Stream() {
	// This shuffle widens eight bfloat16 that lie in both halves of a register.
	widen := GLOBL("widen", RODATA|NOPTR)
	for i := range streamLanes {
		DATA(4*i, U32(0x01008080+0x02020000*i))
	}
	for rows := 1; rows <= streamRows; rows++ {
		streamTile(rows, widen)
	}
}

func streamTile(rows int, widen Mem) {
	function(fmt.Sprint("tile", rows), "(t *tile)")
	base, number := fields("t")
	sums, weights, input := ymms[:rows*streamCols], ymms[12:15], ymms[15]
	var shuffle Op = widen
	if rows < streamRows {
		shuffle = ymms[len(sums)]
		VMOVDQU(widen, shuffle)
	}
	w, y, groups, depth, ahead, step := base("w"), base("y"), number("groups"), number("depth"), number("ahead"), number("step")
	ADDQ(w, ahead)

	Label("group")
	for _, sum := range sums {
		VXORPS(sum, sum, sum)
	}
	x, x2 := base("x"), GP64()
	LEAQ(Mem{Base: x, Index: depth, Scale: 8}, x2) // two rows on
	repeat("vector", clone(depth), streamLanes, func() {
		PREFETCHT0(Mem{Base: ahead})
		ADDQ(step, ahead)
		for col, v := range weights {
			at := Mem{Base: w}
			if col > 0 {
				at = at.Idx(depth, uint8(2*col))
			}
			VBROADCASTI128(at, v)
			VPSHUFB(shuffle, v, v)
		}
		for row := range rows {
			at := Mem{Base: []reg.Register{x, x2}[row/2]}
			if row%2 > 0 {
				at = at.Idx(depth, 4)
			}
			VMOVUPS(at, input)
			for col, v := range weights {
				VFMADD231PS(v, input, sums[row*streamCols+col])
			}
		}
		ADDQ(U8(2*streamLanes), w)
		ADDQ(U8(4*streamLanes), x)
		if rows > 2 {
			ADDQ(U8(4*streamLanes), x2)
		}
	})

	to, stride := GP64(), number("yStride")
	MOVQ(y, to)
	for row := range rows {
		a, b, c := sums[row*streamCols], sums[row*streamCols+1], sums[row*streamCols+2]
		VHADDPS(b, a, a)
		VHADDPS(c, c, c)
		VHADDPS(c, a, a)
		VEXTRACTF128(U8(1), a, b.AsX())
		VADDPS(b.AsX(), a.AsX(), a.AsX())
		VMOVLPS(a.AsX(), Mem{Base: to})
		VEXTRACTPS(U8(2), a.AsX(), Mem{Base: to, Disp: 8})
		LEAQ(Mem{Base: to, Index: stride, Scale: 4}, to)
	}
	ADDQ(U8(4*streamCols), y)
	LEAQ(Mem{Base: w, Index: depth, Scale: 2 * (streamCols - 1)}, w)
	DECQ(groups)
	JNE(LabelRef("group"))
	finish()
}
