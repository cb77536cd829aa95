package sampling

import (
	"cmp"
	"slices"
)

// Sorted is the rule done the slow, plain way, by sorting and in float64, for tests
// and benchmarks to check the fast ways against.
type Sorted struct {
	ranks      []int32   // by id
	cumulative []float64 // by rank: the weight of the tokens before it, and last of all
}

// Sort orders a row. weight turns a value into its unnormalised probability.
func Sort(row []float32, weight func(float32) float64) *Sorted {
	type token struct {
		value float32
		id    int32
	}
	tokens := make([]token, len(row))
	for id, value := range row {
		tokens[id] = token{value, int32(id)}
	}
	slices.SortFunc(tokens, func(a, b token) int { return cmp.Or(cmp.Compare(b.value, a.value), cmp.Compare(a.id, b.id)) })
	s := &Sorted{ranks: make([]int32, len(row)), cumulative: make([]float64, 1, len(row)+1)}
	for rank, t := range tokens {
		s.ranks[t.id] = int32(rank)
		s.cumulative = append(s.cumulative, s.cumulative[rank]+weight(t.value))
	}
	return s
}

func (s *Sorted) weight(rank int) float64 { return s.cumulative[rank+1] - s.cumulative[rank] }

// Keeps reports whether the filter keeps a token when p and min-p are loosened by
// slack, a share that allows for rounding.
func (s *Sorted) Keeps(id int64, f Filter, slack float64) bool {
	if id < 0 || id >= int64(len(s.ranks)) {
		return false
	}
	rank, count := int(s.ranks[id]), f.count(len(s.ranks))
	withinP := f.TopP >= 1 || rank == 0 || s.cumulative[rank] <= (float64(f.TopP)+slack)*s.cumulative[count]
	return rank < count && withinP && s.weight(rank) > 0 && s.weight(rank) >= float64(f.MinP)*(1-slack)*s.weight(0)
}
