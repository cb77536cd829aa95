package cpu

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
)

const (
	// keyBlock is how many positions are scored at once. The softmax is carried
	// from block to block, so the memory needed does not grow with the context.
	keyBlock         = blockPages * backend.PageTokens
	blockPages       = 8
	keyBlockStride   = keyBlock + 16
	minParallelStore = 16 // rows
)

// cachedAttention takes the query heads that share a key head through the cache together.
type cachedAttention struct {
	*executable
	backend.Op
	qkv, y           matrix
	scale            float32
	group, paddedDim int
	spanRows         int
	spans            []span
}

// span is consecutive rows of one segment.
type span struct {
	segment, row, rows, position int
}

func (e *executable) cachedAttention(s *backend.Step) func() {
	group := s.Heads / s.KVHeads
	a := &cachedAttention{
		executable: e, Op: s.Op, qkv: matrixOf(s.In[0]), y: matrixOf(s.Out[0]), scale: s.ScoreScale(),
		group: group, paddedDim: roundUp(s.HeadDim, e.set.TileCols), spanRows: max(1, queryBlock/group),
		spans: make([]span, 0, s.In[0].Rows),
	}
	e.reservePrivate(a.spanRows * group * (2*a.paddedDim + keyBlockStride + 2))
	store, attend := a.store, a.attend
	return func() {
		a.divide()
		if e.rows >= minParallelStore {
			e.pool.Run(a.KVHeads, store)
		} else {
			for kvHead := range a.KVHeads {
				store(0, kvHead)
			}
		}
		e.pool.Run(len(a.spans)*a.KVHeads, attend)
	}
}

func (a *cachedAttention) divide() {
	a.spans = a.spans[:0]
	row := 0
	for i, segment := range a.call.Segments {
		for done := 0; done < segment.Rows; done += a.spanRows {
			a.spans = append(a.spans, span{i, row + done, min(a.spanRows, segment.Rows-done), segment.Past + done})
		}
		row += segment.Rows
	}
}

func (a *cachedAttention) page(s span, position, kvHead int) (keys, values []float32) {
	segment := &a.call.Segments[s.segment]
	page := backend.ByWindow(a.Window, segment.Pages, segment.WindowPages)[position/backend.PageTokens]
	return backend.ByWindow(a.Window, a.pages, a.windowPages).head(page, a.Layer, kvHead)
}

func (a *cachedAttention) store(_, kvHead int) {
	for _, s := range a.spans {
		for i := range s.rows {
			keys, values := a.page(s, s.position+i, kvHead)
			row, slot := a.qkv.row(s.row+i), (s.position+i)%backend.PageTokens
			for d, v := range row[(a.Heads+kvHead)*a.HeadDim:][:a.HeadDim] {
				keys[d*backend.PageTokens+slot] = v
			}
			copy(values[slot*a.HeadDim:], row[(a.Heads+a.KVHeads+kvHead)*a.HeadDim:][:a.HeadDim])
		}
	}
}

func (a *cachedAttention) attend(worker, index int) {
	s, kvHead := a.spans[index%len(a.spans)], index/len(a.spans)
	w, memory, count := a.multiplier.Workspace(worker), scratch(a.private[worker]), s.rows*a.group
	queries, mixed := memory.matrix(count, a.paddedDim), memory.matrix(count, a.paddedDim)
	scores, largest, sums := memory.matrix(count, keyBlockStride), memory.take(count), memory.take(count)
	head := func(m matrix, query int) []float32 {
		return m.row(s.row + query/a.group)[(kvHead*a.group+query%a.group)*a.HeadDim:][:a.HeadDim]
	}
	clear(mixed.Data)
	for query := range count {
		copy(queries.Row(query, a.HeadDim), head(a.qkv, query))
		largest[query], sums[query] = float32(math.Inf(-1)), 0
	}
	// The pages before the window may be gone.
	for from, end := a.FirstKey(s.position)/backend.PageTokens*backend.PageTokens, s.position+s.rows; from < end; from += keyBlock {
		length := min(keyBlock, end-from)
		var keys, values [blockPages][]float32
		for i := range blockPages { // a short block repeats its last page
			keys[i], values[i] = a.page(s, min(from+i*backend.PageTokens, end-1), kvHead)
		}
		fetch(&keys, a.HeadDim*backend.PageTokens)
		for col := 0; col < length; col += backend.PageTokens {
			w.Multiply(&gemm.Block{
				M: count, N: backend.PageTokens, K: a.HeadDim, A: queries, C: scores.From(0, col),
				B: gemm.Panels{Data: keys[col/backend.PageTokens], Stride: backend.PageTokens, PanelStride: a.set.TileCols},
			})
		}
		for query := range count {
			p, position := scores.Row(query, length), s.position+query/a.group
			first, last := max(0, min(length, a.FirstKey(position)-from)), max(0, min(length, position+1-from))
			clear(p[:first])
			clear(p[last:])
			a.extendSoftmax(p[first:last], mixed.Row(query, a.HeadDim), &largest[query], &sums[query])
		}
		fetch(&values, a.HeadDim*backend.PageTokens)
		for col := 0; col < length; col += backend.PageTokens {
			w.Multiply(&gemm.Block{
				M: count, N: a.paddedDim, K: min(backend.PageTokens, length-col), A: scores.From(0, col), C: mixed, Addend: mixed,
				B: gemm.Panels{Data: values[col/backend.PageTokens], Stride: a.HeadDim, PanelStride: a.set.TileCols},
			})
		}
	}
	for query := range count {
		a.set.Scale(head(a.y, query), mixed.Row(query, a.HeadDim), 1/sums[query])
	}
}

// fetch brings the start of each page into the processor's cache. A head's part of
// one page is too short a run to stream from memory, so it reads all eight abreast.
// The result, and not being inlined, keep the compiler from dropping the loads.
//
//go:noinline
func fetch(pages *[blockPages][]float32, count int) (bits uint32) {
	const lineFloats = 16
	a, b, c, d := pages[0][:count], pages[1][:count], pages[2][:count], pages[3][:count]
	e, f, g, h := pages[4][:count], pages[5][:count], pages[6][:count], pages[7][:count]
	for i := uint(0); i < uint(count); i += lineFloats {
		bits |= math.Float32bits(a[i]) | math.Float32bits(b[i]) | math.Float32bits(c[i]) | math.Float32bits(d[i]) |
			math.Float32bits(e[i]) | math.Float32bits(f[i]) | math.Float32bits(g[i]) | math.Float32bits(h[i])
	}
	return bits
}

// extendSoftmax turns more of a query's scores into weights, and rescales what
// has been summed so far if they hold a new largest score.
func (a *cachedAttention) extendSoftmax(scores, mixed []float32, largest, sum *float32) {
	if top := a.set.Max(scores); top > *largest {
		if *sum != 0 {
			shrink := float32(math.Exp(float64((*largest - top) * a.scale)))
			a.set.Scale(mixed, mixed, shrink)
			*sum *= shrink
		}
		*largest = top
	}
	*sum += a.set.Exp(scores, scores, *largest, a.scale)
}
