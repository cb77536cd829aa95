// Package stream multiplies a few rows by bfloat16 weights in AVX2 or AVX-512, and keeps
// memory busy all the while. The central type is [Multiplier]. Package gemm
// computes the same products in every instruction set, plain Go included.
package stream

//go:generate go run -C ../_gen . stream

import (
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

const (
	// MaxRows is the most rows for which packing the weights costs more than it saves.
	MaxRows = 32

	tileCols = 3
	// prefetchCols is how many columns of x a tile takes for each prefetch.
	prefetchCols = 8
	// blockGroups is how many groups of tileCols columns the tiles take turns on, within the cache.
	blockGroups = 4
	taskBytes   = 128 << 10
)

// tile is y = x·wᵀ for a few rows and groups·tileCols columns. x and w are dense.
type tile struct {
	groups, depth int
	x, y          []float32
	yStride       int
	w             []byte
	// The assembly starts to prefetch ahead bytes into w, and moves on by step.
	ahead, step int
	_           [64]byte
}

// kernels is the tiles of one instruction set by rows-1, which take whole vectors of so many lanes.
type kernels struct {
	byRows []func(*tile)
	lanes  int
}

// Multiplier computes products on a pool, for one caller at a time.
type Multiplier struct {
	kernels
	set   *simd.Set
	pool  *pool.Pool
	task  pool.Task
	tiles []tile // by worker

	products []gemm.Product
}

// NewMultiplier returns a multiplier that works on p.
func NewMultiplier(set *simd.Set, p *pool.Pool) *Multiplier {
	m := &Multiplier{kernels: kernelsFor(set.Name), set: set, pool: p, tiles: make([]tile, p.Size())}
	m.task = m.compute
	return m
}

// Suits reports whether Multiply takes these products, whatever their M.
func (m *Multiplier) Suits(products []gemm.Product) bool {
	if m.lanes == 0 {
		return false
	}
	for _, p := range products {
		inPlace := p.Addend.Data != nil && &p.Addend.Data[0] == &p.C.Data[0]
		dense := p.A.Stride == p.K && p.B.Stride == p.K && p.BTransposed && !p.ATransposed
		if inPlace || !dense || p.B.Type != dtype.BF16 || p.K%m.lanes != 0 || p.N < tileCols {
			return false
		}
	}
	return true
}

// Multiply computes products whose results do not overlap.
func (m *Multiplier) Multiply(products []gemm.Product) {
	tasks := 0
	for i := range products {
		tasks += parts(&products[i])
	}
	m.products = products
	m.pool.Run(tasks, m.task)
	m.products = nil
}

// parts is even where it can be, which suits most numbers of threads.
func parts(p *gemm.Product) int { return min(p.N/tileCols, 2*ceilDiv(p.N*p.K, taskBytes)) }

func (m *Multiplier) compute(worker, index int) {
	p := &m.products[0]
	for i := 1; index >= parts(p); i++ {
		index -= parts(p)
		p = &m.products[i]
	}
	t, groups, count := &m.tiles[worker], p.N/tileCols, parts(p)
	first, last := index*groups/count, (index+1)*groups/count
	for group := first; group < last; group += blockGroups {
		m.block(t, p, group*tileCols, min(blockGroups, last-group))
	}
	from, to := first*tileCols, last*tileCols
	if last == groups && to < p.N {
		m.block(t, p, p.N-tileCols, 1) // which repeats a column or two
		to = p.N
	}
	p.AddTerms(m.set, from, to)
}

// block takes every row through some groups. Between them the tiles prefetch the next block.
func (k *kernels) block(t *tile, p *gemm.Product, col, groups int) {
	tiles, cols, rowBytes := ceilDiv(p.M, len(k.byRows)), groups*tileCols, 2*p.K
	t.groups, t.depth, t.yStride, t.w = groups, p.K, p.C.Stride, p.B.Data[col*rowBytes:][:cols*rowBytes]
	t.ahead, t.step = blockGroups*tileCols*rowBytes, ceilDiv(2*tileCols*prefetchCols, tiles)
	if tiles == 1 {
		t.ahead = 2 * tileCols * rowBytes
	}
	for row := 0; tiles > 0; tiles-- {
		rows := ceilDiv(p.M-row, tiles)
		t.x, t.y = p.A.Data[row*p.K:][:rows*p.K], p.C.Data[row*p.C.Stride+col:][:(rows-1)*p.C.Stride+cols]
		k.byRows[rows-1](t)
		row += rows
		t.ahead += groups * p.K / prefetchCols * t.step
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
