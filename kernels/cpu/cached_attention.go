package cpu

import (
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

const (
	// keyBlock is how many positions are scored at once. Each block has a softmax of its own, and they
	// are merged in order, so threads may share a sequence's blocks without changing a bit.
	keyBlock       = blockPages * backend.PageTokens
	blockPages     = 8
	keyBlockStride = keyBlock + 16
	// sharedFloats is the room for the unmerged results of blocks that threads share.
	sharedFloats = 1 << 20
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
	// storesFirst says that some spans read what others store, if only as padding. Otherwise each stores as it attends.
	storesFirst bool
	// These are the most blocks and queries of any span.
	blocks, queries int
}

// span is consecutive rows of one segment.
type span struct {
	segment, row, rows, position int
}

// mixture is what some keys give each query: Σ weight·value and Σ weight, where a weight is exp(score-largest).
type mixture struct {
	values        gemm.Matrix
	largest, sums []float32
}

func (a *cachedAttention) mixtureFloats(queries int) int {
	return queries*a.paddedDim + roundUp(2*queries, 16)
}

func (a *cachedAttention) mixtureAt(memory scratch, index, queries int) mixture {
	memory = memory[index*a.mixtureFloats(queries):]
	return mixture{memory.matrix(queries, a.paddedDim), memory.take(queries), memory.take(queries)}
}

func (e *executable) cachedAttention(s *backend.Step) func() {
	group := s.Heads / s.KVHeads
	a := &cachedAttention{
		executable: e, Op: s.Op, qkv: matrixOf(s.In[0]), y: matrixOf(s.Out[0]), scale: s.ScoreScale(),
		group: group, paddedDim: roundUp(s.HeadDim, e.set.TileCols), spanRows: max(1, queryBlock/group),
		spans: make([]span, 0, s.In[0].Rows),
	}
	e.reservePrivate(a.spanRows*group*(a.paddedDim+keyBlockStride) + 2*a.mixtureFloats(a.spanRows*group))
	e.reserveShared(sharedFloats)
	store, attend, attendBlock, mergeBlocks := a.storeSpan, a.attend, a.attendBlock, a.mergeBlocks
	return func() {
		a.divide()
		tasks, threads := len(a.spans)*a.KVHeads, e.pool.Size()
		if a.storesFirst = len(a.spans) > len(e.call.Segments) || a.paddedDim > a.HeadDim; a.storesFirst {
			e.pool.Run(tasks, store)
		}
		if a.blocks > 1 && tasks < 4*threads && threads > 1 && tasks*a.blocks*a.mixtureFloats(a.queries) <= sharedFloats {
			e.pool.Run(tasks*a.blocks, attendBlock)
			e.pool.Run(tasks, mergeBlocks)
		} else {
			e.pool.Run(tasks, attend)
		}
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
	a.blocks, a.queries = 0, 0
	for _, s := range a.spans {
		first, end := a.blocksOf(s)
		a.blocks, a.queries = max(a.blocks, end-first), max(a.queries, s.rows*a.group)
	}
}

// blocksOf is the range of blocks that a span sees.
func (a *cachedAttention) blocksOf(s span) (first, end int) {
	return a.FirstKey(s.position) / keyBlock, ceilDiv(s.position+s.rows, keyBlock)
}

func (a *cachedAttention) page(s span, position, kvHead int) (keys, values []float32) {
	segment := &a.call.Segments[s.segment]
	page := backend.ByWindow(a.Window, segment.Pages, segment.WindowPages)[position/backend.PageTokens]
	return backend.ByWindow(a.Window, a.pages, a.windowPages).head(page, a.Layer, kvHead)
}

func (a *cachedAttention) task(index int) (s span, kvHead int) {
	return a.spans[index%len(a.spans)], index / len(a.spans)
}

func (a *cachedAttention) storeSpan(_, index int) {
	s, kvHead := a.task(index)
	a.store(s, kvHead, s.position, s.position+s.rows)
}

// store puts the span's keys and values for a range of positions in their pages.
func (a *cachedAttention) store(s span, kvHead, from, to int) {
	for position := from; position < to; position++ {
		keys, values := a.page(s, position, kvHead)
		row, slot := a.qkv.row(s.row+position-s.position), position%backend.PageTokens
		for d, v := range row[(a.Heads+kvHead)*a.HeadDim:][:a.HeadDim] {
			keys[d*backend.PageTokens+slot] = v
		}
		copy(values[slot*a.HeadDim:], row[(a.Heads+a.KVHeads+kvHead)*a.HeadDim:][:a.HeadDim])
	}
}

func (a *cachedAttention) head(m matrix, s span, kvHead, query int) []float32 {
	return m.row(s.row + query/a.group)[(kvHead*a.group+query%a.group)*a.HeadDim:][:a.HeadDim]
}

// attender is one task's part of the work, and its memory.
type attender struct {
	span
	kvHead          int
	workspace       *gemm.Workspace
	queries, scores gemm.Matrix
	spare           scratch
}

func (a *cachedAttention) newAttender(worker, task int) attender {
	t := attender{workspace: a.multiplier.Workspace(worker), spare: a.private[worker]}
	t.span, t.kvHead = a.task(task)
	t.queries, t.scores = t.spare.matrix(t.rows*a.group, a.paddedDim), t.spare.matrix(t.rows*a.group, keyBlockStride)
	for query := range t.rows * a.group {
		copy(t.queries.Row(query, a.HeadDim), a.head(a.qkv, t.span, t.kvHead, query))
	}
	return t
}

// attend takes a span through all its blocks.
func (a *cachedAttention) attend(worker, task int) {
	t := a.newAttender(worker, task)
	total, part := a.mixtureAt(t.spare, 0, a.queries), a.mixtureAt(t.spare, 1, a.queries)
	first, end := a.blocksOf(t.span)
	a.mix(&t, first, total)
	for block := first + 1; block < end; block++ {
		a.mix(&t, block, part)
		a.merge(total, part, t.rows*a.group)
	}
	a.finish(t.span, t.kvHead, total)
}

// attendBlock and then mergeBlocks do what attend does, in more tasks.
func (a *cachedAttention) attendBlock(worker, index int) {
	t := a.newAttender(worker, index/a.blocks)
	if first, end := a.blocksOf(t.span); first+index%a.blocks < end {
		a.mix(&t, first+index%a.blocks, a.mixtureAt(a.shared, index, a.queries))
	}
}

func (a *cachedAttention) mergeBlocks(_, task int) {
	s, kvHead := a.task(task)
	total := a.mixtureAt(a.shared, task*a.blocks, a.queries)
	first, end := a.blocksOf(s)
	for i := 1; i < end-first; i++ {
		a.merge(total, a.mixtureAt(a.shared, task*a.blocks+i, a.queries), s.rows*a.group)
	}
	a.finish(s, kvHead, total)
}

// mix sets m from one block.
func (a *cachedAttention) mix(t *attender, block int, m mixture) {
	// The pages before the window may be gone.
	from := max(block*keyBlock, a.FirstKey(t.position)/backend.PageTokens*backend.PageTokens)
	end, count := min((block+1)*keyBlock, t.position+t.rows), t.rows*a.group
	length := end - from
	var keys, values [blockPages][]float32
	for i := range blockPages { // a short block repeats its last page
		keys[i], values[i] = a.page(t.span, min(from+i*backend.PageTokens, end-1), t.kvHead)
	}
	fetch(&keys, a.HeadDim*backend.PageTokens)
	if !a.storesFirst {
		a.store(t.span, t.kvHead, max(from, t.position), end)
	}
	for col := 0; col < length; col += backend.PageTokens {
		t.workspace.Multiply(&gemm.Block{
			M: count, N: backend.PageTokens, K: a.HeadDim, A: t.queries, C: t.scores.From(0, col),
			B: gemm.Panels{Data: keys[col/backend.PageTokens], Stride: backend.PageTokens, PanelStride: a.set.TileCols},
		})
	}
	for query := range count {
		p, position := t.scores.Row(query, length), t.position+query/a.group
		first, last := max(0, min(length, a.FirstKey(position)-from)), max(0, min(length, position+1-from))
		clear(p[:first])
		clear(p[last:])
		m.largest[query] = a.set.Max(p[first:last])
		m.sums[query] = a.set.Exp(p[first:last], p[first:last], m.largest[query], a.scale)
	}
	fetch(&values, a.HeadDim*backend.PageTokens)
	var sum gemm.Matrix
	for col := 0; col < length; col, sum = col+backend.PageTokens, m.values {
		t.workspace.Multiply(&gemm.Block{
			M: count, N: a.paddedDim, K: min(backend.PageTokens, length-col), A: t.scores.From(0, col), C: m.values, Addend: sum,
			B: gemm.Panels{Data: values[col/backend.PageTokens], Stride: a.HeadDim, PanelStride: a.set.TileCols},
		})
	}
}

// merge adds part to total, and spoils part.
func (a *cachedAttention) merge(total, part mixture, queries int) {
	for query := range queries {
		if part.sums[query] == 0 { // it sees none of these keys
			continue
		}
		lesser, gap := &part, part.largest[query]-total.largest[query]
		if gap > 0 {
			lesser, gap, total.largest[query] = &total, -gap, part.largest[query]
		}
		var shrink float32
		if exponent := gap * a.scale; !(exponent < simd.ExpFloor) {
			shrink = float32(math.Exp(float64(exponent)))
		}
		shrunk, values := lesser.values.Row(query, a.HeadDim), total.values.Row(query, a.HeadDim)
		a.set.Scale(shrunk, shrunk, shrink)
		lesser.sums[query] *= shrink
		a.set.Add(values, values, part.values.Row(query, a.HeadDim))
		total.sums[query] += part.sums[query]
	}
}

func (a *cachedAttention) finish(s span, kvHead int, m mixture) {
	for query := range s.rows * a.group {
		a.set.Scale(a.head(a.y, s, kvHead, query), m.values.Row(query, a.HeadDim), 1/m.sums[query])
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
