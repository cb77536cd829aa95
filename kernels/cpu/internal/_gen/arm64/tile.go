package arm64

import "fmt"

// A tile's sums take 24 registers, A six and B the last two.
const (
	tileRows   = 6
	rowVectors = 4
	rowBytes   = rowVectors * vectorBytes

	tileA vreg = tileRows * rowVectors
	tileB      = tileA + tileRows
)

// element is one lane of a register.
type element struct {
	register vreg
	lane     int
}

// pieces covers count floats, and no more, with the widest moves.
func pieces(count int, visit func(register vreg, first, floats int)) {
	register, first := tileA, 0
	for _, floats := range []int{4, 2, 1} {
		for ; first+floats <= count; first += floats {
			visit(register, first, floats)
			register++
		}
	}
}

// loadColumn loads one column of a transposed A.
func loadColumn(from gpr, rows int) (column []element) {
	pieces(rows, func(register vreg, first, floats int) {
		emit("%s %d(%v), F%d", moves[floats], 4*first, from, register)
		for lane := range floats {
			column = append(column, element{register, lane})
		}
	})
	return column
}

func tileSum(row, vector int) vreg { return vreg(row*rowVectors + vector) }

// outerProduct adds a column of A times the next row of B to the sums.
func outerProduct(column []element, b, bStride gpr) {
	for vector := 0; vector < rowVectors; vector += 2 {
		loadPair(b, vector*vectorBytes, tileB)
		for half := range 2 {
			for row, a := range column {
				fmlaLane(tileSum(row, vector+half), tileB+vreg(half), a.register, a.lane)
			}
		}
	}
	emit("ADD %v, %v", bStride, b)
}

// Tile emits simd.Set.Multiply for one number of rows.
func (f *function) Tile(rows int, transposed bool) {
	t := f.integer("t")
	field := func(name string) gpr { return f.move(fmt.Sprintf("Tile_%s(%v)", name, t)) }
	stride := func(name string) gpr { return floatsToBytes(field(name)) }
	aStride, bStride, cStride := stride("AStride"), stride("BStride"), stride("CStride")
	addendStride, panelStride := stride("AddendStride"), stride("PanelStride")
	panel, column, at := field("B"), f.move("ZR"), f.register()

	// eachPair visits this panel's part of a matrix, unless that is absent.
	eachPair := func(matrix string, stride any, visit func(offset int, sums vreg)) {
		emit("MOVD Tile_%s(%v), %v", matrix, t, at)
		emit("CBZ %v, after%s", at, matrix)
		emit("ADD %v, %v", column, at)
		for row := range rows {
			if row > 0 && stride != nil {
				emit("ADD %v, %v", stride, at)
			}
			for vector := 0; vector < rowVectors; vector += 2 {
				visit(vector*vectorBytes, tileSum(row, vector))
			}
		}
		label("after" + matrix)
	}
	add := func(offset int, sums vreg) {
		loadPair(at, offset, tileB)
		fadd(sums, sums, tileB)
		fadd(sums+1, sums+1, tileB+1)
	}

	repeat("panel", field("Panels"), 1, func() {
		for i := range rows * rowVectors {
			zero(vreg(i))
		}
		a, b, depth := field("A"), f.move(panel), field("Depth")
		if transposed {
			repeat("depth", depth, 1, func() {
				outerProduct(loadColumn(a, rows), b, bStride)
				emit("ADD %v, %v", aStride, a)
			})
		} else {
			aRows := f.rows(a, aStride, rows)
			whileAtLeast("unrolled", depth, lanes, func() { stepAlongRows(aRows, lanes, b, bStride) })
			whileAtLeast("single", depth, 1, func() { stepAlongRows(aRows, 1, b, bStride) })
		}
		eachPair("Bias", nil, add)
		eachPair("Addend", addendStride, add)
		eachPair("C", cStride, func(offset int, sums vreg) { storePair(at, offset, sums) })
		emit("ADD $%d, %v", rowBytes, column)
		emit("ADD %v, %v", panelStride, panel)
	})
	emit("RET")
}

// stepAlongRows loads count elements of each row of A at once, and uses them lane by lane.
func stepAlongRows(aRows []gpr, count int, b, bStride gpr) {
	for row, a := range aRows {
		emit("%s.P %d(%v), F%d", moves[count], 4*count, a, tileA+vreg(row))
	}
	for lane := range count {
		var column []element
		for row := range aRows {
			column = append(column, element{tileA + vreg(row), lane})
		}
		outerProduct(column, b, bStride)
	}
}

// PackStrip has a loop for each number of rows.
func (f *function) PackStrip() {
	dst, src, stride := f.pointer("dst"), f.pointer("src"), floatsToBytes(f.integer("stride"))
	depth, wanted := f.integer("depth"), f.integer("rows")
	for rows := tileRows; rows > 0; rows-- {
		emit("CMP $%d, %v", rows, wanted)
		emit("BNE not%d", rows)
		repeat(fmt.Sprint("rows", rows), depth, 1, func() {
			loadColumn(src, rows)
			pieces(rows, func(register vreg, first, floats int) {
				emit("%s F%d, %d(%v)", moves[floats], register, 4*first, dst)
			})
			emit("ADD %v, %v", stride, src)
			emit("ADD $%d, %v", 4*tileRows, dst)
		})
		emit("RET")
		label(fmt.Sprint("not", rows))
	}
	emit("RET")
}
