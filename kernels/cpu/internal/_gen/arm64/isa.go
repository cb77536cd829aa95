package arm64

import "fmt"

const (
	lanes           = 4
	vectorBytes     = 16
	vectorRegisters = 32
)

// vreg is a vector register.
type vreg uint32

// instruction emits dst = op(sources...), with the sources in Arm's order.
type instruction func(dst vreg, sources ...vreg)

// encoded is an instruction that Go's assembler lacks. Its syntax is that of a disassembler.
func encoded(opcode uint32, syntax string) instruction {
	return func(dst vreg, sources ...vreg) {
		word, operands := opcode|uint32(dst), []any{dst}
		for i, source := range sources {
			word |= uint32(source) << [...]int{5, 16}[i]
			operands = append(operands, source)
		}
		emit("WORD $0x%08x // %s", word, fmt.Sprintf(syntax, operands...))
	}
}

func native(name, arrangement string) instruction {
	return func(dst vreg, sources ...vreg) {
		operands := fmt.Sprintf("V%d.%s", dst, arrangement)
		for _, source := range sources {
			operands = fmt.Sprintf("V%d.%s, %s", source, arrangement, operands)
		}
		emit("%s %s", name, operands)
	}
}

const (
	unary  = " v%d.4s, v%d.4s"
	binary = unary + ", v%d.4s"
)

var (
	fadd    = encoded(0x4e20d400, "fadd"+binary)
	faddp   = encoded(0x6e20d400, "faddp"+binary)
	fsub    = encoded(0x4ea0d400, "fsub"+binary)
	fmul    = encoded(0x6e20dc00, "fmul"+binary)
	fdiv    = encoded(0x6e20fc00, "fdiv"+binary)
	fmax    = encoded(0x4e20f400, "fmax"+binary)
	fmaxnm  = encoded(0x4e20c400, "fmaxnm"+binary)
	fmaxnmp = encoded(0x6e20c400, "fmaxnmp"+binary)
	fcmgt   = encoded(0x6ea0e400, "fcmgt"+binary)
	fabs    = encoded(0x4ea0f800, "fabs"+unary)
	fsqrt   = encoded(0x6ea1f800, "fsqrt"+unary)
	cmhs    = encoded(0x6ea03c00, "cmhs"+binary)
	imul    = encoded(0x4ea09c00, "mul"+binary)
	bic     = encoded(0x4e601c00, "bic v%d.16b, v%d.16b, v%d.16b")
	shll    = encoded(0x2e613800, "shll v%d.4s, v%d.4h, #16")
	shll2   = encoded(0x6e613800, "shll2 v%d.4s, v%d.8h, #16")
	fcvtl   = encoded(0x0e217800, "fcvtl v%d.4s, v%d.4h")
	fcvtl2  = encoded(0x4e217800, "fcvtl2 v%d.4s, v%d.8h")

	fmla = native("VFMLA", "S4")
	fmls = native("VFMLS", "S4")
	iadd = native("VADD", "S4")
	and  = native("VAND", "B16")
	orr  = native("VORR", "B16")
	eor  = native("VEOR", "B16")
	mov  = native("VMOV", "B16")
)

// fmlaLane adds a times one lane of b to sum.
func fmlaLane(sum, a, b vreg, lane int) {
	opcode := 0x4f801000 | uint32(lane&1)<<21 | uint32(lane>>1)<<11
	encoded(opcode, fmt.Sprintf("fmla%s, v%%d.s[%d]", unary, lane))(sum, a, b)
}

func shift(name string, count int) instruction {
	return func(dst vreg, sources ...vreg) { emit("%s $%d, V%d.S4, V%d.S4", name, count, sources[0], dst) }
}

func zero(v vreg) { emit("VMOVI $0, V%d.B16", v) }

// moves loads or stores this many floats. A load clears the other lanes.
var moves = map[int]string{1: "FMOVS", 2: "FMOVD", 4: "FMOVQ"}

func loadPair(from gpr, offset int, first vreg) {
	emit("FLDPQ %d(%v), (F%d, F%d)", offset, from, first, first+1)
}

func storePair(to gpr, offset int, first vreg) {
	emit("FSTPQ (F%d, F%d), %d(%v)", first, first+1, offset, to)
}
