package cpu

import (
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/gemm"
)

// queryBlock is how many queries' scores are held at once: whole tiles in every instruction set.
const queryBlock = 48

// attention is what both passes know. Each task is one key head of one sequence.
type attention struct {
	*executable
	backend.Op
	qkv, y, logSumExp matrix
	mask              mask
	scale             float32
	// Room for a sequence and a head in whole panels, and for a row of scores.
	paddedLength, paddedDim, scoreStride int
}

func (e *executable) newAttention(op backend.Op, qkv, y, logSumExp backend.Tensor) *attention {
	length := roundUp(min(op.SequenceLength, qkv.Rows), e.set.TileCols)
	return &attention{
		executable: e, Op: op, qkv: matrixOf(qkv), y: matrixOf(y), logSumExp: matrixOf(logSumExp),
		mask: maskOf(op), scale: op.ScoreScale(),
		paddedLength: length, paddedDim: roundUp(op.HeadDim, e.set.TileCols),
		// An odd number of cache lines keeps a column's elements out of one cache set.
		scoreStride: roundUp(length+len(masked)-16, 32) + 16,
	}
}

// headTask is the rows and columns that one task works on.
type headTask struct {
	*gemm.Workspace
	scratch
	first, length    int
	head, headEnd    int // the query heads
	keyCol, valueCol int
}

func (a *attention) sequences() int {
	if starts := a.call.Starts; len(starts) > 0 {
		return len(starts) - 1
	}
	return ceilDiv(a.rows, a.SequenceLength)
}

func (a *attention) sequence(index int) (first, length int) {
	if starts := a.call.Starts; len(starts) > 0 {
		return int(starts[index]), int(starts[index+1] - starts[index])
	}
	first = index * a.SequenceLength
	return first, min(a.SequenceLength, a.rows-first)
}

func (a *attention) overHeads(body func(headTask)) func() {
	group := a.Heads / a.KVHeads
	task := func(worker, index int) {
		first, length := a.sequence(index / a.KVHeads)
		kvHead := index % a.KVHeads
		body(headTask{
			Workspace: a.multiplier.Workspace(worker), scratch: a.private[worker],
			first: first, length: length,
			head: kvHead * group, headEnd: (kvHead + 1) * group,
			keyCol: (a.Heads + kvHead) * a.HeadDim, valueCol: (a.Heads + a.KVHeads + kvHead) * a.HeadDim,
		})
	}
	return func() { a.pool.Run(a.sequences()*a.KVHeads, task) }
}

// packHead lays out a head's keys or values as [length,HeadDim], or transposed.
func (a *attention) packHead(t *headTask, col int, transposed bool) gemm.Panels {
	room, head := t.take(a.paddedLength*a.paddedDim), a.qkv.from(t.first, col).Stored()
	if transposed {
		return t.Pack(room, head, true, a.HeadDim, t.length)
	}
	return t.Pack(room, head, false, t.length, a.HeadDim)
}

// score multiplies the vectors of positions from to to by the columns that they may see.
func (a *attention) score(t *headTask, dst, vectors gemm.Matrix, columns gemm.Panels, from, to int) {
	t.Multiply(&gemm.Block{
		M: to - from, N: roundUp(to, a.set.TileCols), K: a.HeadDim,
		A: vectors.From(from, 0), B: columns, C: dst, Triangle: gemm.LowerC, Diagonal: from,
	})
}

// mix sets positions from to to of dst to weighted sums of the rows that they may see.
func (a *attention) mix(t *headTask, dst, weights gemm.Matrix, rows gemm.Panels, from, to int) {
	t.Multiply(&gemm.Block{
		M: to - from, N: a.HeadDim, K: to, A: weights, B: rows, C: dst.From(from, 0), Triangle: gemm.LowerA, Diagonal: from,
	})
}

// masked is the scores of keys after the query, as far as any reach goes.
var masked = [20]float32(slices.Repeat([]float32{float32(math.Inf(-1))}, 20))

// maskScores hides the keys that positions from to to may not see, and records each one's reach:
// its tile's keys, in whole vectors because a partial one costs more than several.
func (a *attention) maskScores(scores gemm.Matrix, reach *[queryBlock]int, from, to int) {
	for first := from; first < to; first += a.set.TileRows {
		end := min(to, first+a.set.TileRows)
		for position := first; position < end; position++ {
			reach[position-from] = roundUp(end, 8)
			for key := range a.FirstKey(position) {
				scores.Data[(position-from)*scores.Stride+key] = masked[0]
			}
			*(*[len(masked)]float32)(scores.From(position-from, position+1).Data) = masked
		}
	}
}

// dropScores applies dropout to the scores of a block's queries, of which the first is in row.
func (a *attention) dropScores(scores gemm.Matrix, reach []int, row, head int) {
	if a.Rate > 0 {
		for i, cols := range reach {
			a.drop(scores.Row(i, cols), scores.Row(i, cols), a.mask, a.call.MaskRow(row+i)*a.Heads+head)
		}
	}
}

func (e *executable) attention(s *backend.Step) func() {
	a := e.newAttention(s.Op, s.In[0], s.Out[0], s.Out[1])
	e.reservePrivate(2*a.paddedLength*a.paddedDim + queryBlock*a.scoreStride)
	return a.overHeads(a.forward)
}

func (a *attention) forward(t headTask) {
	keys, values := a.packHead(&t, t.keyCol, true), a.packHead(&t, t.valueCol, false)
	scores := t.matrix(queryBlock, a.scoreStride)
	var largest, sums [queryBlock]float32
	var reach [queryBlock]int
	for head := t.head; head < t.headEnd; head++ {
		queries, y := a.qkv.from(t.first, head*a.HeadDim), a.y.from(t.first, head*a.HeadDim)
		logSumExp := a.logSumExp.from(t.first, head)
		for from := 0; from < t.length; from += queryBlock {
			to := min(t.length, from+queryBlock)
			a.score(&t, scores, queries, keys, from, to)
			a.maskScores(scores, &reach, from, to)
			// A pass for each stage lets the processor overlap the short rows.
			for i := range to - from {
				largest[i] = a.set.Max(scores.Row(i, reach[i]))
			}
			for i := range to - from {
				p := scores.Row(i, reach[i])
				sums[i] = a.set.Exp(p, p, largest[i], a.scale)
			}
			a.dropScores(scores, reach[:to-from], t.first+from, head)
			a.mix(&t, y, scores, values, from, to)
			for i := range to - from {
				row := y.Row(from+i, a.HeadDim)
				a.set.Scale(row, row, 1/sums[i])
				// This is the shift that makes Exp give probabilities.
				logSumExp.Data[(from+i)*logSumExp.Stride] = largest[i] + float32(math.Log(float64(sums[i])))/a.scale
			}
		}
	}
}

func (e *executable) attentionBackward(s *backend.Step) func() {
	a := e.newAttention(s.Op, s.In[1], s.In[2], s.In[3])
	dy, dqkv := matrixOf(s.In[0]), matrixOf(s.Out[0])
	e.reservePrivate(5*a.paddedLength*a.paddedDim + queryBlock*(2*a.scoreStride+a.paddedDim))
	return a.overHeads(func(t headTask) { a.backward(t, dy, dqkv) })
}

func (a *attention) backward(t headTask, dy, dqkv matrix) {
	keyColumns, valueColumns := a.packHead(&t, t.keyCol, true), a.packHead(&t, t.valueCol, true)
	keys := a.packHead(&t, t.keyCol, false)
	dKeys, dValues := t.matrix(t.length, a.paddedDim), t.matrix(t.length, a.paddedDim)
	clear(dKeys.Data)
	clear(dValues.Data)
	scores, dScores := t.matrix(queryBlock, a.scoreStride), t.matrix(queryBlock, a.scoreStride)
	var means [queryBlock]float32
	var reach [queryBlock]int
	for head := t.head; head < t.headEnd; head++ {
		col := head * a.HeadDim
		queries, y, dOut := a.qkv.from(t.first, col), a.y.from(t.first, col), dy.from(t.first, col)
		logSumExp := a.logSumExp.from(t.first, head)
		for from := 0; from < t.length; from += queryBlock {
			to := min(t.length, from+queryBlock)
			a.score(&t, scores, queries, keyColumns, from, to)
			a.score(&t, dScores, dOut, valueColumns, from, to)
			a.maskScores(scores, &reach, from, to)
			for i := range to - from {
				means[i] = a.set.Dot(dOut.Row(from+i, a.HeadDim), y.Row(from+i, a.HeadDim))
			}
			for i := range to - from {
				p := scores.Row(i, reach[i])
				a.set.Exp(p, p, logSumExp.Data[(from+i)*logSumExp.Stride], a.scale)
			}
			a.dropScores(dScores, reach[:to-from], t.first+from, head)
			for i := range to - from {
				dp := dScores.Row(i, reach[i])
				a.set.SoftmaxGrad(dp, scores.Row(i, reach[i]), dp, means[i], a.scale)
			}
			a.dropScores(scores, reach[:to-from], t.first+from, head)
			a.mix(&t, dqkv.from(t.first, col), dScores, keys, from, to)
			a.spread(&t, dValues, scores, dOut, from, to)
			a.spread(&t, dKeys, dScores, queries, from, to)
		}
	}
	for position := range t.length {
		row := dqkv.row(t.first + position)
		copy(row[t.keyCol:], dKeys.Row(position, a.HeadDim))
		copy(row[t.valueCol:], dValues.Row(position, a.HeadDim))
	}
}

// spread is the transpose of mix: it adds the vectors of positions from to to,
// weighted, to each row of dst that they may see.
func (a *attention) spread(t *headTask, dst, weights, vectors gemm.Matrix, from, to int) {
	packed := t.Pack(t.scratch, vectors.From(from, 0).Stored(), false, to-from, a.HeadDim)
	t.Multiply(&gemm.Block{
		M: to, N: a.paddedDim, K: to - from, A: weights, ATransposed: true, B: packed, C: dst, Addend: dst,
		Triangle: gemm.UpperA, Diagonal: -from,
	})
}
