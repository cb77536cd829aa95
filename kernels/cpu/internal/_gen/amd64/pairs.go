package amd64

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The prefixes, as EVEX numbers them.
const prefixF3, prefixF2 = 2, 3

// evex encodes an instruction of the map 0F38 that Go's assembler lacks, for three physical ZMM registers.
func evex(name string, prefix, opcode uint32) func(...Op) {
	return func(operands ...Op) {
		number := func(i int) uint32 { return uint32(operands[i].(reg.Physical).PhysicalIndex()) }
		rm, v, r := number(0), number(1), number(2)
		first := ^r>>3&1<<7 | ^rm>>3&3<<5 | ^r&16 | 2
		second := ^v&15<<3 | 4 | prefix
		third := 0x40 | ^v>>4&1<<3
		Commentf("%s Z%d, Z%d, Z%d", name, rm, v, r)
		Instruction(&ir.Instruction{Opcode: "LONG", Operands: []Op{U32(0x62 | first<<8 | second<<16 | third<<24)}})
		Instruction(&ir.Instruction{Opcode: "WORD", Operands: []Op{U16(opcode | (0xc0|r&7<<3|rm&7)<<8)}})
	}
}

// pairKernels emits simd.Pairs.
func pairKernels() {
	g := avx512
	for rows := 1; rows <= g.tileRows; rows++ {
		function(fmt.Sprint("pairTile", rows), "(t *Tile)")
		g.tile(rows, false, evex("VDPBF16PS", prefixF3, 0x52))
	}

	amxPairTile(1)
	amxPairTile(2)

	function("roundPairs", "(dst, x []float32)")
	dst, x, low, high := pointer("dst"), pointer("x"), g.physical(0), g.physical(1)
	repeat("vector", length("dst"), g.lanes, func() {
		VMOVUPS(Mem{Base: x}, low)
		VMOVUPS(Mem{Base: x, Disp: g.bytes()}, high)
		evex("VCVTNE2PS2BF16", prefixF2, 0x72)(low, high, low)
		VMOVUPS(low, Mem{Base: dst})
		ADDQ(U32(2*g.bytes()), x)
		ADDQ(U8(g.bytes()), dst)
	})
	finish()
}
