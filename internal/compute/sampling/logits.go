package sampling

import (
	"math"
	"math/bits"
	"slices"
)

// Masked is the logit of a token that must not be drawn.
var Masked = float32(math.Inf(-1))

// Penalize divides the positive logits of the seen ids by penalty and multiplies
// the negative ones, once each however often an id occurs.
func (s *Scratch) Penalize(logits []float32, seen []int32, penalty float32) {
	if penalty == 1 {
		return
	}
	if len(s.penalised) < len(logits) {
		s.penalised = make([]bool, len(logits))
	}
	for _, id := range seen {
		if s.penalised[id] {
			continue
		}
		s.penalised[id] = true
		if logits[id] > 0 {
			logits[id] /= penalty
		} else {
			logits[id] *= penalty
		}
	}
	for _, id := range seen {
		s.penalised[id] = false
	}
}

// Restrict masks each id whose bit in allowed is clear or missing. A nil set allows all.
func Restrict(logits []float32, allowed []uint32) {
	for word := 0; allowed != nil && word*32 < len(logits); word++ {
		group, refused := logits[word*32:min(word*32+32, len(logits))], ^uint32(0)
		if word < len(allowed) {
			refused = ^allowed[word]
		}
		if refused == ^uint32(0) {
			copy(group, allMasked)
			continue
		}
		for ; refused != 0 && bits.TrailingZeros32(refused) < len(group); refused &= refused - 1 {
			group[bits.TrailingZeros32(refused)] = Masked
		}
	}
}

var allMasked = slices.Repeat([]float32{Masked}, 32)

// LogSumExp is what to subtract from a logit to get its log probability.
func LogSumExp(logits []float32) float64 {
	largest := Masked
	for _, logit := range logits {
		if logit > largest {
			largest = logit
		}
	}
	var sum float64
	for _, logit := range logits {
		sum += exp(float64(logit) - float64(largest))
	}
	return float64(largest) + math.Log(sum)
}
