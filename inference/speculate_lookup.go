package inference

import "math/bits"

const (
	// lookupCandidates is how many earlier places of a pair of tokens are tried, the latest first.
	lookupCandidates = 32
	// longMatch is the length beyond which a match is no surer.
	longMatch = 16
)

// lookup guesses from the longest earlier match of a row's last tokens.
type lookup struct {
	// latest is where each pair of tokens last ended, and earlier links each place to the one before.
	latest  map[[2]int32]int32
	earlier []int32
	// The length tokens before source are the same as the last ones.
	source, length int
	// rates are for matches of 2, 4, 8 and 16 tokens or more. They learn from every token,
	// guessed or not, so guessing stops and starts again at no cost.
	rates [4]hitRate
}

func newLookup() *lookup {
	return &lookup{latest: map[[2]int32]int32{}, earlier: make([]int32, 2), rates: [4]hitRate{0.2, 0.5, 0.8, 0.9}}
}

func (l *lookup) rate(length int) *hitRate { return &l.rates[bits.Len(uint(min(length, longMatch)))-2] }

func (l *lookup) learn(r *row) {
	tokens := r.tokens
	for end := len(l.earlier); end <= len(tokens); end++ {
		pair := [2]int32(tokens[end-2:])
		l.earlier, l.latest[pair] = append(l.earlier, l.latest[pair]), int32(end)
		if l.length > 0 {
			hit := tokens[l.source] == pair[1]
			if l.rate(l.length).record(hit); hit {
				l.source, l.length = l.source+1, l.length+1
				continue
			}
		}
		if l.length = 0; end > len(tokens)-len(r.drawn) { // the prompt is only indexed
			l.search(tokens[:end])
		}
	}
}

func (l *lookup) search(tokens []int32) {
	end := len(tokens)
	for place, tried := int(l.earlier[end]), 0; place > 0 && tried < lookupCandidates; place, tried = int(l.earlier[place]), tried+1 {
		length := 2
		for length < min(place, longMatch) && tokens[place-length-1] == tokens[end-length-1] {
			length++
		}
		if length > l.length {
			l.source, l.length = place, length
		}
	}
}

func (l *lookup) chance(r *row) float64 {
	if l.length == 0 || !r.canFollow(l.next(r)) {
		return 0
	}
	return float64(*l.rate(l.length + len(r.guesses)))
}

func (l *lookup) next(r *row) int32 {
	at := l.source + len(r.guesses)
	if at >= len(r.tokens) { // a loop repeats the guesses themselves
		return r.guesses[at-len(r.tokens)]
	}
	return r.tokens[at]
}

func (*lookup) release() {}
