package amd64

import (
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/_gen/portable"
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// isa is the back end for AVX2 or AVX-512.
type isa struct {
	lanes, tileRows int
	fetchesToL2     bool
}

var avx2, avx512 = &isa{lanes: 8, tileRows: 6}, &isa{lanes: 16, tileRows: 12}

// xeon streams one row's weights 6% faster on Intel's servers, which can have more misses under way
// in the second-level cache than in the first. On AMD's it is as much slower.
var xeon = &isa{lanes: 16, tileRows: 12, fetchesToL2: true}

// SIMD emits the kernels of package simd.
func SIMD() {
	portable.Generate("tables_amd64.go", avx2.target("AVX2", "AVX2"), avx512.target("AVX512", "AVX-512"))
	pairKernels()
	thirdsKernels()
}

func (g *isa) target(name, description string) portable.Target {
	return portable.Target{
		ISA: g, Name: name, Description: description,
		Lanes: g.lanes, TileRows: g.tileRows, TileCols: 2 * g.lanes, Base2Sigmoid: true,
	}
}

func (*isa) Function(name, signature string) { function(name, signature) }

func (g *isa) wide() bool { return g.lanes == 16 }

func (g *isa) prefetch(weights Mem) {
	if g.fetchesToL2 {
		PREFETCHT1(weights)
	} else {
		PREFETCHT0(weights)
	}
}

func (g *isa) bytes() int { return 4 * g.lanes }

func (g *isa) vector() reg.VecVirtual {
	if g.wide() {
		return ZMM()
	}
	return YMM()
}

// physical names a register, for the kernels that need every one.
func (g *isa) physical(number int) reg.Register {
	spec := reg.S256
	if g.wide() {
		spec = reg.S512
	}
	return reg.Vector.Lookup(reg.Index(number), spec)
}

var ymms = []reg.VecPhysical{
	reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7,
	reg.Y8, reg.Y9, reg.Y10, reg.Y11, reg.Y12, reg.Y13, reg.Y14, reg.Y15,
}

func xmm(r reg.Register) reg.Register { return r.(reg.Vec).AsX() }

func ymm(r reg.Register) reg.Register { return r.(reg.Vec).AsY() }

// firstLanes returns a mask of the first count lanes.
func (g *isa) firstLanes(count reg.Register) reg.Register {
	edge := table("edge", 32, func(i int) uint32 { return uint32(int32(i-16) >> 31) })
	address, back, mask := GP64(), GP64(), g.vector()
	LEAQ(edge.Offset(64), address)
	MOVQ(count, back)
	NEGQ(back)
	VMOVUPS(Mem{Base: address, Index: back, Scale: 4}, mask)
	if !g.wide() {
		return mask
	}
	k := K()
	VPMOVD2M(mask, k)
	return k
}

// loadMasked zeroes the other lanes and does not touch their memory.
func (g *isa) loadMasked(from Mem, mask, to reg.Register) {
	if g.wide() {
		VMOVUPS_Z(from, mask, to)
	} else {
		VMASKMOVPS(from, mask, to)
	}
}

// foldToYMM combines the halves of an AVX-512 register; scratch is overwritten.
func (g *isa) foldToYMM(combine func(...Op), v, scratch, dst reg.Register) {
	if g.wide() {
		VEXTRACTF64X4(U8(1), v, ymm(scratch))
		combine(ymm(scratch), ymm(v), ymm(dst))
	} else if v.ID() != dst.ID() {
		VMOVAPS(v, ymm(dst))
	}
}
