// Package amd64 writes AVX2 and AVX-512 assembly with avo.
package amd64

import (
	"flag"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/portable"
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Write writes what emit emits to the package in the working directory. It can run only once.
func Write(emit func()) {
	Package(".")
	ConstraintExpr("!purego")
	emit()
	portable.Check(flag.Set("out", "kernels_amd64.s"))
	portable.Check(flag.Set("stubs", "kernels_amd64.go"))
	Generate()
}

func function(name, signature string) {
	TEXT(name, NOSPLIT, "func"+signature)
	Pragma("noescape")
}

func finish() {
	VZEROUPPER()
	RET()
}

func pointer(name string) reg.Register { return Load(Param(name).Base(), GP64()) }

func length(name string) reg.Register { return Load(Param(name).Len(), GP64()) }

func integer(name string) reg.Register { return Load(Param(name), GP64()) }

// fields returns pointer and integer for the fields of a struct that a parameter points to.
func fields(name string) (pointer, integer func(field string) reg.Register) {
	t := Dereference(Param(name))
	return func(field string) reg.Register { return Load(t.Field(field).Base(), GP64()) },
		func(field string) reg.Register { return Load(t.Field(field), GP64()) }
}

var tables = map[string]Mem{}

// table is read-only words, emitted once.
func table(name string, count int, word func(i int) uint32) Mem {
	if _, ok := tables[name]; !ok {
		tables[name] = GLOBL(name, RODATA|NOPTR)
		for i := 0; i < count; i += 2 {
			DATA(4*i, U64(uint64(word(i))|uint64(word(i+1))<<32))
		}
	}
	return tables[name]
}

// repeat emits a loop that runs at least once and takes step from count each time.
func repeat(label string, count reg.Register, step int, body func()) {
	Label(label)
	body()
	SUBQ(U8(step), count)
	JG(LabelRef(label))
}

// rowPointers reaches rows that are stride bytes apart, three from each register.
type rowPointers struct {
	bases  []reg.Register
	stride reg.Register
}

func newRowPointers(first, stride reg.Register, rows int) rowPointers {
	p := rowPointers{[]reg.Register{first}, stride}
	for row := 3; row < rows; row += 3 {
		next := GP64()
		LEAQ(p.row(row-1), next)
		ADDQ(stride, next)
		p.bases = append(p.bases, next)
	}
	return p
}

func (p rowPointers) row(row int) Mem {
	if row%3 == 0 {
		return Mem{Base: p.bases[row/3]}
	}
	return Mem{Base: p.bases[row/3], Index: p.stride, Scale: uint8(row % 3)}
}

func (p rowPointers) advance(bytes int) {
	for _, base := range p.bases {
		ADDQ(U32(bytes), base)
	}
}

func floatsToBytes(count reg.Register) reg.Register {
	SHLQ(U8(2), count)
	return count
}

func clone(r reg.Register) reg.Register {
	c := GP64()
	MOVQ(r, c)
	return c
}
