package quant

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// GGUF's types are multiplied a run of 32 columns at a time, and a step of 4 within that.
// Their weights lie row by row. The kernels transpose them, so that a vector has a step
// of several rows and no sum goes across a vector.
const (
	stepCols = 4
	runSteps = dtype.BlockCols / stepCols
)

// inputRun is a run of x, rounded to integers·scale.
type inputRun struct {
	integers [dtype.BlockCols]int8
	scale    float32
	// These sums of the integers multiply the weights' offsets.
	sum      float32
	halfSums [2]float32
}

// panelRun is a run of a panel's weights: integers·scale + offset. Only Q6_K has a second
// scale and offset, for the last four steps, and Q8_0 has an offset only for VNNI.
type panelRun struct {
	integers        [runSteps][dtype.PanelRows][stepCols]int8
	scales, offsets [2][dtype.PanelRows]float32
}

// runTypes has the width of each type's integers, and what is added to make those under 8
// bits unsigned. The fewer bits, the more products a 16-bit sum can hold.
var runTypes = [...]struct {
	bits int
	zero int8
}{
	dtype.Q8_0: {8, 0}, dtype.Q4_0: {4, 8}, dtype.Q4_1: {4, 0}, dtype.Q5_0: {5, 16}, dtype.Q5_1: {5, 0},
	dtype.Q4_K: {4, 0}, dtype.Q5_K: {5, 0}, dtype.Q6_K: {6, 32},
}

// runKernels is the inner loops for one of GGUF's types.
type runKernels struct {
	// unpack sets t.panel from the panel that starts t.w.
	unpack func(t *tile)
	// tiles multiply by t.panel, and are listed by rows-1.
	tiles []func(t *tile)
	// stream, which is optional, takes one row through t.outputs rows of t.w as they are
	// stored. Its results have the bits of unpack's and the first tile's.
	stream func(t *tile)
}

func plainRunKernels() (all [len(runTypes)]runKernels) {
	for typ := dtype.Q8_0; int(typ) < len(all); typ++ {
		all[typ].unpack = func(t *tile) { unpack(t, typ) }
		for range maxTileRows {
			all[typ].tiles = append(all[typ].tiles, func(t *tile) { multiplyRuns(t, runTypes[typ].bits) })
		}
	}
	return all
}

// roundRuns rounds x to 8 bits. A run that is not all finite gets such a scale.
func roundRuns(dst []inputRun, x []float32) {
	for i := range dst {
		run, values := &dst[i], x[i*dtype.BlockCols:][:dtype.BlockCols]
		top := max(math.Float32frombits(largest(values)), leastTop)
		factor := math.MaxInt8 / top
		var sums [2]int32
		for j, v := range values {
			run.integers[j] = int8(math.Float32bits(float32(v*factor) + rounder))
			sums[j/16] += int32(run.integers[j])
		}
		run.scale = top / math.MaxInt8
		run.sum = float32(sums[0] + sums[1])
		run.halfSums = [2]float32{float32(sums[0]), float32(sums[1])}
	}
}

func unpack(t *tile, typ dtype.Type) {
	var run dtype.Run
	zero := runTypes[typ].zero
	for lane := range dtype.PanelRows {
		for i := range t.panel {
			typ.Unpack(&run, t.w[lane*t.rowBytes:], i)
			to := &t.panel[i]
			for step := range to.integers {
				from := run.Integers[step*stepCols:][:stepCols]
				to.integers[step][lane] = [stepCols]int8{from[0] + zero, from[1] + zero, from[2] + zero, from[3] + zero}
			}
			for half, scale := range run.Scales {
				to.scales[half][lane], to.offsets[half][lane] = scale, run.Offset-float32(zero)*scale
			}
		}
	}
}

func multiplyRuns(t *tile, bits int) {
	for row := range t.rows {
		var sums [dtype.PanelRows]float32
		for i := range t.panel {
			x, w := &t.inputs[row*t.blocks+i], &t.panel[i]
			var dots [2][dtype.PanelRows]int32
			for step := range w.integers {
				four, dot := x.integers[step*stepCols:][:stepCols], &dots[step/(runSteps/2)]
				a, b, c, d := int32(four[0]), int32(four[1]), int32(four[2]), int32(four[3])
				for lane := range dot {
					v := &w.integers[step][lane]
					dot[lane] += a*int32(v[0]) + b*int32(v[1]) + c*int32(v[2]) + d*int32(v[3])
				}
			}
			for lane := range sums {
				if bits != 6 {
					sums[lane] += (float32(dots[0][lane]+dots[1][lane])*w.scales[0][lane] + w.offsets[0][lane]*x.sum) * x.scale
					continue
				}
				for half, sum := range x.halfSums {
					sums[lane] += (float32(dots[half][lane])*w.scales[half][lane] + w.offsets[half][lane]*sum) * x.scale
				}
			}
		}
		t.store(row, &sums)
	}
}
