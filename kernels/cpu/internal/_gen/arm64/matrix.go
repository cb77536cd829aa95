package arm64

import "fmt"

const (
	// pair is the floats in two registers, which one register of 16-bit weights widens to.
	pair     = 2 * lanes
	streams  = 4
	dotsRows = tileRows / 2
)

// format is a storage format of weights.
type format struct {
	low, high instruction // what widens each half of a register, if anything
}

var formats = map[string]format{"F32": {}, "BF16": {shll, shll2}, "F16": {fcvtl, fcvtl2}}

// widen reads weights into a pair of registers, and moves the pointer past them.
func (w format) widen(from gpr, first vreg) {
	if w.low == nil {
		emit("FLDPQ.P %d(%v), (F%d, F%d)", 2*vectorBytes, from, first, first+1)
		return
	}
	emit("FMOVQ.P %d(%v), F%d", vectorBytes, from, first+1)
	w.low(first, first+1)
	w.high(first+1, first+1)
}

func (f *function) PackPanels(weightType string) {
	w := formats[weightType]
	dst, src, stride, depth := f.pointer("dst"), f.pointer("src"), f.integer("stride"), f.integer("depth")
	panelBytes := f.move(fmt.Sprint("$", rowBytes))
	emit("MUL %v, %v", depth, panelBytes)
	repeat("row", depth, 1, func() {
		to, from := f.move(dst), f.move(src)
		repeat("panel", f.integer("panels"), 1, func() {
			for vector := 0; vector < rowVectors; vector += 2 {
				w.widen(from, vreg(vector))
				storePair(to, vector*vectorBytes, vreg(vector))
			}
			emit("ADD %v, %v", panelBytes, to)
		})
		emit("ADD %v, %v", stride, src)
		emit("ADD $%d, %v", rowBytes, dst)
	})
	emit("RET")
}

// Transpose turns 8 rows into 8 columns of a panel, as four squares of 4 by 4.
func (f *function) Transpose(weightType string) {
	w := formats[weightType]
	const mixed, columns vreg = 2 * pair, 2*pair + lanes
	dst, rows := f.pointer("dst"), f.rows(f.pointer("src"), f.integer("stride"), pair)
	repeat("square", f.integer("depth"), pair, func() {
		for i, row := range rows {
			w.widen(row, vreg(2*i))
		}
		for half := range vreg(2) {
			for square := range vreg(2) {
				row := func(i vreg) vreg { return 2*(square*lanes+i) + half }
				for i := vreg(0); i < lanes; i += 2 {
					native("VTRN1", "S4")(mixed+i, row(i), row(i+1))
					native("VTRN2", "S4")(mixed+i+1, row(i), row(i+1))
				}
				for i := range vreg(2) {
					native("VTRN1", "D2")(columns+2*i+square, mixed+i, mixed+i+2)
					native("VTRN2", "D2")(columns+2*(i+2)+square, mixed+i, mixed+i+2)
				}
			}
			for i := range lanes {
				storePair(dst, i*rowBytes, columns+vreg(2*i))
			}
			emit("ADD $%d, %v", lanes*rowBytes, dst)
		}
	})
	emit("RET")
}

// Dots emits simd.Set.Dots for some rows of x against four rows of w at a time.
// Each product has a pair of sums, so that even one row of x has eight that do
// not wait for each other.
func (f *function) Dots(weightType string, rows int) {
	w := formats[weightType]
	const inputs vreg = 2 * dotsRows * streams
	const weights = inputs + 2*dotsRows
	sum := func(row, col int) vreg { return vreg(2 * (row*streams + col)) }
	dst, dstStride := f.pointer("dst"), floatsToBytes(f.integer("dstStride"))
	next, stride, xStride := f.pointer("w"), f.integer("stride"), floatsToBytes(f.integer("xStride"))
	repeat("columns", f.integer("cols"), streams, func() {
		for v := range sum(rows, 0) {
			zero(v)
		}
		xRows, wRows := f.rows(f.pointer("x"), xStride, rows), f.rows(f.move(next), stride, streams)
		emit("ADD %v, %v, %v", stride, wRows[streams-1], next)
		repeat("depth", f.integer("depth"), pair, func() {
			for row, x := range xRows {
				formats["F32"].widen(x, inputs+vreg(2*row))
			}
			for col, from := range wRows {
				w.widen(from, weights)
				for half := range vreg(2) {
					for row := range rows {
						fmla(sum(row, col)+half, weights+half, inputs+vreg(2*row)+half)
					}
				}
			}
		})
		for row, to := range f.rows(f.move(dst), dstStride, rows) {
			for col := range streams {
				fadd(sum(row, col), sum(row, col), sum(row, col)+1)
			}
			faddp(sum(row, 0), sum(row, 0), sum(row, 1))
			faddp(sum(row, 2), sum(row, 2), sum(row, 3))
			faddp(sum(row, 0), sum(row, 0), sum(row, 2))
			emit("FMOVQ F%d, (%v)", sum(row, 0), to)
		}
		emit("ADD $%d, %v", 4*streams, dst)
	})
	emit("RET")
}

// Combine emits simd.Set.Combine, which takes four rows of w at a time.
func (f *function) Combine(weightType string) {
	w := formats[weightType]
	const factors, sums, weights vreg = 0, 2, 4
	x, next, stride := f.pointer("x"), f.pointer("w"), f.integer("stride")
	repeat("rows", f.length("x"), streams, func() {
		emit("FMOVQ.P %d(%v), F%d", vectorBytes, x, factors)
		dst, rows := f.pointer("dst"), f.rows(f.move(next), stride, streams)
		emit("ADD %v, %v, %v", stride, rows[streams-1], next)
		repeat("columns", f.length("dst"), pair, func() {
			loadPair(dst, 0, sums)
			for i, row := range rows {
				w.widen(row, weights)
				fmlaLane(sums, weights, factors, i)
				fmlaLane(sums+1, weights+1, factors, i)
			}
			storePair(dst, 0, sums)
			emit("ADD $%d, %v", 2*vectorBytes, dst)
		})
	})
	emit("RET")
}
