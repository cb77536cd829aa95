// Package quant multiplies float32 rows by quantised weights. The central type is
// [Multiplier]. It rounds the rows to integers, so that the sums within a block of
// weights are exact. How a product is divided, and which rows it is computed with,
// never change a bit of a row's result.
//
// For dtype.Int8 a row has 16 bits and one scale. For GGUF's types it has 8 bits and a
// scale for each 32 columns, as in llama.cpp, which doubles AVX2's speed with narrow weights.
package quant

//go:generate go run -C ../_gen . quant

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

const (
	// maxTileRows is the most rows that any instruction set takes at once.
	maxTileRows = 12
	// blockPrefetches is how often the assembly prefetches for each block.
	blockPrefetches = 9
	// Adding rounder leaves the nearest integer in a float's low bits.
	rounder = 3 << 22
	// mostInput is the largest integer of a row that two signed bytes can stand for, as NEON needs.
	mostInput = 127<<8 + 127
	// leastTop stands in for a smaller largest element, and keeps its inverse finite.
	leastTop = 0x1p-100
)

// tile is y = x·wᵀ·scales + bias + addend for a few rows and one panel.
// Strides count elements.
type tile struct {
	rows, blocks int
	w            []byte

	// For dtype.Int8.
	x      []int16 // rows of whole blocks
	scales []float32

	// For GGUF's types. A matrixUnit also uses panel.
	inputs            []inputRun
	panel             []panelRun
	rowBytes, outputs int

	y, bias, addend       []float32 // the last two are optional
	yStride, addendStride int

	// The assembly starts to prefetch ahead bytes into w, and moves on by step.
	ahead, step int
}

// kernels is the inner loops of one instruction set.
type kernels struct {
	name  string
	tiles []func(*tile) // by rows-1
	// largest and round take a positive multiple of vectorUnit elements.
	largest func(x []float32) uint32
	round   func(dst []int16, x []float32, factor float32)

	roundRuns func(dst []inputRun, x []float32)
	runs      [len(runTypes)]runKernels

	unit *matrixUnit // optional
}

// matrixUnit multiplies unitRows rows at a time by dtype.Int8, to the same bits as the tiles do.
type matrixUnit struct {
	granted func() bool // must be true before the rest is used
	// split lays out a row's blocks, each its high bytes and then its low ones, unitBlockBytes apart.
	split func(dst []byte, x []int16)
	// unpack sets t.panel from t.w, and tile multiplies the split rows by that.
	unpack func(t *tile)
	tile   func(t *tile, x []byte)
}

const (
	unitRows       = 16
	unitBlockBytes = unitRows * 2 * dtype.BlockCols
)

const vectorUnit = 16

func available() []*kernels { return append(assemblyKernels(), plainKernels()) }

func plainKernels() *kernels {
	plain := &kernels{name: "plain", largest: largest, round: round, roundRuns: roundRuns, runs: plainRunKernels()}
	plain.tiles = slices.Repeat([]func(*tile){multiply}, maxTileRows)
	return plain
}

// largest returns the bits of the largest magnitude, which may be a NaN.
func largest(x []float32) (bits uint32) {
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&^(1<<31))
	}
	return bits
}

func round(dst []int16, x []float32, factor float32) {
	for i, v := range x {
		dst[i] = int16(math.Float32bits(float32(v*factor) + rounder))
	}
}

// quantize sets dst to x over the scale that it returns, which is NaN unless all of x is finite.
func (k *kernels) quantize(dst []int16, x []float32) float32 {
	whole := len(x) - len(x)%vectorUnit
	bits := largest(x[whole:])
	if whole > 0 {
		bits = max(bits, k.largest(x[:whole]))
	}
	top := max(math.Float32frombits(bits), leastTop)
	if !(top <= math.MaxFloat32) {
		return float32(math.NaN())
	}
	factor := mostInput / top
	if whole > 0 {
		k.round(dst[:whole], x[:whole], factor)
	}
	round(dst[whole:], x[whole:], factor)
	clear(dst[len(x):])
	return top / mostInput
}

func multiply(t *tile) {
	for row := range t.rows {
		var sums [dtype.PanelRows]float32
		for b := range t.blocks {
			x := (*[dtype.BlockCols]int16)(t.x[(row*t.blocks+b)*dtype.BlockCols:])
			block := (*[dtype.BlockSize]byte)(t.w[b*dtype.BlockSize:])
			for lane := range sums {
				var dot int32
				for i := 0; i < dtype.BlockCols-1; i += 2 {
					at := i*dtype.PanelRows + 2*lane
					dot += int32(x[i])*int32(int8(block[at])) + int32(x[i+1])*int32(int8(block[at+1]))
				}
				sums[lane] += float32(dot) * dtype.FromBF16(binary.LittleEndian.Uint16(block[dtype.ScalesOffset+2*lane:]))
			}
		}
		for lane := range sums {
			sums[lane] = float32(sums[lane] * t.scales[row])
		}
		t.store(row, &sums)
	}
}

func (t *tile) store(row int, sums *[dtype.PanelRows]float32) {
	for lane, sum := range sums {
		if t.bias != nil {
			sum += t.bias[lane]
		}
		if t.addend != nil {
			sum += t.addend[row*t.addendStride+lane]
		}
		t.y[row*t.yStride+lane] = sum
	}
}
