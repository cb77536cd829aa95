// Package ptx holds the kernels as scripts/build-ptx.sh compiled them, so that
// building the program needs no nvcc.
package ptx

import (
	"embed"
	"fmt"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

//go:embed *.ptx
var files embed.FS

// Compute capabilities, times ten: the lowest that the kernels run on, and the only one that has warpgroup products.
const (
	Oldest = 80
	hopper = 90
)

// Source returns the newest form of a module that a card can run.
func Source(module string, capability int) (string, error) {
	for _, form := range []struct {
		target string
		runs   bool
	}{{"90a", capability == hopper}, {"90", capability >= hopper}, {"80", capability >= Oldest}} {
		if text, err := files.ReadFile(module + ".sm_" + form.target + ".ptx"); err == nil && form.runs {
			return string(text), nil
		}
	}
	return "", fmt.Errorf("there is no kernel module %q for compute capability %d.%d", module, capability/10, capability%10)
}

// Name identifies a kernel. Type picks the instance of a template; other kernels ignore it.
type Name struct {
	Module, Kernel string
	Type           dtype.Type
}

// Entry is what a module's source says of a kernel.
type Entry struct {
	Symbol     string
	Parameters int
	// Overlaps means that it waits for earlier kernels by itself, and so may start before they have ended.
	Overlaps bool
}

// Find returns a kernel's entry in its module's source.
func Find(source string, name Name) (Entry, error) {
	code := map[dtype.Type]string{dtype.F32: "f", dtype.BF16: "t"}[name.Type] // as C++ mangles float and unsigned short
	for _, prefix := range []string{name.Kernel + "(", fmt.Sprintf("_Z%d%sI%sE", len(name.Kernel), name.Kernel, code)} {
		if at := strings.Index(source, ".entry "+prefix); at >= 0 {
			signature, rest, _ := strings.Cut(source[at+len(".entry "):], ")")
			symbol, _, _ := strings.Cut(signature, "(")
			body, _, _ := strings.Cut(rest, ".entry ")
			return Entry{symbol, strings.Count(signature, ".param "), strings.Contains(body, "griddepcontrol.wait")}, nil
		}
	}
	return Entry{}, fmt.Errorf("the module %s has no kernel %s for %v", name.Module, name.Kernel, name.Type)
}
