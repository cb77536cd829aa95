package gemm

import "github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"

const (
	// maxDepth keeps a tile's rows of A in the first-level cache, and blockFloats
	// the packed block of B in the second.
	maxDepth    = 384
	blockFloats = 64 << 10
	// maxBandDepth leaves room there for a band of a transposed A.
	maxBandDepth = 256

	// Up to these numbers of rows, packing B costs more than it saves.
	maxDotsRows    = 16
	maxCombineRows = 4
	// streamFloats is how much of B several rows of A take turns on, within the cache.
	streamFloats = 4 << 10
	combineDepth = 8
)

// Product is C[M,N] = A[M,K]·B[K,N] + Bias + Addend.
type Product struct {
	M, N, K     int
	A           Matrix
	ATransposed bool // A is stored as [K,M]
	B           simd.Stored
	BTransposed bool // B is stored as [N,K]
	C           Matrix
	Bias        []float32 // optional
	Addend      Matrix    // optional, and may be C

	paired bool // by a Rounder
}

// method is a way to compute a product. Each rounds differently, so the choice
// depends on the whole product and never on its division.
type method uint8

const (
	byPacking method = iota
	byDots
	byCombining
	byThirds
)

func (p *Product) method() method {
	inPlace := p.Addend.Data != nil && &p.Addend.Data[0] == &p.C.Data[0]
	switch {
	case p.ATransposed || inPlace || p.paired:
		return byPacking
	case p.BTransposed && p.M <= maxDotsRows:
		return byDots
	case !p.BTransposed && p.M <= maxCombineRows:
		return byCombining
	}
	return byPacking
}

// depth divides K evenly into blocks.
func (p *Product) depth() int {
	most, unit := maxDepth, 8
	if p.ATransposed {
		most = maxBandDepth
	} else if p.paired {
		unit = simd.PairUnit
	}
	return roundUp(ceilDiv(p.K, ceilDiv(p.K, most)), unit)
}

// part is the product that gives these rows and columns of C.
func (p *Product) part(row, rowEnd, col, colEnd int) Product {
	part := *p
	part.M, part.N = rowEnd-row, colEnd-col
	part.C, part.Addend = p.C.From(row, col), p.Addend.From(row, col)
	if p.ATransposed {
		part.A = p.A.From(0, row)
	} else {
		part.A = p.A.From(row, 0)
	}
	if p.BTransposed {
		part.B = p.B.From(col, 0)
	} else {
		part.B = p.B.From(0, col)
	}
	if p.Bias != nil {
		part.Bias = p.Bias[col:]
	}
	return part
}

// Compute computes all of p on this thread.
func (w *Workspace) Compute(p *Product) {
	cols := blockFloats / p.depth() / w.set.TileCols * w.set.TileCols
	for col := 0; col < p.N; col += cols {
		part := p.part(0, p.M, col, min(p.N, col+cols))
		w.packed(&part)
	}
}

// packed computes a product that is narrow enough for w.panels.
func (w *Workspace) packed(p *Product) {
	block := Block{M: p.M, N: p.N, ATransposed: p.ATransposed, C: p.C, Bias: p.Bias, Addend: p.Addend}
	depth := p.depth()
	for k := 0; k < p.K; k += depth {
		block.K = min(depth, p.K-k)
		if p.ATransposed {
			block.A = p.A.From(k, 0)
		} else {
			block.A = p.A.From(0, k)
		}
		if p.BTransposed {
			block.B = w.Pack(w.panels, p.B.From(0, k), true, block.K, p.N)
		} else {
			block.B = w.Pack(w.panels, p.B.From(k, 0), false, block.K, p.N)
		}
		w.multiply(&block, p.ATransposed)
		block.Bias, block.Addend = nil, p.C
	}
}

func (w *Workspace) dots(p *Product) {
	step := p.N
	if p.M > 1 {
		step = roundUp(ceilDiv(streamFloats, p.K), 4)
	}
	for col := 0; col < p.N; col += step {
		w.set.Dots(p.C.Data[col:], p.C.Stride, p.A.Data, p.A.Stride, p.B.From(col, 0), p.M, min(step, p.N-col), p.K)
	}
	p.AddTerms(w.set, 0, p.N)
}

func (w *Workspace) combined(p *Product) {
	for row := range p.M {
		clear(p.C.Row(row, p.N))
	}
	for k := 0; k < p.K; k += combineDepth {
		for row := range p.M {
			w.set.Combine(p.C.Row(row, p.N), p.A.Row(row, min(k+combineDepth, p.K))[k:], p.B.From(k, 0))
		}
	}
	p.AddTerms(w.set, 0, p.N)
}

// AddTerms adds the Bias and the Addend to these columns of C.
func (p *Product) AddTerms(set *simd.Set, from, to int) {
	for row := range p.M {
		sums := p.C.Row(row, to)[from:]
		if p.Bias != nil {
			set.Add(sums, sums, p.Bias[from:to])
		}
		if p.Addend.Data != nil {
			set.Add(sums, sums, p.Addend.Row(row, to)[from:])
		}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, unit int) int { return ceilDiv(a, unit) * unit }
