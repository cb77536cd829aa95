package amd64

import (
	"cmp"
	"fmt"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/portable"
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// loop emits its body three times: unrolled, for single vectors, and under a mask for the tail.
type loop struct {
	*isa
	unroll     int
	first      string   // the slice that gives the length
	afterBody  []func() // advance the counters
	reductions []func()

	// The body being emitted works on group vectors at index, under mask if that is set.
	group       int
	index, mask reg.Register
}

// value is the operands of a group of vectors, whose instructions are
// interleaved to hide their latency, or one operand that they all share.
type value []Op

func at(v portable.Value, i int) Op { return v.(value)[i%len(v.(value))] }

var instructions = map[portable.Op]func(...Op){
	portable.Add: VADDPS, portable.Sub: VSUBPS, portable.Mul: VMULPS, portable.Div: VDIVPS,
	portable.Max: VMAXPS, portable.MaxNum: VMAXPS, portable.Sqrt: VSQRTPS,
	portable.Or: VORPS, portable.Xor: VXORPS, portable.IntMul: VPMULLD, portable.Copy: VMOVUPS,
	portable.AddProduct: VFMADD231PS, portable.SubProduct: VFNMADD231PS, portable.ShiftLeft: VPSLLD, portable.ShiftRight: VPSRLD,
}

func (g *isa) Elementwise(unroll int) portable.Loop { return &loop{isa: g, unroll: unroll, group: 1} }

func (l *loop) Run(body func()) {
	left := length(l.first)
	l.index = GP64()
	XORQ(l.index, l.index)
	iteration := func() {
		body()
		for _, advance := range l.afterBody {
			advance()
		}
	}
	stage := func(name string, group int) {
		l.group = group
		step := U8(group * l.lanes)
		Label(name)
		CMPQ(left, step)
		JL(LabelRef(name + "Done"))
		iteration()
		ADDQ(step, l.index)
		SUBQ(step, left)
		JMP(LabelRef(name))
		Label(name + "Done")
	}
	if l.unroll > 1 {
		stage("group", l.unroll)
	}
	stage("single", 1)
	TESTQ(left, left)
	JE(LabelRef("done"))
	l.mask = l.firstLanes(left)
	iteration()
	Label("done")
	for _, reduce := range l.reductions {
		reduce()
	}
	finish()
}

func (l *loop) Slice(name string) portable.Slice {
	l.first = cmp.Or(l.first, name)
	return pointer(name)
}

func (l *loop) Scalar(name string, field ...string) portable.Value {
	bits, v := GP32(), l.vector()
	MOVL(portable.Address(Param(name), field...), bits)
	VMOVD(bits, v.AsX())
	VPBROADCASTD(v.AsX(), v)
	return value{v}
}

// Bits stays in memory, as registers are few.
func (l *loop) Bits(word uint32) portable.Value {
	return value{table(fmt.Sprintf("all%08x", word), 16, func(int) uint32 { return word })}
}

func (l *loop) Zero() portable.Value {
	v := l.vector()
	VXORPS(v, v, v)
	return value{v}
}

// inRegister loads a constant, for operands that cannot be in memory.
func (l *loop) inRegister(v portable.Value) portable.Value {
	if !IsMem(at(v, 0)) {
		return v
	}
	r := l.vector()
	VMOVUPS(at(v, 0), r)
	return value{r}
}

// each emits an instruction for each vector of the group, into new registers.
func (l *loop) each(emit func(i int, dst reg.Register)) value {
	v := make(value, l.group)
	for i := range v {
		dst := l.vector()
		emit(i, dst)
		v[i] = dst
	}
	return v
}

func (l *loop) element(s portable.Slice, i int) Mem {
	return Mem{Base: s.(reg.Register), Index: l.index, Scale: 4, Disp: i * l.bytes()}
}

func (l *loop) Load(from portable.Slice) portable.Value {
	return l.each(func(i int, dst reg.Register) {
		if l.mask != nil {
			l.loadMasked(l.element(from, i), l.mask, dst)
		} else {
			VMOVUPS(l.element(from, i), dst)
		}
	})
}

func (l *loop) Store(to portable.Slice, v portable.Value) {
	for i := range l.group {
		switch {
		case l.mask == nil:
			VMOVUPS(at(v, i), l.element(to, i))
		case l.wide():
			VMOVUPS(at(v, i), l.mask, l.element(to, i))
		default:
			VMASKMOVPS(at(v, i), l.mask, l.element(to, i))
		}
	}
}

func (l *loop) Apply(op portable.Op, in ...portable.Value) portable.Value {
	switch {
	case op == portable.Abs:
		return l.binary(VANDPS, in[0], l.Bits(1<<31-1))
	case op == portable.ShiftLeft || op == portable.ShiftRight:
		return l.binary(instructions[op], in[0], value{U8(in[1].(int))})
	case len(in) == 1:
		return l.each(func(i int, dst reg.Register) { instructions[op](at(in[0], i), dst) })
	case len(in) == 2:
		return l.binary(instructions[op], in[0], in[1])
	}
	a, b, c := in[0], in[1], in[2]
	if IsMem(at(a, 0)) {
		a = l.Apply(portable.Copy, a)
	}
	switch {
	case op != portable.MulAdd:
		l.into(instructions[op], a, b, c)
	case IsMem(at(b, 0)):
		l.into(VFMADD132PS, a, c, b)
	default:
		l.into(VFMADD213PS, a, b, c)
	}
	return a
}

func (l *loop) binary(instruction func(...Op), a, b portable.Value) portable.Value {
	a = l.inRegister(a)
	return l.each(func(i int, dst reg.Register) { instruction(at(b, i), at(a, i), dst) })
}

// into is binary with a given destination.
func (l *loop) into(instruction func(...Op), dst, a, b portable.Value) {
	a = l.inRegister(a)
	for i := range l.group {
		instruction(at(b, i), at(a, i), dst.(value)[i])
	}
}

func (l *loop) FillTail(v, fill portable.Value) portable.Value {
	if l.mask == nil {
		return v
	}
	fill = l.inRegister(fill)
	return l.each(func(i int, dst reg.Register) {
		if l.wide() {
			VBLENDMPS(at(v, i), at(fill, i), l.mask, dst)
		} else {
			VBLENDVPS(l.mask, at(v, i), at(fill, i), dst)
		}
	})
}

func (l *loop) ZeroBelow(v, x, limit portable.Value) portable.Value {
	const notLess = 0x15
	x = l.inRegister(x)
	return l.each(func(i int, dst reg.Register) {
		if l.wide() {
			k := K()
			VCMPPS(U8(notLess), at(limit, i), at(x, i), k)
			VMOVUPS_Z(at(v, i), k, dst)
		} else {
			VCMPPS(U8(notLess), at(limit, i), at(x, i), dst)
			VANDPS(at(v, i), dst, dst)
		}
	})
}

// IntThreshold compares floats, which hold 24 bits exactly.
func (l *loop) IntThreshold(limit portable.Value) func(v, x portable.Value) portable.Value {
	toFloat := func(v portable.Value) portable.Value {
		return l.each(func(i int, dst reg.Register) { VCVTDQ2PS(at(v, i), dst) })
	}
	limit = toFloat(limit)
	return func(v, x portable.Value) portable.Value { return l.ZeroBelow(v, toFloat(x), limit) }
}

func (l *loop) Weyl(start portable.Value) portable.Value {
	if l.unroll > 1 {
		panic("Weyl needs a loop that is not unrolled")
	}
	next := l.binary(VPADDD, start, value{table("columnSteps", 16, func(i int) uint32 { return uint32(i) * portable.WeylStep })})
	l.afterBody = append(l.afterBody, func() { l.into(VPADDD, next, next, l.Bits(uint32(l.lanes)*portable.WeylStep)) })
	return next
}

func (l *loop) Accumulator(op portable.Op, start portable.Value) portable.Value {
	l.group = l.unroll
	totals, result := l.Apply(portable.Copy, start), ReturnIndex(len(l.reductions))
	l.group = 1
	l.reductions = append(l.reductions, func() { l.reduce(instructions[op], totals.(value), portable.Address(result)) })
	return totals
}

func (l *loop) Accumulate(op portable.Op, total, a, b portable.Value) {
	l.into(instructions[op], total, a, b)
}

// reduce combines every lane of totals into result.
func (l *loop) reduce(combine func(...Op), totals value, result Mem) {
	total, scratch := totals[0].(reg.Register), l.vector()
	for _, other := range totals[1:] {
		combine(other, total, total)
	}
	l.foldToYMM(combine, total, scratch, total)
	VEXTRACTF128(U8(1), ymm(total), scratch.AsX())
	combine(scratch.AsX(), xmm(total), xmm(total))
	VMOVHLPS(xmm(total), xmm(total), scratch.AsX())
	combine(scratch.AsX(), xmm(total), xmm(total))
	VMOVSHDUP(xmm(total), scratch.AsX())
	combine(scratch.AsX(), xmm(total), xmm(total))
	VMOVSS(xmm(total), result)
}
