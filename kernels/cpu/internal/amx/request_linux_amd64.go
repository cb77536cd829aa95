package amx

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

func request() bool {
	const requestPermission, tileData = 0x1023, 18
	if !cpu.X86.HasAMXTile || !cpu.X86.HasAMXInt8 || !cpu.X86.HasAMXBF16 || !cpu.X86.HasAVX512VBMI {
		return false
	}
	_, _, failure := unix.RawSyscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return failure == 0
}
