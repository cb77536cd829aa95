package sampling

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// reference applies the rule by sorting, in float64, and returns each id's final
// probability. marginal reports a cut so near a boundary that rounding may move it.
func reference(values []float32, weight func(float32) float64, f Filter) (probabilities []float64, marginal bool) {
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
	if f.TopK > 0 && f.TopK < len(order) {
		order = order[:f.TopK]
	}
	var total, before, kept float64
	for _, id := range order {
		total += weight(values[id])
	}
	probabilities = make([]float64, len(values))
	for rank, id := range order {
		w, least := weight(values[id]), float64(f.MinP)*weight(values[order[0]])
		inside := rank == 0 || f.TopP >= 1 || before <= float64(f.TopP)*total
		marginal = marginal || rank > 0 && f.TopP < 1 && math.Abs(before/total-float64(f.TopP)) < 1e-6
		marginal = marginal || math.Abs(w-least) < 1e-6*least
		if inside && w >= least {
			probabilities[id] = w
			kept += w
		}
		before += w
	}
	for id := range probabilities {
		probabilities[id] /= kept
	}
	return probabilities, marginal
}

func identity(p float32) float64 { return float64(p) }

func softmaxWeight(logits []float32, temperature float32) func(float32) float64 {
	largest := float64(slices.Max(logits))
	return func(logit float32) float64 { return math.Exp((float64(logit) - largest) / float64(temperature)) }
}

// randomLogits makes flat, peaked, heavily tied and sorted rows, some masked.
func randomLogits(r *rand.Rand) []float32 {
	logits := make([]float32, 1+r.IntN([]int{4, 60, 3000}[r.IntN(3)]))
	scale, tied, masked := []float64{0.01, 1, 4, 30}[r.IntN(4)], r.IntN(2) == 0, r.IntN(4) == 0
	for i := range logits {
		logit := r.NormFloat64() * scale
		if tied {
			logit = math.Round(logit) // gives both zeros
		}
		logits[i] = float32(logit)
		if masked && i > 0 && r.IntN(2) == 0 {
			logits[i] = Masked
		}
	}
	if r.IntN(5) == 0 {
		slices.Sort(logits)
	}
	return logits
}

func randomFilter(r *rand.Rand, size int) Filter {
	return Filter{
		TopK: []int{0, 1, 2, 50, r.IntN(size + 2)}[r.IntN(5)],
		TopP: []float32{1, 1, 0, 0.9, r.Float32()}[r.IntN(5)],
		MinP: []float32{0, 0, r.Float32() / 2}[r.IntN(3)],
	}
}

func TestDrawsMatchSortingReference(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var s Scratch
	const trials = 1500
	compared := 0
	for trial := range trials {
		values := randomLogits(r)
		f, temperature := randomFilter(r, len(values)), 0.2+2*r.Float32()
		weight := softmaxWeight(values, temperature)
		draw := func(u uint64) (int32, error) { return s.FromLogits(values, temperature, f, u) }
		if trial%2 == 0 {
			scale := math.Pow(10, float64(r.IntN(60)-30))
			for i, logit := range values {
				values[i] = float32(scale * weight(logit))
			}
			weight = identity
			draw = func(u uint64) (int32, error) { return s.FromProbabilities(values, f, u) }
		}
		want, marginal := reference(values, weight, f)
		if marginal {
			continue
		}
		compared++
		for _, u := range []uint64{0, math.MaxUint64, r.Uint64(), r.Uint64(), r.Uint64(), r.Uint64()} {
			id, err := draw(u)
			if err != nil {
				t.Fatal(err)
			}
			var below float64
			for _, p := range want[:id] {
				below += p
			}
			if at := float64(u) / 0x1p64; want[id] == 0 || at < below-1e-6 || at > below+want[id]+1e-6 {
				t.Fatalf("trial %d, %+v: %v drew %d, which covers %v from %v", trial, f, at, id, want[id], below)
			}
		}
	}
	if compared < trials*9/10 {
		t.Errorf("only %d of %d rows were clear of a boundary", compared, trials)
	}
}

func TestChiSquare(t *testing.T) {
	logits := []float32{0.3, -1, 2, 0.3, 1.1, -4, 0, 1.7, -0.2, 0.9, -2, 0.3}
	f := Filter{TopK: 10, TopP: 0.95}
	want, _ := reference(logits, softmaxWeight(logits, 1.3), f)
	const draws = 100_000
	const limit = 31.83 // 8 degrees of freedom, at the 1e-4 level
	statistic := func(temperature float32, random func(uint64) uint64) (sum float64) {
		var s Scratch
		counts := make([]float64, len(logits))
		for i := range uint64(draws) {
			id, err := s.FromLogits(logits, temperature, f, random(i))
			if err != nil {
				t.Fatal(err)
			}
			counts[id]++
		}
		kept := 0
		for id, p := range want {
			if p > 0 {
				kept++
				excess := counts[id] - p*draws
				sum += excess * excess / (p * draws)
			} else if counts[id] > 0 {
				t.Errorf("drew the dropped id %d", id)
			}
		}
		if kept != 9 {
			t.Fatalf("the limit is for 9 kept tokens, not %d", kept)
		}
		return sum
	}
	byPosition := func(i uint64) uint64 { return Random(7, i) }
	if got := statistic(1.3, byPosition); got > limit {
		t.Errorf("over positions, chi-square = %v", got)
	}
	if got := statistic(1.3, func(i uint64) uint64 { return Random(i, 7) }); got > limit {
		t.Errorf("over consecutive seeds, chi-square = %v", got)
	}
	if got := statistic(1.24, byPosition); got < limit {
		t.Errorf("a temperature 5%% too low passed, with %v", got)
	}
	if got := statistic(1.3, func(i uint64) uint64 { return Random(7, i) / 100 * 98 }); got < limit {
		t.Errorf("draws 2%% too small passed, with %v", got)
	}
}

func TestExpRoundsAsTheStandardLibraryDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	inputs := []float64{0, -1e-30, -103.9, -110, -111, math.Inf(-1)}
	for range 100_000 {
		inputs = append(inputs, float64(-110*r.Float32()*r.Float32()))
	}
	for _, x := range inputs {
		got, want := exp(x), math.Exp(x)
		if float32(got) != float32(want) || x >= -110 && math.Abs(got/want-1) > 1e-13 {
			t.Fatalf("exp(%v) = %v, want %v", x, got, want)
		}
	}
}
