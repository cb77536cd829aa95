// Package hugepage allocates memory that is read from end to end again and again.
// On Linux, [Alloc] asks for huge pages, which spare most address translations and
// page faults; elsewhere it is an aligned make.
package hugepage

import "unsafe"

const (
	// Alignment is that of every allocation: a cache line.
	Alignment = 64
	pageSize  = 2 << 20
)

// Alloc returns zeros that the garbage collector owns.
func Alloc(bytes int) []byte {
	data := from(make([]byte, bytes+Alignment), Alignment)[:bytes:bytes]
	if bytes >= 2*pageSize {
		pages := from(data, pageSize)
		advise(pages[:len(pages)-len(pages)%pageSize])
	}
	return data
}

// AdviseMapping asks for huge pages for a mapped file. Linux gives them as it reads the file in, if its file system can.
func AdviseMapping(data []byte) { advise(data) }

// from is data from its first address that is a multiple of alignment.
func from(data []byte, alignment uintptr) []byte {
	return data[-uintptr(unsafe.Pointer(&data[0]))%alignment:]
}
