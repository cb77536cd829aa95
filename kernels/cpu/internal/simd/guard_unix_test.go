//go:build unix

package simd

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// beforeGuardPage returns memory whose end touches a page that faults.
func beforeGuardPage(t *testing.T, size int) []byte {
	t.Helper()
	page := os.Getpagesize()
	end := (size/page + 1) * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	if err := unix.Mprotect(memory[end:], unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	return memory[end-size : end : end]
}
