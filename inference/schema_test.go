package inference

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

var jsonPieces = []string{`{"`, `":`, `","`, `"}`, `true`, `name`, "\xe2\x82", `[1`, `],"`}

func TestEachRowKeepsToItsOwnSchema(t *testing.T) {
	tok := newTokenizer(t, jsonPieces...)
	e := must(NewEngine(seededModel(256), tok, newDevice(t, 1), EngineOptions{}))
	defer e.Close()
	var group sync.WaitGroup
	for i, text := range []string{
		`{"type":"object","properties":{"name":{"type":"string","maxLength":5},"ok":{"type":"boolean"}},"required":["name","ok"],"additionalProperties":false}`,
		`{"type":"array","items":{"type":"integer","minimum":-3,"maximum":120},"minItems":2,"maxItems":4}`,
		`{"type":"integer","minimum":7,"maximum":9000}`,
		`{"enum":["€",null,{"name":[1]}]}`,
	} {
		group.Go(func() {
			compiler := jsonschema.NewCompiler()
			must(0, compiler.AddResource("s.json", must(jsonschema.UnmarshalJSON(strings.NewReader(text)))))
			validator, o := compiler.MustCompile("s.json"), seeded(250)
			o.Schema, o.Temperature, o.Samples, o.TopK = must(NewSchema([]byte(text))), 1.5, 12, 3*i
			plain := must(e.Generate(t.Context(), [][]int32{{'x'}}, o))
			o.Speculate = SpeculateLookup
			if !sameTokens(plain, must(e.Generate(t.Context(), [][]int32{{'x'}}, o))) {
				t.Errorf("%s: guessing changed the tokens", text)
			}
			ended := slices.DeleteFunc(plain, func(r Result) bool { return r.FinishReason != FinishEOS })
			for _, r := range ended {
				if value, err := jsonschema.UnmarshalJSON(strings.NewReader(r.Text)); err != nil || validator.Validate(value) != nil {
					t.Errorf("%s gave %q", text, r.Text)
				}
			}
			if len(ended) < 6 {
				t.Errorf("%s: only %d samples ended", text, len(ended))
			}
		})
	}
	group.Wait()
}

func TestADraftKeepsToTheSchema(t *testing.T) {
	m, tok, o := seededModel(256), newTokenizer(t, jsonPieces...), seeded(200)
	s := newSampler(t, m, tok)
	o.Schema, o.Samples = must(NewSchema([]byte(`{"type":"array","items":{"type":"boolean"},"minItems":5}`))), 3
	want := generate(t, s, o, []int32{'x'})
	must(0, s.UseDraft(m, tok))
	cheapGuesses(s)
	if got := generate(t, s, o, []int32{'x'}); !sameTokens(got, want) || s.Usage().GuessesTaken < s.Usage().Guesses*9/10 || s.Usage().Guesses == 0 {
		t.Errorf("got %v with %+v, want %v", got, s.Usage(), want)
	}
}

// The mask comes before top-k and top-p, which then count only tokens that are allowed.
func TestTheDrawFollowsTheMaskedDistribution(t *testing.T) {
	const draws, temperature = 4000, 1.5
	s := newSampler(t, seededModel(16), newTokenizer(t))
	logits := coldLogits(t, s, []int32{'x'})
	for _, filter := range []struct {
		k int
		p float64
	}{{0, 1}, {4, 1}, {0, 0.7}, {6, 0.8}} {
		kept := []int32{'1', '2', '3', '4', '5', '6', '7', '8', '9', ' ', '\t', '\n', '\r'}
		slices.SortFunc(kept, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
		kept = kept[:cmp.Or(filter.k, len(kept))]
		mass := func(ids ...int32) (sum float64) {
			for _, id := range ids {
				sum += math.Exp(float64(logits[id]) / temperature)
			}
			return sum
		}
		for total := mass(kept...); mass(kept[:len(kept)-1]...) > filter.p*total; {
			kept = kept[:len(kept)-1]
		}

		o, counts := seeded(1), map[int32]float64{}
		o.Schema = must(NewSchema([]byte(`{"enum":[1,2,3,4,5,6,7,8,9]}`)))
		o.Samples, o.Temperature, o.TopK, o.TopP = draws, temperature, filter.k, filter.p
		for _, r := range generate(t, s, o, []int32{'x'}) {
			counts[r.TokenIDs[0]]++
		}
		chiSquare := 0.0
		for _, id := range kept {
			expected := draws * mass(id) / mass(kept...)
			chiSquare += (counts[id] - expected) * (counts[id] - expected) / expected
			delete(counts, id)
		}
		freedom := float64(len(kept) - 1)
		if limit := freedom + 4*math.Sqrt(2*freedom); len(counts) > 0 || !(chiSquare <= limit) {
			t.Errorf("%+v: chi-square is %.1f against %.1f, and these should not have come: %v", filter, chiSquare, limit, counts)
		}
	}
}

func TestWhatASchemaCannotGoWith(t *testing.T) {
	m, schema := seededModel(16), must(NewSchema([]byte(`{"const":true}`)))
	s := newSampler(t, m, newTokenizer(t))
	for want, change := range map[string]func(*Options){
		"stop string":    func(o *Options) { o.Stop = []string{"}"} },
		"be ignored":     func(o *Options) { o.IgnoreEOS = true },
		"from NewSchema": func(o *Options) { o.Schema = new(Schema) },
		"does not allow": func(o *Options) { o.Choose = func(Step) (int32, error) { return 'f', nil } },
	} {
		o := seeded(4)
		o.Schema = schema
		change(&o)
		if _, err := s.Generate(t.Context(), [][]int32{{1}}, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}
