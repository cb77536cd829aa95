// Package arm64 writes the assembly of packages simd and quant. The first uses only the
// NEON instructions that every arm64 processor has.
package arm64

import (
	"bytes"
	"fmt"
	"go/types"
	"log"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/portable"
	"github.com/mmcloughlin/avo/gotypes"
	"golang.org/x/tools/go/packages"
)

var assembly, stubs bytes.Buffer

// Write writes package simd's kernels to the working directory.
func Write() {
	portable.Generate("tables_arm64.go", portable.Target{
		ISA: &function{pkg: loadPackage()}, Name: "NEON", Description: "NEON",
		Lanes: pair, TileRows: tileRows, TileCols: rowVectors * lanes,
	})
	writeFiles("simd")
}

func loadPackage() *types.Package {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedTypes | packages.NeedImports | packages.NeedDeps}, ".")
	portable.Check(err)
	return loaded[0].Types
}

func writeFiles(pkg string) {
	portable.WriteFile("kernels_arm64.s", "#include \"go_asm.h\"\n#include \"textflag.h\"\n"+assembly.String())
	portable.WriteFile("kernels_arm64.go", "package "+pkg+"\n"+stubs.String())
}

func emit(format string, args ...any) { fmt.Fprintf(&assembly, "\t"+format+"\n", args...) }

func label(name string) { fmt.Fprintf(&assembly, "\n%s:\n", name) }

// gpr is a general register.
type gpr int

func (r gpr) String() string { return fmt.Sprint("R", int(r)) }

// function is the back end, and the state of the function that it is writing.
type function struct {
	pkg       *types.Package
	signature *gotypes.Signature // avo lays out arguments for amd64, and arm64's are the same
	nextGPR   gpr
}

func (f *function) Function(name, signature string) {
	parsed, err := gotypes.ParseSignatureInPackage(f.pkg, "func"+signature)
	portable.Check(err)
	f.signature, f.nextGPR = parsed, 0
	fmt.Fprintf(&stubs, "\n//go:noescape\nfunc %s%s\n", name, signature)
	fmt.Fprintf(&assembly, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, parsed.Bytes())
}

func (f *function) param(name string) gotypes.Component { return f.signature.Params().Lookup(name) }

func address(c gotypes.Component, field ...string) string { return portable.Address(c, field...).Asm() }

func (f *function) register() gpr {
	const platform, assemblers = 18, 27 // neither is ours, nor any after the second
	if f.nextGPR == platform {
		f.nextGPR++
	}
	if f.nextGPR == assemblers {
		log.Fatal("out of general registers")
	}
	f.nextGPR++
	return f.nextGPR - 1
}

// move copies a register or 8 bytes of memory to a new register.
func (f *function) move(from any) gpr {
	r := f.register()
	emit("MOVD %v, %v", from, r)
	return r
}

func (f *function) integer(name string) gpr { return f.move(address(f.param(name))) }
func (f *function) pointer(name string) gpr { return f.move(address(f.param(name).Base())) }
func (f *function) length(name string) gpr  { return f.move(address(f.param(name).Len())) }

// rows returns a pointer to each of count rows, starting with first itself.
func (f *function) rows(first, stride gpr, count int) []gpr {
	rows := []gpr{first}
	for i := 1; i < count; i++ {
		rows = append(rows, f.register())
		emit("ADD %v, %v, %v", stride, rows[i-1], rows[i])
	}
	return rows
}

func floatsToBytes(count gpr) gpr {
	emit("LSL $2, %v", count)
	return count
}

// repeat emits a loop that runs at least once and takes step from count each time.
func repeat(name string, count gpr, step int, body func()) {
	label(name)
	body()
	emit("SUBS $%d, %v", step, count)
	emit("BGT %s", name)
}

// whileAtLeast emits a loop that takes step from count as often as it fits.
func whileAtLeast(name string, count gpr, step int, body func()) {
	emit("SUBS $%d, %v", step, count)
	emit("BLT %sDone", name)
	label(name)
	body()
	emit("SUBS $%d, %v", step, count)
	emit("BGE %s", name)
	label(name + "Done")
	emit("ADD $%d, %v", step, count)
}
