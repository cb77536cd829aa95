package amd64

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// vnniTile is the registers of a tile in AVX-512, where one vector holds a row of a panel.
type vnniTile struct {
	rows int
	// chains is how many integer sums a row has. With few rows, one would wait on the last product.
	chains int
}

func newVNNITile(rows int) vnniTile { return vnniTile{rows, max(1, min(4, 8/rows))} }

func (vnniTile) total(row int) reg.Register { return avx512.physical(row) }

func (t vnniTile) sum(row, chain int) reg.Register {
	return avx512.physical(avx512.tileRows + row*t.chains + chain%t.chains)
}

func (vnniTile) scratch(index int) reg.Register { return avx512.physical(2*avx512.tileRows + index) }

func (t vnniTile) clearTotals() {
	for row := range t.rows {
		VPXORD(t.total(row), t.total(row), t.total(row))
	}
}

func (t vnniTile) clearSums() {
	for i := range t.rows * t.chains {
		sum := t.sum(i/t.chains, i)
		VPXORD(sum, sum, sum)
	}
}

// floatSum adds up a row's chains.
func (t vnniTile) floatSum(row int) reg.Register {
	sum := t.sum(row, 0)
	for chain := 1; chain < t.chains; chain++ {
		VPADDD(t.sum(row, chain), sum, sum)
	}
	VCVTDQ2PS(sum, sum)
	return sum
}

// vnniInt8Tile emits quant.multiply for one number of rows.
func (g *isa) vnniInt8Tile(rows int, set string) {
	function(fmt.Sprint("tile", rows, set), "(t *tile)")
	base, number := fields("t")
	t, w, blocks, stride := newVNNITile(rows), base("w"), number("blocks"), GP64()
	prefetch := g.prefetcher(w, number)
	IMUL3Q(U8(2*blockCols), blocks, stride)
	x := newRowPointers(base("x"), stride, rows)
	t.clearTotals()
	repeat("block", blocks, 1, func() {
		t.clearSums()
		weights := t.scratch(0)
		for pair := range blockCols / 2 {
			prefetch(pair, blockCols/2)
			VPMOVSXBW(Mem{Base: w, Disp: 2 * pair * panelRows}, weights)
			for row := range rows {
				VPDPWSSD_BCST(x.row(row).Offset(4*pair), weights, t.sum(row, pair))
			}
		}
		VPMOVZXWD(Mem{Base: w, Disp: scalesOffset}, weights)
		VPSLLD(U8(16), weights, weights)
		for row := range rows {
			VFMADD231PS(weights, t.floatSum(row), t.total(row))
		}
		ADDQ(U32(blockSize), w)
		x.advance(2 * blockCols)
	})
	scales := base("scales")
	for row := range rows {
		VMULPS_BCST(Mem{Base: scales, Disp: 4 * row}, t.total(row), t.total(row))
	}
	avx512.storeTile(rows, base, number)
}

// vnniRunTile emits quant.multiplyRuns for one number of rows, and the types with as many scales as b.
func vnniRunTile(name string, rows int, b bits) {
	function(fmt.Sprint(name, rows, "VNNI"), "(t *tile)")
	base, number := fields("t")
	t, w, blocks, stride := newVNNITile(rows), base("panel"), number("blocks"), GP64()
	t.chains = 1 // a run is so short that the processor overlaps several
	prefetch := avx512.prefetcher(base("w"), number)
	IMUL3Q(U8(inputSize), blocks, stride)
	x := newRowPointers(base("inputs"), stride, rows)
	t.clearTotals()
	repeat("run", blocks, 1, func() {
		weights, scales, offsets, steps := t.scratch(0), t.scratch(1), t.scratch(2), runSteps/b.parts()
		for part := range b.parts() {
			t.clearSums()
			for index := part * steps; index < (part+1)*steps; index++ {
				prefetch(index, runSteps)
				VMOVUPS(Mem{Base: w, Disp: index * panelLine}, weights)
				for row := range rows {
					VPDPBUSD_BCST(x.row(row).Offset(4*index), weights, t.sum(row, index))
				}
			}
			VMOVUPS(Mem{Base: w, Disp: panelScales + part*panelLine}, scales)
			VMOVUPS(Mem{Base: w, Disp: panelOffsets + part*panelLine}, offsets)
			for row := range rows {
				// The offset's product is exact, so a large zero point cancels without loss.
				sum := t.floatSum(row)
				VMULPS_BCST(x.row(row).Offset(b.sumAt(part)), offsets, weights)
				VFMADD213PS(weights, scales, sum)
				VFMADD231PS_BCST(x.row(row).Offset(inputScale), sum, t.total(row))
			}
		}
		ADDQ(U32(panelRunSize), w)
		x.advance(inputSize)
	})
	avx512.storeTile(rows, base, number)
}
