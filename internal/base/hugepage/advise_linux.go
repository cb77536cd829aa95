package hugepage

import "golang.org/x/sys/unix"

func advise(data []byte) {
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // small pages will do if the kernel has no others
}
