// Command _gen writes the assembly of the sibling package that its argument names.
// Run go generate in the folder above. It is a module of its own, so that minigpt does not depend on avo.
package main

import (
	"log"
	"os"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/amd64"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/arm64"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/portable"
)

var generators = map[string]func(){
	"simd":   func() { amd64.Write(amd64.SIMD); arm64.Write() },
	"quant":  func() { amd64.Write(amd64.Quant); arm64.WriteQuant() },
	"stream": func() { amd64.Write(amd64.Stream) },
}

func main() {
	if len(os.Args) != 2 || generators[os.Args[1]] == nil {
		log.Fatal("usage: go run . simd|quant|stream")
	}
	// The types come from the package without its assembly, which may be stale or missing.
	portable.Check(os.Chdir("../" + os.Args[1]))
	portable.Check(os.Setenv("GOFLAGS", "-tags=purego"))
	generators[os.Args[1]]()
}
