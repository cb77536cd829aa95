package inference

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// A token this far below the likeliest, in nats, counts as impossible: a million of
// them would not move the eleventh digit of a probability.
const (
	negligibleGap = 40
	expNegSteps   = 64
)

var expNegTable = func() (table [negligibleGap * expNegSteps]float64) {
	for i := range table {
		table[i] = math.Exp(-float64(i) / expNegSteps)
	}
	return table
}()

// expNeg is e^-gap for 0 ≤ gap < negligibleGap, to 8 digits. Each node needs one for
// each token, and math.Exp is several times slower.
func expNeg(gap float64) float64 {
	step := int(gap * expNegSteps)
	r := float64(step)/expNegSteps - gap
	return expNegTable[step] * (1 + r + r*r*(1./2+r*(1./6)))
}

type likelyToken struct {
	id          int32
	probability float64
}

// softmax is the distribution of one row of logits, which it never stores.
type softmax struct {
	logits []float32
	best   int32
	// A token's weight is expNeg((logits[best]-logit) * invTemperature), out of total.
	invTemperature, total float64
	entropy               float64
	likely                []likelyToken
}

func (n *softmax) read(logits []float32, temperature float64) error {
	best, top := 0, float32(math.Inf(-1))
	for id, logit := range logits {
		// NaN takes this branch too.
		if !(logit <= top) {
			if best, top = id, logit; math.IsNaN(float64(logit)) {
				break
			}
		}
	}
	if math.IsNaN(float64(top)) || math.IsInf(float64(top), 0) {
		return errors.New("the model's logits are not finite; check its weights")
	}
	n.logits, n.best, n.invTemperature, n.total, n.entropy = logits, int32(best), 1/temperature, 1, 0
	if n.greedy() {
		return nil
	}
	var total, gaps float64
	largest, invTemperature := float64(top), n.invTemperature
	for _, logit := range logits {
		if gap := (largest - float64(logit)) * invTemperature; gap < negligibleGap {
			weight := expNeg(gap)
			total += weight
			gaps += weight * gap
		}
	}
	n.total, n.entropy = total, math.Log(total)+gaps/total
	return nil
}

func (n *softmax) greedy() bool { return math.IsInf(n.invTemperature, 0) }

// above returns the tokens strictly above the threshold, the likeliest first and ties
// by lowest id, or else the likeliest alone. The next call overwrites them.
func (n *softmax) above(threshold float64) []likelyToken {
	n.likely = n.likely[:0]
	if !n.greedy() && 1/n.total > threshold {
		// The margin leaves the close calls to the exact test.
		widest := min(1e-6-math.Log(threshold*n.total), negligibleGap)
		largest, invTemperature := float64(n.logits[n.best]), n.invTemperature
		for id, logit := range n.logits {
			if gap := (largest - float64(logit)) * invTemperature; gap < widest {
				if probability := expNeg(gap) / n.total; probability > threshold {
					n.likely = append(n.likely, likelyToken{int32(id), probability})
				}
			}
		}
	}
	if len(n.likely) == 0 {
		n.likely = append(n.likely, likelyToken{n.best, 1 / n.total})
	}
	slices.SortFunc(n.likely, func(a, b likelyToken) int {
		return cmp.Or(cmp.Compare(b.probability, a.probability), cmp.Compare(a.id, b.id))
	})
	return n.likely
}
