// Package sampling draws one token from a row of probabilities or logits. The
// central type is [Scratch]. Nothing sorts the vocabulary, and nothing is
// allocated after the first row. A row holds at most 2^31-1 values.
//
// Every device must give the same token, so the arithmetic is part of the rule:
//
//   - Order. By the input value, highest first, ties by lowest id; -0 equals 0.
//     Top-k keeps the first k.
//   - Weight. w is the probability, or exp((logit-max)/temperature) with each
//     of the three operations rounded to float32. A logit of -Inf is masked.
//   - Mass. The uint64 floor(w·2^(S-e)), where the row's largest w lies in
//     [2^(e-1), 2^e) and S = 63 - bits.Len(vocabulary). Sums of masses are exact
//     in any order.
//   - Top-p keeps a token when its predecessors' mass is at most
//     mulhi64(uint64(float64(p)·2^64), the mass that top-k kept).
//   - Min-p then keeps w ≥ float32(minP·the largest w).
//   - Draw. With u from [Random], the token is the first kept id, in id order,
//     whose running mass exceeds mulhi64(u, the kept mass).
package sampling

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
)

// Filter narrows a row before the draw.
type Filter struct {
	// TopK is off unless 0 < TopK < vocabulary.
	TopK int
	// TopP ≥ 1 is off, and TopP ≤ 0 keeps the first token alone.
	TopP float32
	// MinP is from 0 (off) to 1.
	MinP float32
}

// CheckSettings reports a temperature or a filter that no row can be drawn with.
func CheckSettings(temperature float32, f Filter) error {
	switch {
	case !(temperature >= 0 && temperature <= math.MaxFloat32):
		return fmt.Errorf("the temperature must be finite and not negative, not %v", temperature)
	case math.IsNaN(float64(f.TopP)):
		return errors.New("top-p must be a number, not NaN")
	case !(f.MinP >= 0 && f.MinP <= 1):
		return fmt.Errorf("min-p must be from 0 to 1, not %v", f.MinP)
	}
	return nil
}

func check(row []float32, temperature float32, f Filter) error {
	if len(row) < 1 || len(row) > math.MaxInt32 {
		return fmt.Errorf("a row must hold from 1 to %d values, not %d", math.MaxInt32, len(row))
	}
	return CheckSettings(temperature, f)
}

// count is how many tokens may be kept before top-p and min-p look at them.
func (f Filter) count(vocabulary int) int {
	switch {
	case f.TopP <= 0:
		return 1
	case f.TopK > 0 && f.TopK < vocabulary:
		return f.TopK
	}
	return vocabulary
}

// Scratch is working memory for one goroutine. The zero value is ready to use.
type Scratch struct {
	kept, boundary []candidate
	penalised      []bool
}

// FromProbabilities returns the token that the random number u picks. The row
// need not sum to 1.
func (s *Scratch) FromProbabilities(row []float32, f Filter, u uint64) (int32, error) {
	if err := check(row, 1, f); err != nil {
		return 0, err
	}
	if id := nextOutside(row, 0, 0, math.MaxFloat32); id < len(row) {
		return 0, fmt.Errorf("the probability of token %d is %v; each must be finite and not negative", id, row[id])
	}
	kept, err := s.highest(row, f.count(len(row)), 0)
	if err != nil {
		return 0, err
	}
	if len(kept) == 0 {
		return 0, errors.New("every probability is zero; at least one must be positive")
	}
	largest := largestValue(kept)
	scale := massScale(largest, len(row))
	for i := range kept {
		kept[i].weigh(kept[i].value, scale)
	}
	return s.draw(kept, f.TopP, f.MinP*largest, u), nil
}

// FromLogits returns the token that the random number u picks from the softmax
// of the row. Temperature 0 is the argmax.
func (s *Scratch) FromLogits(row []float32, temperature float32, f Filter, u uint64) (int32, error) {
	if err := check(row, temperature, f); err != nil {
		return 0, err
	}
	count := f.count(len(row))
	if temperature == 0 {
		count = 1
	}
	kept, err := s.highest(row, count, Masked)
	switch {
	case err != nil:
		return 0, err
	case len(kept) == 0:
		return 0, errors.New("every logit is masked; at least one must be finite")
	case len(kept) == 1:
		return kept[0].id, nil
	}
	largest := largestValue(kept)
	scale := massScale(1, len(row))
	for i := range kept {
		kept[i].weigh(float32(exp(float64((kept[i].value-largest)/temperature))), scale)
	}
	return s.draw(kept, f.TopP, f.MinP, u), nil
}

// draw applies top-p and min-p to weighed candidates and picks one.
func (s *Scratch) draw(kept []candidate, topP, minWeight float32, u uint64) int32 {
	if topP > 0 && topP < 1 {
		kept = s.keepFirst(kept, mulhi(uint64(float64(topP)*0x1p64), totalMass(kept)))
	}
	if minWeight > 0 {
		kept = slices.DeleteFunc(kept, func(c candidate) bool { return c.weight < minWeight })
	}
	target := mulhi(u, totalMass(kept))
	i := 0
	for running := kept[0].mass; running <= target; running += kept[i].mass {
		i++
	}
	return kept[i].id
}

func largestValue(kept []candidate) float32 {
	largest := kept[0].value
	for _, c := range kept {
		if c.value > largest {
			largest = c.value
		}
	}
	return largest
}

func massScale(largest float32, vocabulary int) float64 {
	_, e := math.Frexp(float64(largest))
	return math.Ldexp(1, 63-bits.Len(uint(vocabulary))-e)
}

func (c *candidate) weigh(weight float32, scale float64) {
	c.weight, c.mass = weight, uint64(int64(float64(weight)*scale))
}

func totalMass(kept []candidate) (total uint64) {
	for _, c := range kept {
		total += c.mass
	}
	return total
}

func mulhi(a, b uint64) uint64 {
	high, _ := bits.Mul64(a, b)
	return high
}
