package calldata

import (
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// The block is read back as the kernels read it.
func TestPackedCallReadsBack(t *testing.T) {
	call := &backend.Call{
		Tokens: []int32{7, 8, 9}, Positions: []int32{40, 41, 0}, LogitRows: []int32{1, 2}, Masked: []int32{99},
		Segments: []backend.Segment{
			{Past: 40, Rows: 2, Pages: []int32{2, 0}, WindowPages: []int32{backend.NoPage, 1}},
			{Rows: 1, Pages: []int32{1}, WindowPages: []int32{0}},
		},
		Choices: []backend.Choice{{Penalty: 1, Position: 42, Penalised: []int32{1, 2}}, {Penalty: 2, Seed: 5, Position: 9, Penalised: []int32{3, 4, 5, 6, 7}}},
	}
	layout := ShapeOf(call).Layout()
	block := dtype.Bytes(make([]uint64, layout.Size(call)/8))
	pages, windowPages := []uint64{0x1000, 0x2000, 0x3000}, []uint64{0x4000, 0x5000}
	layout.Pack(block, call, pages, windowPages)
	if allocations := testing.AllocsPerRun(5, func() { layout.Pack(block, call, pages, windowPages) }); allocations > 0 {
		t.Errorf("packing allocates %v times", allocations)
	}

	rows, second := array[uint32](block, layout.CachedRows), array[uint32](block, layout.Adjustments)[adjustmentWords:]
	windowRows := array[uint32](block, layout.WindowRows)
	for name, ok := range map[string]bool{
		"shape":        layout.Shape == Shape{Rows: 3, LogitRows: 2, Cached: true, Windowed: true, ShortRows: 3, Chooses: true, Adjusts: true},
		"tokens":       slices.Equal(array[int32](block, layout.Tokens)[:3], call.Tokens),
		"logit rows":   slices.Equal(array[int32](block, layout.LogitRowList)[:2], call.LogitRows),
		"second row":   slices.Equal(rows[5:8], []uint32{41, 1, 1}),
		"first pages":  slices.Equal(array[uint64](block, int(rows[4]))[:2], []uint64{0x3000, 0x1000}),
		"second pages": array[uint64](block, int(rows[8]))[0] == 0x2000,
		"window pages": array[uint64](block, int(windowRows[4]))[1] == 0x5000 && array[uint64](block, int(windowRows[8]))[0] == 0x4000,
		"positions":    slices.Equal(array[uint64](block, layout.DrawPositions)[:2], []uint64{42, 9}),
		"seen ids":     slices.Equal(array[int32](block, int(second[1]))[:second[2]], call.Choices[1].Penalised),
		"masked ids":   slices.Equal(array[int32](block, int(second[3]))[:second[4]], call.Masked),
	} {
		if !ok {
			t.Errorf("wrong %s", name)
		}
	}
}

func TestSpareRoomHoldsEmptySequences(t *testing.T) {
	call := &backend.Call{Tokens: make([]int32, 5), Positions: make([]int32, 5)}
	call.AddSequence(2, 10)
	call.AddSequence(3, 10)
	layout := ShapeOf(call).Layout()
	block := dtype.Bytes(make([]uint64, layout.Size(call)/8))
	layout.Pack(block, call, nil, nil)
	starts, padded := array[int32](block, layout.Starts)[:layout.Packed+1], array[int32](block, layout.PaddedRows)[:5]
	if !slices.Equal(starts, []int32{0, 2, 5, 5, 5, 5, 5, 5, 5}) || !slices.Equal(padded, []int32{0, 1, 10, 11, 12}) {
		t.Errorf("the starts are %v, and the padded rows %v", starts, padded)
	}
}

func TestEveryRowIsShortOrInOnePiece(t *testing.T) {
	call := &backend.Call{Tokens: make([]int32, 150), Segments: []backend.Segment{{Rows: 1}, {Rows: 130}, {Rows: 2}, {Rows: 17}}}
	layout := ShapeOf(call).Layout()
	block := dtype.Bytes(make([]uint64, layout.Size(call)/8))
	layout.Pack(block, call, nil, nil)
	short, pieces := array[int32](block, layout.ShortRowList)[:layout.ShortRows], array[int32](block, layout.PieceList)[:layout.Pieces]
	if layout.Alone || !slices.Equal(short, []int32{0, 131, 132}) || !slices.Equal(pieces, []int32{1, 65, 129, 133}) {
		t.Errorf("alone is %v, the short rows are %v, and the pieces start at %v", layout.Alone, short, pieces)
	}
}
