package hugepage

import (
	"bytes"
	"testing"
	"unsafe"
)

func TestAllocGivesAlignedZeros(t *testing.T) {
	for _, size := range []int{1, 100, 2*pageSize - 1, 2*pageSize + 5} {
		data := Alloc(size)
		if bytes.Count(data, []byte{0}) != size || cap(data) != size || uintptr(unsafe.Pointer(&data[0]))%Alignment != 0 {
			t.Errorf("Alloc(%d) gave %d bytes at %p", size, len(data), data)
		}
	}
}
