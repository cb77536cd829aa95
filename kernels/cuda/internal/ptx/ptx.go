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

// Oldest is the lowest compute capability, times ten, that the kernels run on.
const Oldest = 80

// Source returns the newest form of a module that a card can run.
func Source(module string, capability int) (string, error) {
	for _, target := range []int{90, Oldest} {
		if text, err := files.ReadFile(fmt.Sprintf("%s.sm_%d.ptx", module, target)); err == nil && capability >= target {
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

// Find returns a kernel's symbol in its module's source, and how many parameters it has.
func Find(source string, name Name) (symbol string, parameters int, err error) {
	code := map[dtype.Type]string{dtype.F32: "f", dtype.BF16: "t"}[name.Type] // as C++ mangles float and unsigned short
	for _, prefix := range []string{name.Kernel + "(", fmt.Sprintf("_Z%d%sI%sE", len(name.Kernel), name.Kernel, code)} {
		if at := strings.Index(source, ".entry "+prefix); at >= 0 {
			signature, _, _ := strings.Cut(source[at+len(".entry "):], ")")
			symbol, _, _ = strings.Cut(signature, "(")
			return symbol, strings.Count(signature, ".param "), nil
		}
	}
	return "", 0, fmt.Errorf("the module %s has no kernel %s for %v", name.Module, name.Kernel, name.Type)
}
