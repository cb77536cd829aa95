package gemm

import (
	"unsafe"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hugepage"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

const (
	side = simd.ThirdsSide
	// leastThirdsSize is the least N and K that repay the splitting.
	leastThirdsSize = 2 * side
	// These keep the split block of B in the second-level cache.
	maxThirdsSteps  = 12
	maxThirdsPanels = 12
)

// thirdsWorkspace is one thread's memory for products by [simd.Thirds].
type thirdsWorkspace struct {
	set         *simd.Set
	left, right []simd.Square
	sums        Matrix
	edge        []float32
	spans       []simd.Span
}

func newThirdsWorkspace(set *simd.Set) *thirdsWorkspace {
	count, stride := maxThirdsSteps*(1+maxThirdsPanels), maxThirdsPanels*side+16
	memory := hugepage.Alloc(count * int(unsafe.Sizeof(simd.Square{})))
	squares := unsafe.Slice((*simd.Square)(unsafe.Pointer(&memory[0])), count)
	return &thirdsWorkspace{
		set: set, left: squares[:maxThirdsSteps], right: squares[maxThirdsSteps:],
		sums: Matrix{Aligned(side * stride), stride}, edge: Aligned(side * side), spans: make([]simd.Span, 0, count),
	}
}

func (p *Product) suitsThirds() bool {
	return p.B.Type == dtype.F32 && !p.paired && p.M > maxDotsRows && min(p.N, p.K) >= leastThirdsSize
}

// operand is A or B as squares, which go by steps along the sum, and by panels across it.
type operand struct {
	Matrix
	depth, width    int
	left, alongRows bool
}

// corner is where a square starts, and how many rows and columns follow.
func (o *operand) corner(step, panel int) (offset, rows, cols int) {
	along, across := step*side, panel*side
	if o.alongRows {
		return across*o.Stride + along, o.width - across, o.depth - along
	}
	return along*o.Stride + across, o.depth - along, o.width - across
}

// split pads a square at the edge with zeros. Unless the square has been prefetched, it prefetches the next in its rows.
func (w *thirdsWorkspace) split(dst *simd.Square, o *operand, step, panel int, prefetched bool) {
	offset, rows, cols := o.corner(step, panel)
	square, ahead := Matrix{o.Data[offset:], o.Stride}, 0
	if min(rows, cols) < side {
		clear(w.edge)
		for row := range min(rows, side) {
			copy(w.edge[row*side:], square.Row(row, min(cols, side)))
		}
		square = Matrix{w.edge, side}
	} else if !prefetched && cols > side {
		ahead = side
	}
	w.set.Thirds.Split(dst, square.Data, square.Stride, o.left, o.alongRows, ahead)
}

// splitBlock goes through o in the order of its memory.
func (w *thirdsWorkspace) splitBlock(o *operand, first, steps, panels int) {
	for i := range steps * panels {
		step, panel := i/panels, i%panels
		if o.alongRows {
			step, panel = i%steps, i/steps
		}
		w.split(&w.right[panel*steps+step], o, first+step, panel, first > 0)
	}
}

// prefetch has the next multiplication fetch a square, if there is one and it has the time.
func (w *thirdsWorkspace) prefetch(o *operand, step, panel int) {
	offset, rows, cols := o.corner(step, panel)
	for row := 0; o.Data != nil && cols > 0 && row < min(rows, side) && len(w.spans) < cap(w.spans)-1; row += side / 2 {
		w.spans = append(w.spans, simd.Span{Address: uintptr(unsafe.Pointer(&o.Data[offset+row*o.Stride])), Stride: uintptr(4 * o.Stride)})
	}
}

// multiply computes a product of up to maxThirdsPanels panels.
func (w *thirdsWorkspace) multiply(p *Product) {
	a := operand{p.A, p.K, p.M, true, !p.ATransposed}
	b := operand{Matrix{dtype.View[float32](p.B.Data), p.B.Stride}, p.K, p.N, false, p.BTransposed}
	c, addend := operand{Matrix: p.C, depth: p.M, width: p.N}, operand{Matrix: p.Addend, depth: p.M, width: p.N}
	strips, panels, allSteps, bias := ceilDiv(p.M, side), ceilDiv(p.N, side), ceilDiv(p.K, side), p.Bias
	blockSteps := ceilDiv(allSteps, ceilDiv(allSteps, maxThirdsSteps))
	for first := 0; first < allSteps; first += blockSteps {
		steps := min(blockSteps, allSteps-first)
		w.splitBlock(&b, first, steps, panels)
		for strip := range strips {
			w.spans = w.spans[:0]
			for panel := range panels {
				if w.prefetch(&c, strip, panel); first == 0 {
					w.prefetch(&addend, strip, panel)
				}
			}
			for step := range steps {
				w.split(&w.left[step], &a, first+step, strip, first+strip > 0)
				w.prefetch(&a, first+(strip+1)/strips*steps+step, (strip+1)%strips)
			}
			for i := strip * steps * panels / strips; i < (strip+1)*steps*panels/strips; i++ {
				w.prefetch(&b, first+steps+i/panels, i%panels)
			}
			idle := simd.Span{Address: uintptr(unsafe.Pointer(&w.edge[0]))}
			w.set.Thirds.Multiply(w.sums.Data, w.sums.Stride, w.left[:steps], w.right[:steps*panels], append(w.spans, idle))
			w.store(p.C.From(strip*side, 0), addend.From(strip*side, 0), bias, min(side, p.M-strip*side), p.N)
		}
		addend, bias = c, nil
	}
}

// store sets c to the sums, the bias and the addend.
func (w *thirdsWorkspace) store(c, addend Matrix, bias []float32, rows, cols int) {
	for row := range rows {
		to, sums := c.Row(row, cols), w.sums.Row(row, cols)
		switch {
		case addend.Data != nil:
			if bias != nil {
				w.set.Add(sums, sums, bias[:cols])
			}
			w.set.Add(to, sums, addend.Row(row, cols))
		case bias != nil:
			w.set.Add(to, sums, bias[:cols])
		default:
			w.set.Scale(to, sums, 1) // copy may bypass the cache
		}
	}
}
