//go:build !purego

package simd

import "golang.org/x/sys/cpu"

func assemblySets() []*Set {
	// Every processor with AVX2 and FMA also has F16C, which package cpu does not report.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL {
		return []*Set{avx512Set(), avx2Set()}
	}
	return []*Set{avx2Set()}
}
