package amx

import (
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// Present reports whether the processor has the unit, and the vector instructions that go with it here.
func Present() bool {
	return cpu.X86.HasAMXTile && cpu.X86.HasAMXInt8 && cpu.X86.HasAMXBF16 && cpu.X86.HasAVX512VBMI && cpu.X86.HasAVX512BF16
}

func request() bool {
	const requestPermission, tileData = 0x1023, 18
	if !Present() {
		return false
	}
	_, _, failure := unix.RawSyscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return failure == 0
}
