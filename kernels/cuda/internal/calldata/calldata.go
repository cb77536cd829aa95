// Package calldata packs a backend.Call into the one block of memory that kernels read
// it from, as src/call.cuh declares. The central type is [Layout]. It needs no GPU, so
// that it can be tested anywhere.
package calldata

import (
	"math"
	"math/bits"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

// Shape is all of a call that decides which kernels run and on what addresses. Calls of
// one Shape can share a captured graph.
type Shape struct {
	Rows, LogitRows int
	HasTargets      bool
	// Packed is 0, or room for the packed sequences: a power of two, so that counts share a graph.
	Packed int
	// Windowed says that the Cached segments have WindowPages.
	Cached, Windowed bool
	// ShortRows are the rows of short segments, which are Alone if every segment has one row.
	// The longer segments are cut into Pieces.
	ShortRows, Pieces int
	Alone             bool
	// Chooses ends the run with a draw, for which the logits may need adjusting first.
	Chooses, Adjusts, LogProbs bool
}

// ShapeOf returns a call's Shape.
func ShapeOf(call *backend.Call) Shape {
	s := Shape{
		Rows: len(call.Tokens), LogitRows: len(call.LogitRows),
		HasTargets: len(call.Targets) > 0, Cached: len(call.Segments) > 0, Chooses: len(call.Choices) > 0,
	}
	if sequences := len(call.Starts) - 1; sequences > 0 {
		s.Packed = max(leastPacked, 1<<bits.Len(uint(sequences-1)))
	}
	s.Windowed = s.Cached && len(call.Segments[0].WindowPages) > 0
	s.Alone = s.Cached && len(call.Segments) == s.Rows
	for _, segment := range call.Segments {
		if segment.Rows <= shortSegment {
			s.ShortRows += segment.Rows
		} else {
			s.Pieces += launch.FlashTiles(segment.Rows)
		}
	}
	for _, choice := range call.Choices {
		s.Adjusts = s.Adjusts || choice.Penalty != 1 || len(call.Masked) > 0 || len(choice.Allowed) > 0
		s.LogProbs = s.LogProbs || choice.WantLogProb
	}
	return s
}

// Layout is the offset in bytes of each array. The header is at 0, and the lists, whose
// lengths vary within a Shape, come last.
type Layout struct {
	Shape
	Tokens, Positions, Targets, CachedRows, WindowRows, LogitRowList  int
	TopK, TopP, MinP, Temperatures, Seeds, DrawPositions, Adjustments int
	Starts, PaddedRows, ShortRowList, PieceList                       int
	lists                                                             int
}

const (
	leastPacked     = 8
	shortSegment    = 16 // as in pages.cuh
	headerBytes     = 64
	cachedRowWords  = 4
	adjustmentWords = 7
)

func aligned(bytes int) int { return (bytes + 15) &^ 15 }

// Layout places the arrays.
func (s Shape) Layout() Layout {
	end := headerBytes
	place := func(present bool, count, width int) int {
		start := end
		if present {
			end += aligned(count * width)
		}
		return start
	}
	perChoice := func(width int) int { return place(s.Chooses, s.LogitRows, width) }
	l := Layout{
		Shape: s, Tokens: place(true, s.Rows, 4), Positions: place(true, s.Rows, 4), Targets: place(s.HasTargets, s.Rows, 4),
		CachedRows: place(s.Cached, s.Rows, 4*cachedRowWords), WindowRows: place(s.Windowed, s.Rows, 4*cachedRowWords),
		Starts: place(s.Packed > 0, s.Packed+1, 4), PaddedRows: place(s.Packed > 0, s.Rows, 4),
		LogitRowList: place(true, s.LogitRows, 4), ShortRowList: place(true, s.ShortRows, 4), PieceList: place(true, s.Pieces, 4),
		TopK: perChoice(4), TopP: perChoice(4), MinP: perChoice(4), Temperatures: perChoice(4),
		Seeds: perChoice(8), DrawPositions: perChoice(8), Adjustments: perChoice(4 * adjustmentWords),
	}
	l.lists = end
	return l
}

// Size is the bytes that Pack needs.
func (l *Layout) Size(call *backend.Call) int {
	size := l.lists + aligned(4*len(call.Masked))
	for _, segment := range call.Segments {
		size += aligned(8*len(segment.Pages)) + aligned(8*len(segment.WindowPages))
	}
	for _, choice := range call.Choices {
		size += aligned(4*len(penalised(choice))) + aligned(4*len(choice.Allowed))
	}
	return size
}

func penalised(choice backend.Choice) []int32 {
	if choice.Penalty == 1 {
		return nil
	}
	return choice.Penalised
}

func array[T dtype.Element](block []byte, offset int) []T { return dtype.View[T](block[offset:]) }

// Pack writes the call into block. The addresses say where each page of the two stores is on the device.
func (l *Layout) Pack(block []byte, call *backend.Call, addresses, windowAddresses []uint64) {
	packHeader(block, call)
	copy(array[int32](block, l.Tokens), call.Tokens)
	copy(array[int32](block, l.Positions), call.Positions)
	copy(array[int32](block, l.Targets), call.Targets)
	copy(array[int32](block, l.LogitRowList), call.LogitRows)
	if l.Packed > 0 {
		copy(array[int32](block, l.PaddedRows), call.PaddedRows)
		starts := array[int32](block, l.Starts)
		for i := range l.Packed + 1 { // the spare room holds empty sequences
			starts[i] = call.Starts[min(i, len(call.Starts)-1)]
		}
	}

	l.packWork(block, call.Segments)

	end := l.lists
	rows, windowRows := array[uint32](block, l.CachedRows), array[uint32](block, l.WindowRows)
	pack := func(rows []uint32, segment backend.Segment, pages []int32, addresses []uint64) []uint32 {
		for i, page := range pages {
			if page != backend.NoPage {
				array[uint64](block, end)[i] = addresses[page]
			}
		}
		for i := range segment.Rows {
			rows = rows[copy(rows, []uint32{uint32(end), uint32(segment.Past + i), uint32(i), uint32(segment.Rows - i)}):]
		}
		end += aligned(8 * len(pages))
		return rows
	}
	for _, segment := range call.Segments {
		if rows = pack(rows, segment, segment.Pages, addresses); l.Windowed {
			windowRows = pack(windowRows, segment, segment.WindowPages, windowAddresses)
		}
	}

	list := func(ids []int32) (start uint32) {
		start = uint32(end)
		end += aligned(4 * copy(array[int32](block, end), ids))
		return start
	}
	masked := list(call.Masked)
	for i, choice := range call.Choices {
		array[int32](block, l.TopK)[i] = choice.TopK
		array[float32](block, l.TopP)[i] = choice.TopP
		array[float32](block, l.MinP)[i] = choice.MinP
		array[float32](block, l.Temperatures)[i] = choice.Temperature
		array[uint64](block, l.Seeds)[i] = choice.Seed
		array[uint64](block, l.DrawPositions)[i] = uint64(choice.Position)
		seen := penalised(choice)
		copy(array[uint32](block, l.Adjustments)[adjustmentWords*i:],
			[]uint32{
				math.Float32bits(choice.Penalty), list(seen), uint32(len(seen)), masked, uint32(len(call.Masked)),
				list(dtype.View[int32](dtype.Bytes(choice.Allowed))), uint32(len(choice.Allowed)),
			})
	}
}

// packWork lists the short rows, and the first row of each piece.
func (l *Layout) packWork(block []byte, segments []backend.Segment) {
	short, pieces, first := array[int32](block, l.ShortRowList)[:0], array[int32](block, l.PieceList)[:0], 0
	for _, segment := range segments {
		for i := range segment.Rows {
			if segment.Rows <= shortSegment {
				short = append(short, int32(first+i))
			} else if i%launch.FlashRows == 0 {
				pieces = append(pieces, int32(first+i))
			}
		}
		first += segment.Rows
	}
}

func packHeader(block []byte, call *backend.Call) {
	copy(array[uint64](block, 0), []uint64{call.DropoutSeed, uint64(call.FirstRow)})
	u := call.Update
	correction := func(beta float32) float64 { return 1 - math.Pow(float64(beta), float64(u.Step)) }
	copy(array[float32](block, 16), []float32{
		call.LossScale, float32(float64(u.LearningRate) / correction(u.Beta1)), u.LearningRate,
		u.Beta1, u.Beta2, u.Epsilon, float32(1 / math.Sqrt(correction(u.Beta2))), u.ClipNorm, u.WeightDecay,
	})
}
