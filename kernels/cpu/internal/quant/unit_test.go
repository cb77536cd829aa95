package quant

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
)

// plainUnit stands in for a matrix unit, so that dividing rows for one is tested on any machine.
var plainUnit = &matrixUnit{
	granted: func() bool { return true },
	split: func(dst []byte, x []int16) {
		for i, v := range x {
			at := i/dtype.BlockCols*unitBlockBytes + i%dtype.BlockCols
			dst[at], dst[at+dtype.BlockCols] = byte(v>>8), byte(v)
		}
	},
	unpack: func(*tile) {},
	tile: func(t *tile, x []byte) {
		joined, cols := *t, t.blocks*dtype.BlockCols
		joined.x = make([]int16, unitRows*cols)
		for i := range joined.x {
			at := i%cols/dtype.BlockCols*unitBlockBytes + i/cols*2*dtype.BlockCols + i%dtype.BlockCols
			joined.x[i] = int16(x[at])<<8 | int16(x[at+dtype.BlockCols])
		}
		multiply(&joined)
	},
}

func TestAMatrixUnitChangesNoBit(t *testing.T) {
	random, workers := rand.New(rand.NewPCG(1, 2)), pool.New(3)
	defer workers.Close()
	for _, size := range [][3]int{{16, 16, 32}, {31, 40, 70}, {taskRows + 1, 17, 33}, {101, 20, 4260}} {
		rows, outputs := size[0], size[1]
		x, p := noise(random, rows, size[2]), Product{Weights: quantized(noise(random, outputs, size[2])), Addend: noise(random, rows, outputs)}
		m := NewMultiplier("plain", workers)
		m.unit, p.Y = plainUnit, gemm.Matrix{Data: make([]float32, rows*outputs), Stride: outputs}
		m.Reserve(rows, p.Weights)
		if m.Multiply(x, rows, []Product{p}); !slices.Equal(p.Y.Data, product("plain", 1, x, p)) {
			t.Errorf("%v: the results differ", size)
		}
	}
}
