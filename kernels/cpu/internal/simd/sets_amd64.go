//go:build !purego

package simd

import (
	"golang.org/x/sys/cpu"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/amx"
)

func assemblySets() []*Set {
	// Every processor with AVX2 and FMA also has F16C, which package cpu does not report.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL {
		return []*Set{withExtensions(avx512Set()), avx2Set()}
	}
	return []*Set{avx2Set()}
}

func withExtensions(s *Set) *Set {
	s.Thirds = amxThirds()
	if amx.Present() {
		s.Pairs = amxPairs()
	} else if cpu.X86.HasAVX512BF16 && !cpu.X86.HasAMXBF16 { // with AMX, VDPBF16PS takes longer than the two products that it replaces
		s.Pairs = &Pairs{Set: avx512Set(), Round: roundPairs}
		s.Pairs.matrix.tiles = []func(*Tile){
			pairTile1, pairTile2, pairTile3, pairTile4, pairTile5, pairTile6, pairTile7, pairTile8, pairTile9, pairTile10, pairTile11, pairTile12,
		}
	}
	return s
}
