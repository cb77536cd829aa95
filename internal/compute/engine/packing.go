package engine

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Packs reports whether a backend takes a Batch with Lengths.
func Packs(b backend.Backend) bool {
	_, onHost := b.(backend.Host)
	return onHost
}

// MostPacked is how many sequences a batch may hold when they are short.
func (s BatchShape) MostPacked() int {
	const few = 1024
	return max(s.Sequences, min(few, maxBatchRows/s.Length))
}

// divides reports whether rows are sequences of these lengths, or whole ones if there are none.
func (s BatchShape) divides(rows int, lengths []int32) bool {
	if len(lengths) == 0 {
		return rows%s.Length == 0
	}
	for _, length := range lengths {
		if length < 1 || int(length) > s.Length {
			return false
		}
		rows -= int(length)
	}
	return rows == 0 && len(lengths) <= s.MostPacked()
}

// A packer describes a call's sequences of unequal lengths, in arrays that it reuses.
type packer struct {
	shape     BatchShape
	positions []int32
	packing   backend.Packing
}

func (p *packer) pack(call *backend.Call, lengths []int32) {
	p.positions, p.packing = p.positions[:0], backend.Packing{Starts: p.packing.Starts[:0], PaddedRows: p.packing.PaddedRows[:0]}
	for _, length := range lengths {
		p.addSequence(int(length))
	}
	call.Positions, call.Packing = p.positions, p.packing
}

func (p *packer) addSequence(length int) {
	p.packing.AddSequence(length, p.shape.Length)
	for position := range int32(length) {
		p.positions = append(p.positions, position)
	}
}
