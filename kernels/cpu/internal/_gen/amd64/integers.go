package amd64

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// apply emits an instruction whose result goes to a new register.
func (g *isa) apply(instruction func(...Op), operands ...Op) reg.VecVirtual {
	result := g.vector()
	instruction(append(operands, result)...)
	return result
}

// ternary adapts an instruction that avo gives one form.
func ternary(instruction func(a, b, result Op)) func(...Op) {
	return func(operands ...Op) { instruction(operands[0], operands[1], operands[2]) }
}

// either picks between the two sets' names for one instruction.
func (g *isa) either(narrow func(a, b, result Op), wide func(...Op)) func(...Op) {
	if g.wide() {
		return wide
	}
	return ternary(narrow)
}

func (g *isa) and(a, b Op) reg.VecVirtual { return g.apply(g.either(VPAND, VPANDD), a, b) }

func (g *isa) or(a, b Op) reg.VecVirtual { return g.apply(g.either(VPOR, VPORD), a, b) }

// load is from itself if that is a register.
func (g *isa) load(from Op) reg.Register {
	if r, ok := from.(reg.Register); ok {
		return r
	}
	return g.apply(VMOVUPS, from)
}

// words is a vector of one repeated word. The linker aligns no table for AVX-512, so there it is broadcast.
func (g *isa) words(word uint32) Op {
	memory := table(fmt.Sprintf("words%08x", word), avx2.lanes, func(int) uint32 { return word })
	if g.wide() {
		return g.apply(VPBROADCASTD, memory)
	}
	return memory
}

func (g *isa) floatWords(value float32) Op { return g.words(math.Float32bits(value)) }

func (g *isa) byteWords(value uint32) Op { return g.words(value * 0x01010101) }

// shuffle is a control for VPSHUFB, from its four words.
func (g *isa) shuffle(name string, word func(i int) uint32) Op {
	memory := table(name, avx2.lanes, func(i int) uint32 { return word(i % 4) })
	if g.wide() {
		return g.apply(VBROADCASTI32X4, memory)
	}
	return memory
}

// localVectors makes room for aligned vectors on the stack.
func (g *isa) localVectors(count int) func(index int) Mem {
	first := GP64()
	LEAQ(AllocLocal((count+1)*g.bytes()).Offset(g.bytes()-1), first)
	ANDQ(I8(-g.bytes()), first)
	return func(index int) Mem { return Mem{Base: first, Disp: index * g.bytes()} }
}
