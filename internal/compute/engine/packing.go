package engine

import (
	"math/bits"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// MostPacked is how many sequences a batch may hold when they are short.
func (s BatchShape) MostPacked() int {
	const few = 1024 // an accelerator starts the blocks of a whole sequence for each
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
	shape BatchShape
	// roundsUp is for an accelerator, which tunes and captures a program for each count of rows.
	roundsUp bool

	tokens, positions, targets []int32
	packing                    backend.Packing
}

// roundedRows has eight values to an octave, and none closer than a matrix product's tile.
func roundedRows(rows int) int {
	unit := max(128, 1<<bits.Len(uint(rows))/16)
	return (rows + unit - 1) / unit * unit
}

func (p *packer) pack(call *backend.Call, lengths []int32) {
	p.positions, p.packing = p.positions[:0], backend.Packing{Starts: p.packing.Starts[:0], PaddedRows: p.packing.PaddedRows[:0]}
	for _, length := range lengths {
		p.addSequence(int(length))
	}
	if p.roundsUp {
		p.fill(call, min(roundedRows(len(call.Tokens)), p.shape.Sequences*p.shape.Length))
	}
	call.Positions, call.Packing = p.positions, p.packing
}

func (p *packer) addSequence(length int) {
	p.packing.AddSequence(length, p.shape.Length)
	for position := range int32(length) {
		p.positions = append(p.positions, position)
	}
}

// fill adds sequences that have no targets, and so add nothing to the loss or a gradient.
func (p *packer) fill(call *backend.Call, rows int) {
	p.tokens, p.targets = append(p.tokens[:0], call.Tokens...), append(p.targets[:0], call.Targets...)
	for len(p.tokens) < rows {
		p.tokens, p.targets = append(p.tokens, 0), append(p.targets, -1)
	}
	for len(p.positions) < rows {
		p.addSequence(min(rows-len(p.positions), p.shape.Length))
	}
	call.Tokens, call.Targets = p.tokens, p.targets
}
