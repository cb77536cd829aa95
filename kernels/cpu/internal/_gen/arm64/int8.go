package arm64

import "fmt"

// These follow dtype.Int8 and package quant.
const (
	int8Rows     = 2
	pairBytes    = 32
	blockPairs   = 16
	scalesOffset = blockPairs * pairBytes
	blockSize    = scalesOffset + pairBytes
)

func (f *function) largest() {
	f.Function("largestNEON", "(x []float32) uint32")
	const top, value vreg = 0, 1
	x := f.pointer("x")
	zero(top)
	repeat("vector", f.length("x"), lanes, func() {
		emit("FMOVQ.P %d(%v), F%d", vectorBytes, x, value)
		fabs(value, value)
		umax(top, top, value)
	})
	umaxp(top, top, top)
	umaxp(top, top, top)
	emit("FMOVS F%d, %s", top, address(f.signature.Results().At(0)))
	emit("RET")
}

func (f *function) round() {
	f.Function("roundNEON", "(dst []int16, x []float32, factor float32)")
	const factor vreg = 2
	dst, x := f.pointer("dst"), f.pointer("x")
	emit("FMOVS %s, F%d", address(f.param("factor")), factor)
	emit("VDUP V%d.S[0], V%[1]d.S4", factor)
	repeat("pair", f.length("x"), 2*lanes, func() {
		for v := range factor {
			emit("FMOVQ.P %d(%v), F%d", vectorBytes, x, v)
			fmul(v, v, factor)
			fcvtns(v, v)
		}
		native("VUZP1", "H8")(0, 0, 1)
		emit("FMOVQ.P F0, %d(%v)", vectorBytes, dst)
	})
	emit("RET")
}

// int8Tile emits quant.multiply for one number of rows. The dot product takes only bytes,
// so each element of x becomes two signed ones, 256·high + low.
func (f *function) int8Tile(rows int) {
	f.Function(fmt.Sprint("int8Tile", rows), "(t *tile)")
	const dots, inputs, weights, rounder vreg = 8, 16, 24, 28
	// A row has sums for eight outputs at a time, and inputs for sixteen columns twice.
	dot := func(row, vector, high int) vreg { return dots + vreg(4*row+2*vector+high) }
	input := func(row, vector, high int) vreg { return inputs + vreg(4*row+2*vector+high) }
	t := f.integer("t")
	w, blocks, ahead, step, stride := f.field(t, "w"), f.field(t, "blocks"), f.field(t, "ahead"), f.field(t, "step"), f.move("$0x80")
	emit("VDUP %v, V%d.H8", stride, rounder)
	emit("ADD %v, %v", w, ahead)
	emit("LSL $6, %v, %v", blocks, stride)
	x := f.rows(f.field(t, "x"), stride, rows)
	for i := range rows * rowVectors {
		zero(vreg(i))
	}
	repeat("block", blocks, 1, func() {
		for i := range 2 * rows {
			row, vector := i/2, i%2
			emit("FLDPQ.P %d(%v), (F%d, F%d)", 2*vectorBytes, x[row], weights, weights+1)
			native("VUZP1", "B16")(input(row, vector, 0), weights, weights+1)
			native("VADD", "H8")(weights, weights, rounder)
			native("VADD", "H8")(weights+1, weights+1, rounder)
			native("VUZP2", "B16")(input(row, vector, 1), weights, weights+1)
		}
		for half := range 2 {
			for i := range vreg(4 * rows) {
				zero(dots + i)
			}
			for index := range blockPairs / 2 {
				if half == 0 {
					prefetch(ahead, step, index)
				}
				for pair := range 2 {
					emit("FMOVQ %d(%v), F%d", (2*index+pair)*pairBytes+half*vectorBytes, w, weights+2+vreg(pair))
				}
				native("VZIP1", "H8")(weights, weights+2, weights+3)
				native("VZIP2", "H8")(weights+1, weights+2, weights+3)
				for i := range 4 * rows {
					row, vector, high := i/4, i/2%2, i%2
					sdotLane(dot(row, vector, high), weights+vreg(vector), input(row, index/lanes, high), index%lanes)
				}
			}
			emit("FMOVQ %d(%v), F%d", scalesOffset+half*vectorBytes, w, weights+2)
			shll(weights, weights+2)
			shll2(weights+1, weights+2)
			for i := range 2 * rows {
				row, vector := i/2, i%2
				sum, high := dot(row, vector, 0), dot(row, vector, 1)
				shift("VSHL", 8)(high, high)
				iadd(sum, sum, high)
				scvtf(sum, sum)
				fmla(tileSum(row, 2*half+vector), sum, weights+vreg(vector))
			}
		}
		emit("ADD $%d, %v", blockSize, w)
	})
	scales := f.field(t, "scales")
	for row := range rows {
		emit("VLD1R.P 4(%v), [V%d.S4]", scales, weights)
		for vector := range rowVectors {
			fmul(tileSum(row, vector), tileSum(row, vector), weights)
		}
	}
	f.storeTile(t, rows)
}
