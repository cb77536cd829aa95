//go:build !purego

package quant

import (
	"golang.org/x/sys/cpu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

func assemblyKernels() []*kernels {
	if !cpu.ARM64.HasASIMDDP {
		return nil
	}
	neon := &kernels{name: "neon", largest: largestNEON, round: roundNEON, tiles: []func(*tile){int8Tile1, int8Tile2}, roundRuns: roundRunsNEON}
	whole, halved := []func(*tile){wholeTile1, wholeTile2, wholeTile3}, []func(*tile){halvedTile1, halvedTile2, halvedTile3}
	neon.runs = [...]runKernels{
		dtype.Q8_0: {unpack: unpackQ8_0, tiles: whole},
		dtype.Q4_0: {unpack: unpackQ4_0, tiles: whole},
		dtype.Q4_1: {unpack: unpackQ4_1, tiles: whole},
		dtype.Q5_0: {unpack: unpackQ5_0, tiles: whole},
		dtype.Q5_1: {unpack: unpackQ5_1, tiles: whole},
		dtype.Q4_K: {unpack: unpackQ4_K, tiles: whole},
		dtype.Q5_K: {unpack: unpackQ5_K, tiles: whole},
		dtype.Q6_K: {unpack: unpackQ6_K, tiles: halved},
	}
	return []*kernels{neon}
}
