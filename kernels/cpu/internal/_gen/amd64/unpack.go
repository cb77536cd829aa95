package amd64

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// unpackPanel emits quant.unpack for one type.
func (g *isa) unpackPanel(f ggufFormat, set string) {
	TEXT("unpack"+f.name+set, 0, "func(t *tile)")
	Pragma("noescape")
	base, number := fields("t")
	r, part, to, count := g.newBlockReader(f, base("w"), number("rowBytes")), base("panel"), GP64(), GP64()
	r.step = func(run, index int, integers reg.Register) {
		VMOVUPS(integers, Mem{Base: to, Disp: run*panelRunSize + index*panelLine})
	}
	r.scale = func(run, part int, scale, offset reg.Register) {
		at := Mem{Base: to, Disp: run*panelRunSize + part*panelLine}
		if VMOVUPS(scale, at.Offset(panelScales)); offset != nil {
			VMOVUPS(offset, at.Offset(panelOffsets))
		}
	}
	MOVQ(U32(panelRows), count)
	repeat("rows", count, g.lanes, func() {
		MOVQ(part, to)
		r.readRows(number("blocks"), func() { ADDQ(U32(f.runs*panelRunSize), to) })
		ADDQ(U8(g.bytes()), part)
	})
	finish()
}

// streamRow emits unpack and a tile of one row in one, with no memory between them.
func (g *isa) streamRow(f ggufFormat, set string) {
	TEXT("stream"+f.name+set, 0, "func(t *tile)")
	Pragma("noescape")
	base, number := fields("t")
	w, ahead, x, col, total := base("w"), number("ahead"), GP64(), GP64(), g.vector()
	ADDQ(w, ahead)
	r := g.newBlockReader(f, w, number("rowBytes"))
	accumulate := func(add func(...Op), sum *reg.Register, v reg.Register) {
		if *sum != nil {
			v = g.apply(add, v, *sum)
		}
		*sum = v
	}
	var short, wide reg.Register
	steps, lines := 0, (g.lanes*f.bytes+cacheLine-1)/cacheLine
	r.step = func(run, index int, integers reg.Register) {
		for line := steps * lines / (f.runs * runSteps); line < (steps+1)*lines/(f.runs*runSteps); line++ {
			g.prefetch(Mem{Base: ahead, Disp: line * cacheLine})
		}
		steps++
		at := Mem{Base: x, Disp: run*inputSize + 4*index}
		if g.wide() {
			if wide == nil {
				wide = g.vector()
				VPXORD(total, total, wide)
			}
			VPDPBUSD_BCST(at, integers, wide)
			return
		}
		element := g.apply(VPBROADCASTD, at)
		if f.bits == 8 {
			element, integers = g.apply(ternary(VPSIGNB), integers, element), g.apply(VPABSB, integers)
		}
		accumulate(VPADDW, &short, g.apply(VPMADDUBSW, element, integers))
		if steps%f.bits.depth() == 0 {
			accumulate(VPADDD, &wide, g.apply(VPMADDWD, shortOnes(), short))
			short = nil
		}
	}
	r.scale = func(run, part int, scale, offset reg.Register) {
		input := func(at int) Op { return g.apply(VBROADCASTSS, Mem{Base: x, Disp: run*inputSize + at}) }
		sum := g.apply(VCVTDQ2PS, wide)
		if offset == nil {
			VMULPS(scale, sum, sum)
		} else {
			VFMADD213PS(g.apply(VMULPS, offset, input(f.bits.sumAt(part))), scale, sum)
		}
		VFMADD231PS(sum, input(inputScale), total)
		wide = nil
	}
	XORQ(col, col)
	Label("rows")
	VXORPS(total, total, total)
	MOVQ(base("inputs"), x)
	r.readRows(number("blocks"), func() {
		ADDQ(U32(g.lanes*f.bytes), ahead)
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
	ADDQ(U8(g.lanes), col)
	CMPQ(col, number("outputs"))
	JL(LabelRef("rows"))
	finish()
}
