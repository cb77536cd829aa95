//go:build !purego

package quant

import (
	"golang.org/x/sys/cpu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

func assemblyKernels() []*kernels {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	avx2 := kernels{
		name: "avx2", largest: largestAVX2, round: roundAVX2,
		tiles: [...]func(*tile){tile1AVX2, tile2AVX2, tile3AVX2, tile4AVX2, tile5AVX2, tile6AVX2},
	}
	avx2.roundRuns, avx2.runs = roundRunsAVX2, runKernelsAVX2()
	avx512 := avx2
	avx512.name = "avx512"
	if !cpu.X86.HasAVX512VL {
		return []*kernels{&avx2}
	}
	if cpu.X86.HasAVX512VNNI {
		// Fewer rows have too few sums to hide the fused instruction's latency.
		copy(avx512.tiles[2:], []func(*tile){tile3VNNI, tile4VNNI, tile5VNNI, tile6VNNI})
	}
	return []*kernels{&avx512, &avx2}
}

func runKernelsAVX2() [len(runTypes)]runKernels {
	bits4 := []func(*tile){tile1Bits4, tile2Bits4, tile3Bits4, tile4Bits4, tile5Bits4, tile6Bits4}
	bits5 := []func(*tile){tile1Bits5, tile2Bits5, tile3Bits5, tile4Bits5, tile5Bits5, tile6Bits5}
	bits6 := []func(*tile){tile1Bits6, tile2Bits6, tile3Bits6, tile4Bits6, tile5Bits6, tile6Bits6}
	bits8 := []func(*tile){tile1Bits8, tile2Bits8, tile3Bits8, tile4Bits8}
	return [...]runKernels{
		dtype.Q8_0: {unpackQ8_0, bits8, streamQ8_0},
		dtype.Q4_0: {unpackQ4_0, bits4, streamQ4_0},
		dtype.Q4_1: {unpackQ4_1, bits4, streamQ4_1},
		dtype.Q5_0: {unpackQ5_0, bits5, streamQ5_0},
		dtype.Q5_1: {unpackQ5_1, bits5, streamQ5_1},
		dtype.Q4_K: {unpackQ4_K, bits4, streamQ4_K},
		dtype.Q5_K: {unpackQ5_K, bits5, streamQ5_K},
		dtype.Q6_K: {unpackQ6_K, bits6, streamQ6_K},
	}
}
