package arm64

import (
	"cmp"
	"log"
	"slices"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/portable"
)

// loop is a function over slices. Its body is described once, for one vector, and
// emitted for as large a group of vectors as the registers hold, for single
// vectors, and for single elements in the first lane. So an element rounds the
// same wherever it lies.
type loop struct {
	*function
	scratch   gpr
	pointers  []gpr
	first     string // the slice that gives the length
	constants map[uint32]*value
	shared    vreg // how many registers hold the same for a whole group
	totals    []total
	steps     []step
	inBody    bool
}

// value is a vector in the body.
type value struct {
	shared bool
	index  int // the register if shared, and otherwise which of the groups of registers
}

// pass is one of the forms that the body is emitted in.
type pass struct {
	group, floats int // vectors, and floats in each
	register      func(v portable.Value, member int) vreg
}

type step struct {
	out     *value // nil if there is no new value
	in      []portable.Value
	inPlace bool // out may share a register with in[0] only
	emit    func(p pass)
}

// total is an accumulator, which becomes a result.
type total struct {
	*value
	start *value
	op    portable.Op
}

var instructions = map[portable.Op]instruction{
	portable.Add: fadd, portable.Sub: fsub, portable.Mul: fmul, portable.Div: fdiv,
	portable.Max: fmax, portable.MaxNum: fmaxnm, portable.Abs: fabs, portable.Sqrt: fsqrt,
	portable.Or: orr, portable.Xor: eor, portable.IntMul: imul, portable.AddProduct: fmla, portable.SubProduct: fmls,
}

var pairwise = map[portable.Op]instruction{portable.Add: faddp, portable.MaxNum: fmaxnmp}

func (f *function) Elementwise(int) portable.Loop {
	return &loop{function: f, scratch: f.register(), constants: map[uint32]*value{}}
}

func (l *loop) newShared() *value {
	l.shared++
	return &value{shared: true, index: int(l.shared - 1)}
}

func (l *loop) Bits(pattern uint32) portable.Value {
	if l.constants[pattern] == nil {
		l.constants[pattern] = l.newShared()
		emit("MOVD $0x%08x, %v", pattern, l.scratch)
		emit("VDUP %v, V%d.S4", l.scratch, l.constants[pattern].index)
	}
	return l.constants[pattern]
}

func (l *loop) Zero() portable.Value { return l.Bits(0) }

func (l *loop) Scalar(name string, field ...string) portable.Value {
	v := l.newShared()
	emit("FMOVS %s, F%d", address(l.param(name), field...), v.index)
	emit("VDUP V%d.S[0], V%[1]d.S4", v.index)
	return v
}

func (l *loop) Slice(name string) portable.Slice {
	pointer := l.pointer(name)
	l.first, l.pointers = cmp.Or(l.first, name), append(l.pointers, pointer)
	return pointer
}

func (l *loop) Load(slice portable.Slice) portable.Value {
	from, v := slice.(gpr), &value{}
	l.steps = append(l.steps, step{out: v, emit: func(p pass) {
		for i := 0; i+1 < p.group; i += 2 {
			loadPair(from, i*vectorBytes, p.register(v, i))
		}
		if last := p.group - 1; last%2 == 0 {
			emit("%s %d(%v), F%d", moves[p.floats], last*vectorBytes, from, p.register(v, last))
		}
	}})
	return v
}

func (l *loop) Store(to portable.Slice, v portable.Value) {
	l.steps = append(l.steps, step{in: []portable.Value{v}, emit: func(p pass) {
		for i := 0; i+1 < p.group; i += 2 {
			emit("FSTPQ (F%d, F%d), %d(%v)", p.register(v, i), p.register(v, i+1), i*vectorBytes, to)
		}
		if last := p.group - 1; last%2 == 0 {
			emit("%s F%d, %d(%v)", moves[p.floats], p.register(v, last), last*vectorBytes, to)
		}
	}})
}

// each emits an instruction for every member of the group.
func each(op instruction, dst portable.Value, in ...portable.Value) func(pass) {
	return func(p pass) {
		for i := range p.group {
			var sources []vreg
			for _, v := range in {
				sources = append(sources, p.register(v, i))
			}
			op(p.register(dst, i), sources...)
		}
	}
}

// apply adds a step to the body. Before the body, it computes a shared value at once.
func (l *loop) apply(op instruction, in ...portable.Value) *value {
	if !l.inBody {
		v := l.newShared()
		each(op, v, in...)(pass{1, lanes, l.registers(1)})
		return v
	}
	v := &value{}
	l.steps = append(l.steps, step{out: v, in: in, inPlace: len(in) == 3, emit: each(op, v, in...)})
	return v
}

func (l *loop) Apply(op portable.Op, in ...portable.Value) portable.Value {
	switch op {
	case portable.Copy: // the fused ops copy for themselves
		return in[0]
	case portable.ShiftLeft:
		return l.apply(shift("VSHL", in[1].(int)), in[0])
	case portable.ShiftRight:
		return l.apply(shift("VUSHR", in[1].(int)), in[0])
	case portable.MulAdd:
		return l.Apply(portable.AddProduct, in[2], in[0], in[1])
	case portable.AddProduct, portable.SubProduct:
		return l.apply(func(dst vreg, sources ...vreg) {
			if dst != sources[0] {
				mov(dst, sources[0])
			}
			instructions[op](dst, sources[1:]...)
		}, in...)
	}
	return l.apply(instructions[op], in...)
}

// FillTail has nothing to do, as the tail goes element by element.
func (l *loop) FillTail(v, _ portable.Value) portable.Value { return v }

func (l *loop) ZeroBelow(v, x, limit portable.Value) portable.Value {
	return l.apply(bic, v, l.apply(fcmgt, limit, x))
}

func (l *loop) IntThreshold(limit portable.Value) func(v, x portable.Value) portable.Value {
	return func(v, x portable.Value) portable.Value { return l.apply(and, l.apply(cmhs, x, limit), v) }
}

func (l *loop) Weyl(start portable.Value) portable.Value {
	next, v, increment := l.newShared(), &value{}, uint32(portable.WeylStep)
	for lane := range uint32(lanes) {
		emit("MOVD $0x%08x, %v", lane*increment, l.scratch)
		emit("VMOV %v, V%d.S[%d]", l.scratch, next.index, lane)
	}
	iadd(vreg(next.index), vreg(next.index), vreg(start.(*value).index))
	increments := map[int]portable.Value{1: l.Bits(increment), lanes: l.Bits(lanes * increment)}
	l.steps = append(l.steps, step{out: v, emit: func(p pass) {
		for i := range p.group {
			mov(p.register(v, i), p.register(next, i))
			iadd(p.register(next, i), p.register(next, i), p.register(increments[p.floats], i))
		}
	}})
	return v
}

func (l *loop) Accumulator(op portable.Op, start portable.Value) portable.Value {
	v := &value{index: len(l.totals)}
	l.totals = append(l.totals, total{v, start.(*value), op})
	return v
}

func (l *loop) Accumulate(op portable.Op, total, a, b portable.Value) {
	l.steps = append(l.steps, step{in: []portable.Value{a, b}, emit: each(instructions[op], total, a, b)})
}

// allocate gives each value the first group of registers that is free, and returns how many that takes.
func (l *loop) allocate() int {
	lastUse := map[portable.Value]int{}
	for at, s := range l.steps {
		for _, v := range s.in {
			lastUse[v] = at
		}
	}
	var live []portable.Value
	for at, s := range l.steps {
		if s.out == nil {
			continue
		}
		free := slices.IndexFunc(live, func(v portable.Value) bool { return lastUse[v] < at || lastUse[v] == at && !s.inPlace })
		if s.inPlace && lastUse[s.in[0]] == at && slices.Contains(live, s.in[0]) {
			free = slices.Index(live, s.in[0])
		}
		if free < 0 {
			free, live = len(live), append(live, nil)
		}
		live[free], s.out.index = s.out, len(l.totals)+free
	}
	return len(l.totals) + len(live)
}

// registers places the values for groups of this size.
func (l *loop) registers(group int) func(portable.Value, int) vreg {
	return func(handle portable.Value, member int) vreg {
		v := handle.(*value)
		if v.shared {
			return vreg(v.index)
		}
		return l.shared + vreg(v.index*group+member)
	}
}

func (l *loop) Run(body func()) {
	l.inBody = true
	body()
	const maxGroup = 4
	group := min(maxGroup, int(vectorRegisters-l.shared)/l.allocate())
	if group == 0 {
		log.Fatal("out of vector registers")
	}
	register, left := l.registers(group), l.length(l.first)
	run := func(name string, p pass) {
		whileAtLeast(name, left, p.group*p.floats, func() {
			for _, s := range l.steps {
				s.emit(p)
			}
			for _, pointer := range l.pointers {
				emit("ADD $%d, %v", 4*p.group*p.floats, pointer)
			}
		})
	}
	for _, t := range l.totals {
		each(mov, t.value, t.start)(pass{group, lanes, register})
	}
	if group > 1 {
		run("group", pass{group, lanes, register})
	}
	run("single", pass{1, lanes, register})
	// From here on only the first lane counts.
	for _, t := range l.totals {
		first := register(t.value, 0)
		for i := 1; i < group; i++ {
			instructions[t.op](first, first, register(t.value, i))
		}
		pairwise[t.op](first, first, first)
		pairwise[t.op](first, first, first)
	}
	run("element", pass{1, 1, register})
	for i, t := range l.totals {
		emit("FMOVS F%d, %s", register(t.value, 0), address(l.signature.Results().At(i)))
	}
	emit("RET")
}
