//go:build unix

package quant

import (
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// A mapped file may end with a matrix's last byte.
func TestRunsReadNothingOutsideTheWeights(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 8*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	usable := memory[page : 7*page]
	if err := unix.Mprotect(usable, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	eachSetAndType(t, func(t *testing.T, set string, typ dtype.Type, random *rand.Rand) {
		const cols = 256
		for _, outputs := range []int{32, 33} {
			w := randomBlocks(random, typ, outputs, cols, anyByte(random))
			for _, place := range [][]byte{usable[:len(w.Data)], usable[len(usable)-len(w.Data):]} {
				copy(place, w.Data)
				for _, rows := range []int{1, 2} {
					checkRuns(t, set, noise(random, rows, cols), Product{Weights: dtype.Matrix{Type: typ, Data: place, Rows: outputs, Cols: cols}})
				}
			}
		}
	})
}
