package sampling

import "math"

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
