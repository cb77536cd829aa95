package sampling

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	nan          = float32(math.NaN())
	infinity     = float32(math.Inf(1))
	negativeZero = float32(math.Copysign(0, -1))
)

// The vectors are Random123's known answers for philox4x32 with 10 rounds.
func TestPhiloxKnownAnswers(t *testing.T) {
	const ones = math.MaxUint32
	for _, c := range []struct {
		counter [4]uint32
		key     [2]uint32
		want    [4]uint32
	}{
		{want: [4]uint32{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
		{[4]uint32{ones, ones, ones, ones}, [2]uint32{ones, ones}, [4]uint32{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
		{
			[4]uint32{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
			[2]uint32{0xa4093822, 0x299f31d0},
			[4]uint32{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1},
		},
	} {
		if got := philox(c.counter, c.key); got != c.want {
			t.Errorf("philox(%x, %x) = %x, want %x", c.counter, c.key, got, c.want)
		}
	}
	words := philox([4]uint32{3, 4}, [2]uint32{1, 2})
	if got := Random(2<<32|1, 4<<32|3); got != uint64(words[1])<<32|uint64(words[0]) {
		t.Errorf("Random = %x from the words %x", got, words)
	}
}

// outcomes lists the ids that many draws give, the two extreme ones among them.
func outcomes(t *testing.T, draw func(u uint64) (int32, error)) []int32 {
	t.Helper()
	draws := []uint64{0, math.MaxUint64}
	for seed := range uint64(300) {
		draws = append(draws, Random(seed, 0))
	}
	seen := map[int32]bool{}
	for _, u := range draws {
		id, err := draw(u)
		if err != nil {
			t.Fatal(err)
		}
		seen[id] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestOutcomesFromProbabilities(t *testing.T) {
	uniform := []float32{.25, .25, .25, .25}
	for _, c := range []struct {
		row    []float32
		filter Filter
		want   []int32
	}{
		{[]float32{.4, .3, .2, .1}, Filter{TopK: 2, TopP: .5}, []int32{0}},
		{[]float32{.5, .25, .25}, Filter{TopP: .5}, []int32{0, 1}},
		{[]float32{2, 1, 1}, Filter{TopP: .5}, []int32{0, 1}},
		{[]float32{.1, .6, .3}, Filter{TopP: 0}, []int32{1}},
		{[]float32{.1, .6, .3}, Filter{TopP: 1e-9}, []int32{1}},
		{[]float32{.1, .6, .3}, Filter{TopP: -infinity}, []int32{1}},
		{[]float32{.1, .6, .3}, Filter{TopP: infinity}, []int32{0, 1, 2}},
		{uniform, Filter{TopK: 0, TopP: 1}, []int32{0, 1, 2, 3}},
		{uniform, Filter{TopK: -1, TopP: 1}, []int32{0, 1, 2, 3}},
		{uniform, Filter{TopK: 4, TopP: 1}, []int32{0, 1, 2, 3}},
		{uniform, Filter{TopK: 1 << 30, TopP: 1}, []int32{0, 1, 2, 3}},
		{uniform, Filter{TopP: 1, MinP: 1}, []int32{0, 1, 2, 3}},
		{[]float32{negativeZero, 0, 1, 0}, Filter{TopP: 1}, []int32{2}},
		{[]float32{0, 0, 1, 0}, Filter{TopK: 3, TopP: .99}, []int32{2}},
		{[]float32{.124, .5, .125, .251}, Filter{TopP: 1, MinP: .25}, []int32{1, 2, 3}},
		{[]float32{math.MaxFloat32, 1, math.MaxFloat32}, Filter{TopP: 1}, []int32{0, 2}},
		{[]float32{1e-45, 0, 1e-45}, Filter{TopP: 1}, []int32{0, 2}},
		{[]float32{3}, Filter{TopP: .5}, []int32{0}},
	} {
		var s Scratch
		got := outcomes(t, func(u uint64) (int32, error) { return s.FromProbabilities(c.row, c.filter, u) })
		if !slices.Equal(got, c.want) {
			t.Errorf("%v with %+v gave %v, want %v", c.row, c.filter, got, c.want)
		}
	}
}

func TestOutcomesFromLogits(t *testing.T) {
	for _, c := range []struct {
		row         []float32
		temperature float32
		k           int
		want        []int32
	}{
		{[]float32{1, 7, 7, 0}, 1, 1, []int32{1}},
		{[]float32{5, 3, 3, 1}, 1, 2, []int32{0, 1}},
		{[]float32{1, 7, 7, 0}, 0, 0, []int32{1}},
		{[]float32{1, 1.0000001}, 0, 0, []int32{1}},
		{[]float32{1, 2, 1.9}, 1e-45, 0, []int32{1}},
		{[]float32{1, 2, 3}, 1e30, 2, []int32{1, 2}},
		{[]float32{negativeZero, 0, -1}, 1, 1, []int32{0}},
		{[]float32{Masked, -1e30, Masked, -1e30, Masked}, 1, 3, []int32{1, 3}},
		{[]float32{-math.MaxFloat32, math.MaxFloat32}, 1, 0, []int32{1}},
	} {
		var s Scratch
		got := outcomes(t, func(u uint64) (int32, error) {
			return s.FromLogits(c.row, c.temperature, Filter{TopK: c.k, TopP: 1}, u)
		})
		if !slices.Equal(got, c.want) {
			t.Errorf("%v at temperature %v with k=%d gave %v, want %v", c.row, c.temperature, c.k, got, c.want)
		}
	}
}

// With four values S is 60, and 0.5 has e = 0, so the masses are 2^59 and 2^58.
func TestDrawBoundariesAreExact(t *testing.T) {
	var s Scratch
	for u, want := range map[uint64]int32{1<<62 - 1: 0, 1 << 62: 2, 3<<62 - 1: 2, 3 << 62: 3} {
		if got, err := s.FromProbabilities([]float32{.25, 0, .5, .25}, Filter{TopP: 1}, u); err != nil || got != want {
			t.Errorf("u=%#x gave %d, %v; want %d", u, got, err, want)
		}
	}
	// With two values and a largest of 1, one unit of mass is 2^-60.
	for small, want := range map[float32]int32{0x1p-60: 0, 0x1.fp-61: 1} {
		if got, err := s.FromProbabilities([]float32{small, 1}, Filter{TopP: 1}, 0); err != nil || got != want {
			t.Errorf("the weight %x gave %d, %v; want %d", small, got, err, want)
		}
	}
}

func TestBadLogitsAndSettings(t *testing.T) {
	var s Scratch
	off := Filter{TopP: 1}
	for _, bad := range []float32{nan, infinity} {
		for at := range 100 {
			row := make([]float32, 100)
			row[at] = bad
			if _, err := s.FromLogits(row, 0, off, 0); err == nil {
				t.Errorf("%v at %d was accepted", bad, at)
			}
		}
	}
	for _, c := range []struct {
		row         []float32
		temperature float32
		filter      Filter
		want        string
	}{
		{[]float32{Masked, Masked}, 1, off, "masked"},
		{nil, 1, off, "a row must hold"},
		{[]float32{1}, -1, off, "temperature"},
		{[]float32{1}, nan, off, "temperature"},
		{[]float32{1}, infinity, off, "temperature"},
		{[]float32{1}, 1, Filter{TopP: nan}, "top-p"},
		{[]float32{1}, 1, Filter{MinP: 1.5}, "min-p"},
		{[]float32{1}, 1, Filter{MinP: nan}, "min-p"},
	} {
		if _, err := s.FromLogits(c.row, c.temperature, c.filter, 0); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestPenalize(t *testing.T) {
	var s Scratch
	for range 2 {
		logits := []float32{4, -3, 0, 5, Masked}
		s.Penalize(logits, []int32{0, 1, 0, 2, 1, 4}, 2)
		if want := []float32{2, -6, 0, 5, Masked}; !slices.Equal(logits, want) {
			t.Errorf("got %v, want %v", logits, want)
		}
	}
}

func TestLogSumExp(t *testing.T) {
	if got, want := LogSumExp([]float32{1000, Masked, 1000, 1000}), 1000+math.Log(3); math.Abs(got-want) > 1e-9 {
		t.Errorf("got %v, want %v", got, want)
	}
}

var filters = map[string]Filter{
	"top-k=50":     {TopK: 50, TopP: .9},
	"top-k=1000":   {TopK: 1000, TopP: .9},
	"top-k=100000": {TopK: 100_000, TopP: .9},
	"top-p":        {TopP: .9},
	"none":         {TopP: 1},
}

func qwenSizedLogits() []float32 {
	r := rand.New(rand.NewPCG(3, 4))
	logits := make([]float32, 151_936)
	for i := range logits {
		logits[i] = float32(4 * r.NormFloat64())
	}
	return logits
}

func TestNoAllocation(t *testing.T) {
	var s Scratch
	logits := qwenSizedLogits()
	for name, f := range filters {
		f.MinP = .01
		allocations := testing.AllocsPerRun(2, func() {
			s.Penalize(logits, []int32{1, 2}, 1.1)
			if _, err := s.FromLogits(logits, .8, f, Random(1, 2)); err != nil {
				t.Fatal(err)
			}
		})
		if allocations > 0 {
			t.Errorf("%s allocates %v times", name, allocations)
		}
	}
}

func BenchmarkFromLogits(b *testing.B) {
	logits := qwenSizedLogits()
	for _, name := range slices.Sorted(maps.Keys(filters)) {
		b.Run(name, func(b *testing.B) {
			var s Scratch
			for position := uint64(0); b.Loop(); position++ {
				if _, err := s.FromLogits(logits, .8, filters[name], Random(1, position)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
