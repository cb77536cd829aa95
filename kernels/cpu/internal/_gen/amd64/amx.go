package amd64

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Go's assembler has no AMX, so its instructions are written as bytes, with physical registers.
const (
	noPrefix, prefix66 = 0, 1
	amxRows            = 16
	amxRowBytes        = 64
)

// vex encodes an instruction of the map 0F38. memory is nil, or a base and a stride.
func vex(text string, prefix, opcode, modRM, second uint8, memory *Mem) {
	first, rest := uint8(0xe2), []uint8{modRM}
	var inputs []Op
	if memory != nil {
		base, index := uint8(memory.Base.(reg.Physical).PhysicalIndex()), uint8(4) // which stands for none
		if inputs = []Op{memory.Base}; memory.Index != nil {
			index, inputs = uint8(memory.Index.(reg.Physical).PhysicalIndex()), append(inputs, memory.Index)
		}
		first ^= index>>3<<6 | base>>3<<5
		rest = []uint8{0x84 | modRM, index&7<<3 | base&7, uint8(memory.Disp), uint8(memory.Disp >> 8), 0, 0}
	}
	Comment(text)
	for _, b := range append([]uint8{0xc4, first, ^second&15<<3 | prefix, opcode}, rest...) {
		Instruction(&ir.Instruction{Opcode: "BYTE", Operands: []Op{U8(b)}, Inputs: inputs})
	}
}

func tileConfigure(from reg.Register) { vex("LDTILECFG", noPrefix, 0x49, 0, 0, &Mem{Base: from}) }

// tileRelease spares the system from saving the tiles, whose thread the goroutine may leave.
func tileRelease() { vex("TILERELEASE", noPrefix, 0x49, 0xc0, 0, nil) }

func tileZero(t uint8) { vex(fmt.Sprint("TILEZERO T", t), prefixF2, 0x49, 0xc0|t<<3, 0, nil) }

func tileLoad(t uint8, from Mem) { vex(fmt.Sprint("TILELOADD T", t), prefixF2, 0x4b, t<<3, 0, &from) }

func tileStore(t uint8, to Mem) { vex(fmt.Sprint("TILESTORED T", t), prefixF3, 0x4b, t<<3, 0, &to) }

func tileProduct(name string, sum, a, b uint8) {
	code := map[string][2]uint8{"TDPBF16PS": {prefixF3, 0x5c}, "TDPBSSD": {prefixF2, 0x5e}, "TDPBUSD": {prefix66, 0x5e}}[name]
	vex(fmt.Sprintf("%s T%d, T%d, T%d", name, b, a, sum), code[0], code[1], 0xc0|sum<<3|a, b, nil)
}

// amxPairTile emits the kernel of simd.amxPairTile for up to 16 rows, or for up to 32. Tiles 0 to 3 are the sums, 4 and 5 A, and 6 and 7 B.
func amxPairTile(halves uint8) {
	function(fmt.Sprint("amxPairTile", halves*amxRows), "(config *[64]byte, a, b, c, start []float32, aStride, cStride, startStride, depth, panels int)")
	a, lower, stride, b, bStride, column, left, panels := reg.RAX, reg.RBX, reg.RCX, reg.RDX, reg.RSI, reg.RDI, reg.R8, reg.R9
	// rows points a and lower at the two halves of a matrix.
	rows := func(name string, offset reg.Register) {
		Load(Param(name).Base(), a)
		floatsToBytes(Load(Param(name+"Stride"), stride))
		if offset != nil {
			ADDQ(offset, a)
		}
		IMUL3Q(U8(amxRows), stride, lower)
		ADDQ(a, lower)
	}
	half := func(i uint8, disp int) Mem { return Mem{Base: []reg.Register{a, lower}[i], Index: stride, Disp: disp} }
	eachSum := func(use func(uint8, Mem)) {
		for t := range 2 * halves {
			use(t, half(t/2, int(t%2)*amxRowBytes))
		}
	}
	tileConfigure(Load(Param("config"), a))
	Load(Param("b").Base(), b)
	Load(Param("panels"), panels)
	MOVQ(U32(2*amxRowBytes), bStride)
	XORQ(column, column)
	repeat("panel", panels, 1, func() {
		eachSum(func(t uint8, _ Mem) { tileZero(t) })
		TESTQ(Load(Param("start").Base(), a), a)
		JE(LabelRef("started"))
		rows("start", column)
		eachSum(tileLoad)
		Label("started")
		rows("a", nil)
		repeat("step", Load(Param("depth"), left), amxRows, func() {
			for t := range 2 * halves {
				if t < 2 {
					tileLoad(6+t, Mem{Base: b, Index: bStride, Disp: int(t) * amxRowBytes})
				}
				if t%2 == 0 {
					tileLoad(4+t/2, half(t/2, 0))
				}
				tileProduct("TDPBF16PS", t, 4+t/2, 6+t%2)
			}
			ADDQ(U8(amxRowBytes), a)
			ADDQ(U8(amxRowBytes), lower)
			ADDQ(U32(amxRows*2*amxRowBytes), b)
		})
		rows("c", column)
		eachSum(tileStore)
		ADDQ(U32(2*amxRowBytes), column)
	})
	tileRelease()
	RET()
}

// amxInt8 emits the kernels of quant.matrixUnit.
func amxInt8() {
	g := avx512
	order, v := g.physical(30), g.physical(31)

	function("splitAMX", "(dst []byte, x []int16)")
	dst, x := pointer("dst"), pointer("x")
	VMOVUPS(table("highsThenLows", g.lanes, func(i int) uint32 { return 0x06040200 + 0x01010101*uint32(i%8*8+1-i/8) }), order)
	repeat("block", length("x"), blockCols, func() {
		VPERMB(Mem{Base: x}, order, v)
		VMOVUPS(v, Mem{Base: dst})
		ADDQ(U8(amxRowBytes), x)
		ADDQ(U32(amxRows*amxRowBytes), dst)
	})
	finish()

	function("unpackAMX", "(t *tile)")
	base, number := fields("t")
	w, panel := base("w"), base("panel")
	VMOVUPS(table("pairsToSteps", g.lanes, func(i int) uint32 { return uint32(i) | uint32(i+panelRows)<<16 }), order)
	repeat("block", number("blocks"), 1, func() {
		for step := range runSteps {
			VPERMW(Mem{Base: w, Disp: step * panelLine}, order, v)
			VMOVUPS(v, Mem{Base: panel, Disp: step * panelLine})
		}
		VPMOVZXWD(Mem{Base: w, Disp: scalesOffset}, v)
		VPSLLD(U8(16), v, v)
		VMOVUPS(v, Mem{Base: panel, Disp: panelScales})
		ADDQ(U32(blockSize), w)
		ADDQ(U32(panelRunSize), panel)
	})
	finish()

	amxInt8Tile()
}

// amxInt8Tile emits quant.multiply for 16 rows. Two sets of tiles take turns: while one multiplies a block,
// the vector units scale the sums of the block before. Tiles 0 to 3 are the sums, 4 and 5 x's bytes, and 6 and 7 the weights.
func amxInt8Tile() {
	g := avx512
	function("tileAMX", "(t *tile, config *[64]byte, x []byte)")
	Attributes(0) // its frame is too large to go unchecked
	const sumBytes = amxRows * amxRowBytes
	x, panel, stride, sums := reg.RAX, reg.RCX, reg.RDX, reg.RBX
	LEAQ(AllocLocal(4*sumBytes+cacheLine).Offset(cacheLine-1), sums)
	ANDQ(I8(-cacheLine), sums)
	tileConfigure(Load(Param("config"), x))
	Load(Param("x").Base(), x)
	MOVQ(U32(amxRowBytes), stride)
	base, number := fields("t")
	MOVQ(base("panel"), panel)
	left, prefetch := number("blocks"), g.prefetcher(base("w"), number)
	for row := range amxRows {
		VPXORD(g.physical(row), g.physical(row), g.physical(row))
	}
	multiply := func(set uint8) {
		tileLoad(6+set, Mem{Base: panel, Index: stride})
		for half, product := range []string{"TDPBSSD", "TDPBUSD"} {
			sum := 2*set + uint8(half)
			tileZero(sum)
			tileLoad(4+uint8(half), Mem{Base: x, Index: stride, Disp: half * blockCols})
			tileProduct(product, sum, 4+uint8(half), 6+set)
		}
		ADDQ(U32(sumBytes), x)
	}
	store := func(set uint8) {
		for sum := 2 * set; sum < 2*set+2; sum++ {
			tileStore(sum, Mem{Base: sums, Index: stride, Disp: int(sum) * sumBytes})
		}
		ADDQ(U32(panelRunSize), panel)
	}
	// scale takes the block before the one at panel.
	scale := func(set uint8) {
		scales, sum := g.physical(amxRows), g.physical(amxRows+1)
		VMOVUPS(Mem{Base: panel, Disp: panelScales - panelRunSize}, scales)
		for row := range amxRows {
			prefetch(row, amxRows)
			high := Mem{Base: sums, Disp: 2*int(set)*sumBytes + row*amxRowBytes}
			VPSLLD(U8(8), high, sum)
			VPADDD(high.Offset(sumBytes), sum, sum)
			VCVTDQ2PS(sum, sum)
			VFMADD231PS(scales, sum, g.physical(row))
		}
	}
	multiply(0)
	store(0)
	Label("blocks")
	for set := range uint8(2) {
		DECQ(left)
		JE(LabelRef(fmt.Sprint("last", set)))
		multiply(1 - set)
		scale(set)
		store(1 - set)
	}
	JMP(LabelRef("blocks"))
	for set := range uint8(2) {
		Label(fmt.Sprint("last", set))
		scale(set)
		JMP(LabelRef("summed"))
	}
	Label("summed")
	tileRelease()
	scales := base("scales")
	for row := range amxRows {
		VMULPS_BCST(Mem{Base: scales, Disp: 4 * row}, g.physical(row), g.physical(row))
	}
	g.storeTile(amxRows, base, number)
}
