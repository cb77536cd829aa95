package arm64

// ggufFormat is one of GGUF's quantised types. dtype.Type.Unpack tells their layouts.
type ggufFormat struct {
	name              string
	bits, runs, bytes int     // runs and bytes are a block's
	zero              float32 // the integer that stands for 0, if a block has no offset
}

var ggufFormats = []ggufFormat{
	{"Q8_0", 8, 1, 34, 0}, {"Q4_0", 4, 1, 18, 8}, {"Q4_1", 4, 1, 20, 0}, {"Q5_0", 5, 1, 22, 16}, {"Q5_1", 5, 1, 24, 0},
	{"Q4_K", 4, 8, 144, 0}, {"Q5_K", 5, 8, 176, 0}, {"Q6_K", 6, 8, 210, 32},
}

// An unpacker's vector registers. The first eight are for transposing.
const (
	spare vreg = 8 + iota
	runScale
	runOffset
	blockScale
	blockOffset
	minusOne
	minusZero
	nibbleMask
	highMask
	bitMask
	byteOrder // and the next
)

// unpacker reads the same block of four rows.
type unpacker struct {
	ggufFormat
	rows     []gpr
	to, a, b gpr
}

// unpack emits quant.unpack for one type.
func (f *function) unpack(format ggufFormat) {
	f.Function("unpack"+format.name, "(t *tile)")
	t := f.integer("t")
	stride, quarter, quarters, runs := f.field(t, "rowBytes"), f.field(t, "panel"), f.move("$4"), f.register()
	u := unpacker{format, f.rows(f.field(t, "w"), stride, lanes), f.register(), f.register(), f.register()}
	u.loadConstants()
	repeat("quarter", quarters, 1, func() {
		emit("MOVD tile_blocks(%v), %v", t, runs)
		emit("MOVD %v, %v", quarter, u.to)
		repeat("block", runs, u.runs, func() {
			for run := range u.runs {
				for half := range 2 {
					for i, row := range u.rows {
						u.integers(vreg(i), row, run, half)
					}
					u.storeSteps(half * lanes)
				}
				u.scales(run)
				emit("ADD $panelRun__size, %v", u.to)
			}
			for _, row := range u.rows {
				emit("ADD $%d, %v", u.bytes, row)
			}
		})
		for i, row := range u.rows {
			if i == 0 {
				emit("MOVD %v, %v", u.rows[lanes-1], row)
			} else {
				emit("ADD %v, %v, %v", stride, u.rows[i-1], row)
			}
		}
		emit("ADD $%d, %v", vectorBytes, quarter)
	})
	emit("RET")
}

func (u *unpacker) loadConstants() {
	fill(minusOne, u.a, -1)
	fill(minusZero, u.a, -u.zero)
	emit("VMOVI $15, V%d.B16", nibbleMask)
	emit("VMOVI $%d, V%d.B16", (1<<u.bits-1)&^15, highMask)
	if u.bits == 5 && u.runs == 1 {
		const ones = 0x0101010101010101
		emit("VMOVQ $0x8040201008040201, $0x8040201008040201, V%d", bitMask)
		emit("VMOVQ $0, $%#x, V%d", ones, byteOrder)
		emit("VMOVQ $%#x, $%#x, V%d", 2*ones, 3*ones, byteOrder+1)
	}
}

// loadField loads 16 bytes, moves their bits down by shift, or up if that is negative, and masks them.
func loadField(dst vreg, row gpr, at, shift int, mask vreg) {
	emit("FMOVQ %d(%v), F%d", at, row, dst)
	if shift > 0 {
		emit("VUSHR $%d, V%d.B16, V%[2]d.B16", shift, dst)
	} else if shift < 0 {
		emit("VSHL $%d, V%d.B16, V%[2]d.B16", -shift, dst)
	}
	if shift != 4 || mask != nibbleMask {
		and(dst, dst, mask)
	}
}

// integers loads half a run of one row.
func (u *unpacker) integers(dst vreg, row gpr, run, half int) {
	switch within := half * vectorBytes; {
	case u.bits == 8:
		emit("FMOVQ %d(%v), F%d", 2+within, row, dst)
	case u.bits == 6:
		loadField(dst, row, run/4*64+run%2*32+within, run&2*2, nibbleMask)
		loadField(spare, row, 128+run/4*32+within, run%4*2-4, highMask)
	case u.runs > 1:
		if loadField(dst, row, u.bytes-128+run/2*32+within, run%2*4, nibbleMask); u.bits == 5 {
			loadField(spare, row, 16+within, run-4, highMask)
		}
	default:
		if loadField(dst, row, u.bytes-16, 4*half, nibbleMask); u.bits == 5 {
			emit("FMOVS %d(%v), F%d", u.bytes-20, row, spare)
			emit("VTBL V%d.B16, [V%d.B16], V%[2]d.B16", byteOrder+vreg(half), spare)
			native("VCMTST", "B16")(spare, spare, bitMask)
			and(spare, spare, highMask)
		}
	}
	if u.bits == 5 || u.bits == 6 {
		orr(dst, dst, spare)
	}
}

// storeSteps transposes the words of the first four registers.
func (u *unpacker) storeSteps(first int) {
	for i, zip := range []string{"VZIP1", "VZIP2"} {
		native(zip, "S4")(vreg(4+2*i), 0, 1)
		native(zip, "S4")(vreg(5+2*i), 2, 3)
	}
	for step := range lanes {
		native([]string{"VZIP1", "VZIP2"}[step%2], "D2")(vreg(step), vreg(4+step&2), vreg(5+step&2))
		emit("FMOVQ F%d, %d(%v)", step, (first+step)*panelLine, u.to)
	}
}

// halves widens a float16 of each row.
func (u *unpacker) halves(dst vreg, at int) {
	zero(dst)
	for lane, row := range u.rows {
		emit("MOVHU %d(%v), %v", at, row, u.a)
		emit("VMOV %v, V%d.H[%d]", u.a, dst, lane)
	}
	fcvtl(dst, dst)
}

// times sets dst to scale times the integer that load leaves in u.a for each row.
func (u *unpacker) times(dst, scale vreg, load func(row gpr)) {
	zero(dst)
	for lane, row := range u.rows {
		load(row)
		emit("VMOV %v, V%d.S[%d]", u.a, dst, lane)
	}
	scvtf(dst, dst)
	fmul(dst, dst, scale)
}

// sixBits loads a K type's factor of a run's scale, if which is 0, or else of its offset.
func (u *unpacker) sixBits(run, which int) func(row gpr) {
	return func(row gpr) {
		if emit("MOVBU %d(%v), %v", 4+4*which+run%4, row, u.a); run < 4 {
			emit("AND $63, %v", u.a)
			return
		}
		emit("MOVBU %d(%v), %v", 8+run, row, u.b)
		emit("LSR $2, %v", u.a)
		emit("BFXIL $%d, %v, $4, %v", 4*which, u.b, u.a)
	}
}

func (u *unpacker) scales(run int) {
	store := func(part int) {
		emit("FMOVQ F%d, (panelRun_scales+%d)(%v)", runScale, part*panelLine, u.to)
		emit("FMOVQ F%d, (panelRun_offsets+%d)(%v)", runOffset, part*panelLine, u.to)
	}
	switch {
	case u.bits == 6:
		if run == 0 {
			u.halves(blockScale, 208)
		}
		for part := range 2 {
			u.times(runScale, blockScale, func(row gpr) { emit("MOVB %d(%v), %v", 192+2*run+part, row, u.a) })
			fmul(runOffset, runScale, minusZero)
			store(part)
		}
		return
	case u.runs > 1:
		if run == 0 {
			u.halves(blockScale, 0)
			u.halves(blockOffset, 2)
			fmul(blockOffset, blockOffset, minusOne)
		}
		u.times(runScale, blockScale, u.sixBits(run, 0))
		u.times(runOffset, blockOffset, u.sixBits(run, 1))
	case u.zero == 0 && u.bits < 8:
		u.halves(runScale, 0)
		u.halves(runOffset, 2)
	default:
		u.halves(runScale, 0)
		fmul(runOffset, runScale, minusZero)
	}
	store(0)
}
