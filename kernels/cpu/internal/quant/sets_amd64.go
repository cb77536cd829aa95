//go:build !purego

package quant

import (
	"golang.org/x/sys/cpu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/amx"
)

func assemblyKernels() []*kernels {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	avx2 := kernels{
		name: "avx2", largest: largestAVX2, round: roundAVX2, roundRuns: roundRunsAVX2, runs: runKernelsAVX2(),
		tiles: []func(*tile){tile1AVX2, tile2AVX2, tile3AVX2, tile4AVX2, tile5AVX2, tile6AVX2},
	}
	if !cpu.X86.HasAVX512VL {
		return []*kernels{&avx2}
	}
	avx512 := avx2
	if avx512.name = "avx512"; cpu.X86.HasAVX512VNNI {
		avx512.runs, avx512.tiles = runKernelsVNNI(), []func(*tile){
			tile1VNNI, tile2VNNI, tile3VNNI, tile4VNNI, tile5VNNI, tile6VNNI,
			tile7VNNI, tile8VNNI, tile9VNNI, tile10VNNI, tile11VNNI, tile12VNNI,
		}
	}
	if amx.Present() {
		sums, x, weights := amx.Shape{Rows: unitRows, RowBytes: amx.RowBytes}, amx.Shape{Rows: unitRows, RowBytes: dtype.BlockCols}, amx.Shape{Rows: runSteps, RowBytes: amx.RowBytes}
		config := amx.Config([8]amx.Shape{sums, sums, sums, sums, x, x, weights, weights})
		avx512.unit = &matrixUnit{amx.Granted, splitAMX, unpackAMX, func(t *tile, x []byte) { tileAMX(t, config, x) }}
		avx512.tuneForXeon()
	}
	return []*kernels{&avx512, &avx2}
}

// tuneForXeon changes only how one row's kernels prefetch.
func (k *kernels) tuneForXeon() {
	k.tiles[0] = tile1Xeon
	for typ, stream := range map[dtype.Type]func(*tile){
		dtype.Q8_0: streamQ8_0Xeon, dtype.Q4_0: streamQ4_0Xeon, dtype.Q4_1: streamQ4_1Xeon, dtype.Q5_0: streamQ5_0Xeon,
		dtype.Q5_1: streamQ5_1Xeon, dtype.Q4_K: streamQ4_KXeon, dtype.Q5_K: streamQ5_KXeon, dtype.Q6_K: streamQ6_KXeon,
	} {
		k.runs[typ].stream = stream
	}
}

func runKernelsAVX2() [len(runTypes)]runKernels {
	bits4 := []func(*tile){tile1Bits4, tile2Bits4, tile3Bits4, tile4Bits4, tile5Bits4, tile6Bits4}
	bits5 := []func(*tile){tile1Bits5, tile2Bits5, tile3Bits5, tile4Bits5, tile5Bits5, tile6Bits5}
	bits6 := []func(*tile){tile1Bits6, tile2Bits6, tile3Bits6, tile4Bits6, tile5Bits6, tile6Bits6}
	bits8 := []func(*tile){tile1Bits8, tile2Bits8, tile3Bits8, tile4Bits8}
	return [...]runKernels{
		dtype.Q8_0: {unpackQ8_0AVX2, bits8, streamQ8_0AVX2},
		dtype.Q4_0: {unpackQ4_0AVX2, bits4, streamQ4_0AVX2},
		dtype.Q4_1: {unpackQ4_1AVX2, bits4, streamQ4_1AVX2},
		dtype.Q5_0: {unpackQ5_0AVX2, bits5, streamQ5_0AVX2},
		dtype.Q5_1: {unpackQ5_1AVX2, bits5, streamQ5_1AVX2},
		dtype.Q4_K: {unpackQ4_KAVX2, bits4, streamQ4_KAVX2},
		dtype.Q5_K: {unpackQ5_KAVX2, bits5, streamQ5_KAVX2},
		dtype.Q6_K: {unpackQ6_KAVX2, bits6, streamQ6_KAVX2},
	}
}

func runKernelsVNNI() [len(runTypes)]runKernels {
	whole := []func(*tile){
		wholeTile1VNNI, wholeTile2VNNI, wholeTile3VNNI, wholeTile4VNNI, wholeTile5VNNI, wholeTile6VNNI,
		wholeTile7VNNI, wholeTile8VNNI, wholeTile9VNNI, wholeTile10VNNI, wholeTile11VNNI, wholeTile12VNNI,
	}
	halved := []func(*tile){
		halvedTile1VNNI, halvedTile2VNNI, halvedTile3VNNI, halvedTile4VNNI, halvedTile5VNNI, halvedTile6VNNI,
		halvedTile7VNNI, halvedTile8VNNI, halvedTile9VNNI, halvedTile10VNNI, halvedTile11VNNI, halvedTile12VNNI,
	}
	return [...]runKernels{
		dtype.Q8_0: {unpackQ8_0VNNI, whole, streamQ8_0VNNI},
		dtype.Q4_0: {unpackQ4_0VNNI, whole, streamQ4_0VNNI},
		dtype.Q4_1: {unpackQ4_1VNNI, whole, streamQ4_1VNNI},
		dtype.Q5_0: {unpackQ5_0VNNI, whole, streamQ5_0VNNI},
		dtype.Q5_1: {unpackQ5_1VNNI, whole, streamQ5_1VNNI},
		dtype.Q4_K: {unpackQ4_KVNNI, whole, streamQ4_KVNNI},
		dtype.Q5_K: {unpackQ5_KVNNI, whole, streamQ5_KVNNI},
		dtype.Q6_K: {unpackQ6_KVNNI, halved, streamQ6_KVNNI},
	}
}
