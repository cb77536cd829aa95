package sampling

import (
	"fmt"
	"math"
)

// candidate is a token still in the running. Lists of them stay in id order,
// which settles ties and is the order of the draw.
type candidate struct {
	id            int32
	value, weight float32
	mass          uint64
}

// key is an integer that orders as the candidate's value does.
func (c candidate) key() uint32 {
	b := math.Float32bits(c.value)
	return b ^ (uint32(int32(b)>>31) | 1<<31)
}

// highest returns the first count tokens of the order, leaving out those at or
// below floor. It reads the row once: whenever its list fills, it keeps the best
// count and raises the floor to the worst of them, so few values get in.
func (s *Scratch) highest(row []float32, count int, floor float32) ([]candidate, error) {
	if cap(s.kept) < len(row) {
		s.kept = make([]candidate, 0, len(row))
		s.boundary = make([]candidate, 0, len(row))
	}
	kept := s.kept[:0]
	for id := nextOutside(row, 0, Masked, floor); id < len(row); id = nextOutside(row, id+1, Masked, floor) {
		value := row[id]
		if !(value <= math.MaxFloat32) {
			return nil, fmt.Errorf("the logit of token %d is %v; each must be finite, or -Inf to mask it", id, value)
		}
		if value == 0 {
			value = 0 // -0 must get the key of 0
		}
		kept = append(kept, candidate{id: int32(id), value: value, mass: 1})
		if len(kept)/3 > count+16 {
			kept = s.keepFirst(kept, uint64(count-1))
			floor = kept[0].value
			for _, c := range kept {
				floor = min(floor, c.value)
			}
		}
	}
	if len(kept) > count {
		kept = s.keepFirst(kept, uint64(count-1))
	}
	return kept, nil
}

// keepFirst keeps, in place, each candidate whose predecessors' mass is at most
// budget, which must be less than the total. With every mass 1 that is top-k.
// It finds the last key to keep a byte at a time.
func (s *Scratch) keepFirst(list []candidate, budget uint64) []candidate {
	boundary := list
	for shift := 24; shift >= 0 && len(boundary) > 1; shift -= 8 {
		var masses [256]uint64
		for _, c := range boundary {
			masses[byte(c.key()>>shift)] += c.mass
		}
		digit := byte(255)
		for ; masses[digit] <= budget; digit-- {
			budget -= masses[digit]
		}
		narrowed := s.boundary[:0]
		for _, c := range boundary {
			if byte(c.key()>>shift) == digit {
				narrowed = append(narrowed, c)
			}
		}
		boundary = narrowed
	}
	last := boundary[0].value
	kept := list[:0]
	var tied uint64
	for _, c := range list {
		if c.value > last {
			kept = append(kept, c)
		} else if c.value == last && tied <= budget {
			kept = append(kept, c)
			tied += c.mass
		}
	}
	return kept
}
