package arm64

import (
	"fmt"
	"math"
)

// These follow package quant.
const (
	panelLine = 64 // bytes in a step of a panelRun, or in its scales
	runRows   = 3
)

var (
	scvtf  = encoded(0x4e21d800, "scvtf"+unary)
	fcvtns = encoded(0x4e21a800, "fcvtns"+unary)
	umax   = encoded(0x6ea06400, "umax"+binary)
	umaxp  = encoded(0x6ea0a400, "umaxp"+binary)
	addp   = native("VADDP", "S4")
)

// sdotLane adds to each lane of sum the product of its four bytes in a with those in one lane of b.
func sdotLane(sum, a, b vreg, lane int) {
	opcode := 0x4f80e000 | uint32(lane&1)<<21 | uint32(lane>>1)<<11
	encoded(opcode, fmt.Sprintf("sdot v%%d.4s, v%%d.16b, v%%d.4b[%d]", lane))(sum, a, b)
}

// WriteQuant writes package quant's kernels to the working directory. Its tiles need the dot product instructions.
func WriteQuant() {
	f := &function{pkg: loadPackage()}
	f.largest()
	f.round()
	for rows := 1; rows <= int8Rows; rows++ {
		f.int8Tile(rows)
	}
	f.roundRuns()
	for rows := 1; rows <= runRows; rows++ {
		f.runTile("wholeTile", rows, 1)
		f.runTile("halvedTile", rows, 2)
	}
	for _, format := range ggufFormats {
		f.unpack(format)
	}
	writeFiles("quant")
}

func (f *function) field(t gpr, name string) gpr { return f.move(fmt.Sprintf("tile_%s(%v)", name, t)) }

// prefetch emits one of a block's eight steps' share of its nine prefetches.
func prefetch(ahead, step gpr, index int) {
	for range 1 + index/7 {
		emit("PRFM (%v), PLDL1KEEP", ahead)
		emit("ADD %v, %v", step, ahead)
	}
}

func fill(v vreg, scratch gpr, value float32) {
	emit("MOVW $%d, %v", int32(math.Float32bits(value)), scratch)
	emit("VDUP %v, V%d.S4", scratch, v)
}

func (f *function) roundRuns() {
	f.Function("roundRunsNEON", "(dst []inputRun, x []float32)")
	dst, count, x, scratch := f.pointer("dst"), f.length("dst"), f.pointer("x"), f.register()
	const values, least, limit, top, a, b vreg = 8, 8, 9, 10, 11, 12
	fill(least, scratch, 0x1p-100)
	fill(limit, scratch, math.MaxInt8)
	repeat("run", count, 1, func() {
		mov(top, least)
		for v := range values {
			emit("FMOVQ.P %d(%v), F%d", vectorBytes, x, v)
			fabs(a, v)
			umax(top, top, a)
		}
		umaxp(top, top, top)
		umaxp(top, top, top)
		fdiv(a, limit, top)
		fdiv(top, top, limit)
		for v := range values {
			fmul(v, v, a)
			fcvtns(v, v)
		}
		for half, sum := range []vreg{a, b} {
			v := vreg(4 * half)
			iadd(sum, v, v+1)
			iadd(sum, sum, v+2)
			iadd(sum, sum, v+3)
			native("VUZP1", "H8")(v, v, v+1)
			native("VUZP1", "H8")(v+2, v+2, v+3)
			native("VUZP1", "B16")(v, v, v+2)
			emit("FMOVQ F%d, %d(%v)", v, half*vectorBytes, dst)
		}
		addp(a, a, b)
		addp(a, a, a) // first, second, first, second
		addp(b, a, a)
		native("VZIP1", "D2")(a, b, a)
		scvtf(a, a)
		emit("VMOV V%d.S[0], V%d.S[0]", top, a)
		emit("FMOVQ F%d, inputRun_scale(%v)", a, dst)
		emit("ADD $inputRun__size, %v", dst)
	})
	emit("RET")
}

// runTile emits quant.multiplyRuns for one number of rows, and runs of this many scales.
func (f *function) runTile(name string, rows, parts int) {
	f.Function(fmt.Sprint(name, rows), "(t *tile)")
	const dots, weights, inputs vreg = runRows * rowVectors, 2 * runRows * rowVectors, (2*runRows + 1) * rowVectors
	t := f.integer("t")
	w, blocks, ahead, step, stride := f.field(t, "panel"), f.field(t, "blocks"), f.field(t, "ahead"), f.field(t, "step"), f.move("$inputRun__size")
	emit("ADD %v, %v", f.field(t, "w"), ahead)
	emit("MUL %v, %v", blocks, stride)
	x := f.rows(f.field(t, "inputs"), stride, rows)
	each := func(visit func(total, dot, weight, input vreg)) {
		for i := range vreg(rows * rowVectors) {
			visit(i, dots+i, weights+i%rowVectors, inputs+i/rowVectors)
		}
	}
	loadLine := func(field string, line int) {
		for v := vreg(0); v < rowVectors; v += 2 {
			emit("FLDPQ (panelRun_%s+%d)(%v), (F%d, F%d)", field, line*panelLine+int(v)*vectorBytes, w, weights+v, weights+v+1)
		}
	}
	loadInputs := func(offset any) {
		for row, at := range x {
			emit("FMOVQ %v(%v), F%d", offset, at, inputs+vreg(row))
		}
	}
	each(func(total, _, _, _ vreg) { zero(total) })
	repeat("run", blocks, 1, func() {
		for half := range 2 {
			if half < parts {
				each(func(_, dot, _, _ vreg) { zero(dot) })
			}
			loadInputs(half * vectorBytes)
			for lane := range lanes {
				prefetch(ahead, step, half*lanes+lane)
				loadLine("integers", half*lanes+lane)
				each(func(_, dot, weight, input vreg) { sdotLane(dot, weight, input, lane) })
			}
			if part := half + parts - 2; part >= 0 {
				loadInputs("inputRun_scale") // and the three sums
				loadLine("scales", part)
				each(func(_, dot, weight, _ vreg) {
					scvtf(dot, dot)
					fmul(dot, dot, weight)
				})
				loadLine("offsets", part)
				each(func(total, dot, weight, input vreg) {
					fmlaLane(dot, weight, input, parts+part)
					fmlaLane(total, dot, input, 0)
				})
			}
		}
		emit("ADD $panelRun__size, %v", w)
		for _, at := range x {
			emit("ADD $inputRun__size, %v", at)
		}
	})
	f.storeTile(t, rows)
}

// storeTile emits tile.store for every row, and returns.
func (f *function) storeTile(t gpr, rows int) {
	const scratch vreg = runRows * rowVectors
	// overMatrix visits the tile's part of a matrix, unless that is absent.
	overMatrix := func(field string, stride gpr, visit func(total vreg, at gpr)) {
		at := f.field(t, field)
		emit("CBZ %v, after_%s", at, field)
		for row := range rows {
			visit(tileSum(row, 0), at)
			emit("ADD %v<<2, %v", stride, at)
		}
		label("after_" + field)
	}
	add := func(total vreg, at gpr) {
		loadPair(at, 0, scratch)
		loadPair(at, 2*vectorBytes, scratch+2)
		for v := range vreg(rowVectors) {
			fadd(total+v, total+v, scratch+v)
		}
	}
	overMatrix("bias", f.move("ZR"), add)
	overMatrix("addend", f.field(t, "addendStride"), add)
	overMatrix("y", f.field(t, "yStride"), func(total vreg, at gpr) {
		storePair(at, 0, total)
		storePair(at, 2*vectorBytes, total+2)
	})
	emit("RET")
}
