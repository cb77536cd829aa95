package grammar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
)

// awkwardVocabulary has tokens that span JSON's parts and that hold parts of characters, and some twice.
func awkwardVocabulary() *Vocabulary {
	return byteVocabulary(`a`, `"`, ``, `ab`, `abc`, `aaaaaaa`, `name`, `":`, `":"`, `","`, `",`, `"}`, `"]`, `a"`, `ab":`, `b",`, `é"`, `{"`, `{"a`, `["`,
		`""`, `"a"`, `},`, `}}`, `]}`, `[]`, `{}`, ` "`, ` {`, `  `, "\n  ", ",\n", "\"\n}", "a\n", `\"`, `\n`, `a\`, `\u`, `\ud83d`, `\ude00`, `00`, `12`, `-1`, `.5`, `1,`,
		`0}`, `true`, `null`, `null,`, `é`, `éé`, `😀`, "\xf0\x9f", "\x98\x80", "\x80\"", "\xa9a", "a\xc3", "a\xed\xa0", "\xe0\x80", "\ufffd")
}

// wander draws tokens from the masks, and tires after a while so that most texts end.
func wander(t testing.TB, v *Vocabulary, g *Grammar, r *rand.Rand, visit func(m Matcher)) (text string, ended bool) {
	t.Helper()
	m, patience := v.Start(g), r.IntN(60)
	for step := range 1500 {
		if visit != nil {
			visit(m)
		}
		ids := allowed(m.Mask())
		if len(ids) == 0 {
			t.Fatalf("a dead end after %q", text)
		}
		id := pick(r, ids...)
		if step > patience || r.IntN(4) == 0 {
			if closers := slices.DeleteFunc(ids, func(id int32) bool { return !strings.Contains(`"]},:@<eos>`, v.tokens[id]) }); len(closers) > 0 && r.IntN(8) > 0 {
				id = pick(r, closers...)
			}
		}
		var ok bool
		if m, ok = m.Next(id); !ok {
			t.Fatalf("after %q the mask has %q, which Next refuses", text, v.tokens[id])
		}
		if id == v.eos[0] {
			return text, true
		}
		text += v.tokens[id]
	}
	return text, false
}

func TestWalksThroughMasksValidate(t *testing.T) {
	v, r := awkwardVocabulary(), rand.New(rand.NewPCG(3, 4))
	for _, e := range corpus(t) {
		g := mustCompile(t, e.schema)
		validate, err := newValidator(e.schema)
		if err != nil {
			t.Fatal(err)
		}
		endings := 0
		for try := 0; endings < 6 && try < 40; try++ {
			if text, ended := wander(t, v, g, r, nil); ended {
				endings++
				if err := validate(text); err != nil || !utf8.ValidString(text) {
					t.Errorf("%s gave %q: %v", e.schema, text, err)
				}
			}
		}
		if endings == 0 {
			t.Errorf("no walk of %s ended", e.schema)
		}
	}
}

func TestValidDocumentsPassHoweverCut(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for _, e := range corpus(t) {
		var pieces []string
		var cuts [][]int32
		for _, document := range slices.Repeat(e.documents, 3) {
			var ids []int32
			for document != "" {
				n := min(1+r.IntN(7), len(document))
				ids, pieces, document = append(ids, int32(256+len(pieces))), append(pieces, document[:n]), document[n:]
			}
			cuts = append(cuts, ids)
		}
		v, g := byteVocabulary(pieces...), mustCompile(t, e.schema)
		for i, ids := range cuts {
			m := v.Start(g)
			for _, id := range append(ids, v.eos[0]) {
				next, ok := m.Next(id)
				if !ok || !has(m.Mask(), id) {
					t.Fatalf("%s refuses %q in %s", e.schema, v.tokens[id], e.documents[i%len(e.documents)])
				}
				m = next
			}
		}
	}
}

func checkMask(t testing.TB, m Matcher) {
	t.Helper()
	mask := m.Mask()
	for id, text := range m.vocabulary.tokens {
		if _, ok := m.Next(int32(id)); ok != has(mask, int32(id)) {
			t.Fatalf("Next gives %v for %q, and the mask does not", ok, text)
		}
	}
}

func TestMasksEqualTryingEveryToken(t *testing.T) {
	v, r := awkwardVocabulary(), rand.New(rand.NewPCG(7, 8))
	for _, e := range corpus(t) {
		wander(t, v, mustCompile(t, e.schema), r, func(m Matcher) { checkMask(t, m) })
	}
}

// The validator sorts every short text over a small alphabet, which holds all that these schemas take.
func TestMasksEqualBruteForce(t *testing.T) {
	for _, test := range []struct {
		schema, alphabet string
		longest          int
	}{
		{`{"type":"integer","minimum":7,"exclusiveMaximum":2071}`, "01278", 5},
		{`{"type":"integer","minimum":-120,"maximum":-2}`, "-0123", 5},
		{`{"type":"string","minLength":1,"maxLength":3}`, `"ab`, 6},
		{`{"type":"string","pattern":"^(ab|bbb)+a?$","minLength":4,"maxLength":5}`, `"ab`, 8},
		{`{"anyOf":[{"type":"string","pattern":"ab","maxLength":4},{"enum":["b","bbbbb"]}]}`, `"ab`, 8},
		{`{"type":"array","prefixItems":[{"enum":[1,11]}],"items":{"const":1},"maxItems":2}`, "[],1", 7},
	} {
		validate, err := newValidator(test.schema)
		if err != nil {
			t.Fatal(err)
		}
		texts, valid, prefixes := []string{""}, map[string]bool{}, map[string]bool{}
		var tokens []string
		for i := 0; i < len(texts); i++ {
			text := texts[i]
			if valid[text] = validate(text) == nil; valid[text] {
				for n := range len(text) + 1 {
					prefixes[text[:n]] = true
				}
			}
			if len(text) <= 3 {
				tokens = append(tokens, text)
			}
			for _, letter := range test.alphabet {
				if len(text) < test.longest {
					texts = append(texts, text+string(letter))
				}
			}
		}
		v := NewVocabulary(tokens, nil, []int32{0})
		for prefix := range prefixes {
			m := v.Start(mustCompile(t, test.schema))
			for _, letter := range prefix {
				m, _ = m.Next(int32(slices.Index(tokens, string(letter))))
			}
			for id, token := range tokens {
				if want := id == 0 && valid[prefix] || id > 0 && prefixes[prefix+token]; has(m.Mask(), int32(id)) != want {
					t.Fatalf("%s: %q after %q: want %v", test.schema, token, prefix, want)
				}
			}
		}
	}
}

func TestComposition(t *testing.T) {
	tokens := []string{"<eos>", "<call>", "</think>", "<pad>", "<", "call>", "/think>", "/think>{", "a", "{", "}", "\"", ":", "\n", "}\n"}
	v := NewVocabulary(tokens, func(id int32) bool { return id < 4 }, []int32{0})
	call := Sequence(Literal("<call>\n"), AnyObject(), Spaces())
	for i, test := range []struct {
		grammar        *Grammar
		takes, refuses string
	}{
		{Repeat(call, 1, 2), "<call> \n { }\n <eos>¦< call> \n { } <call> \n { } <eos>", "<eos>¦<pad>¦<call> \n { \" <call>¦<call> \n { } <call> \n { } <"},
		{Sequence(Until("</think>"), AnyObject()), "a < </think> { } <eos>¦< < /think>{ }", "a <eos>¦<pad>¦</think> a¦< /think> </think>"},
		{Choice(Token(3), Sequence(Token(8), Token(1)), Token(99)), "<pad> <eos>¦a <call> <eos>", "<call>¦a <¦a <eos>"},
		{Repeat(Repeat(Literal("a"), 0, 1), 2, -1), "<eos>¦a a a <eos>", "{"},
		{Sequence(Literal("a"), Choice()), "", "a¦<eos>"},
	} {
		for want, texts := range map[bool]string{true: test.takes, false: test.refuses} {
			for text := range strings.SplitSeq(texts, "¦") {
				m, words := v.Start(test.grammar), strings.Split(text, " ")
				for j, word := range words {
					checkMask(t, m)
					var ok bool
					if m, ok = m.Next(int32(slices.Index(tokens, word))); text != "" && ok != (want || j < len(words)-1) {
						t.Errorf("grammar %d, word %d of %q: got %v", i, j, text, ok)
					}
				}
			}
		}
	}
}

func TestFinishedAndWhiteSpace(t *testing.T) {
	v, g := byteVocabulary(), mustCompile(t, `{"type":["object","integer"]}`)
	for text, want := range map[string]bool{"": false, "{": false, "{}": true, "1": false, "0": true} {
		if m, _ := feed(v.Start(g), text); m.Finished() != want {
			t.Errorf("finished after %q: want %v", text, want)
		}
	}
	for gap, want := range map[string]bool{strings.Repeat(" ", 64): true, strings.Repeat(" ", 65): false, "\r\n\r\n\t": true, "\n\n\n": false} {
		if matches(v, g, gap+"{"+gap+"}") != want {
			t.Errorf("a gap of %q: want %v", gap, want)
		}
	}
}

func TestEqualSchemasShareMasksAndAllocateNothing(t *testing.T) {
	const schema = `{"type":"array","items":{"type":"string"}}`
	v := awkwardVocabulary()
	read := func(g *Grammar) {
		m := v.Start(g)
		for _, b := range []byte(`["ab", "c"]`) {
			m.Mask()
			m, _ = m.Next(int32(b))
		}
	}
	read(mustCompile(t, schema))
	used, again := v.cache.used, mustCompile(t, schema)
	if allocations := testing.AllocsPerRun(3, func() { read(again) }); allocations != 0 || v.cache.used != used {
		t.Errorf("%v allocations, and the cache went from %d to %d bytes", allocations, used, v.cache.used)
	}
}

func TestMatchersOutliveASmallSharedCache(t *testing.T) {
	const limit = 64 << 10
	roomy, cramped := awkwardVocabulary(), awkwardVocabulary()
	cramped.cache.limit = limit
	var group sync.WaitGroup
	for i, e := range writtenExamples(t)[:6] {
		g := mustCompile(t, e.schema)
		group.Go(func() {
			want, _ := wander(t, roomy, g, rand.New(rand.NewPCG(9, uint64(i))), nil)
			if got, _ := wander(t, cramped, g, rand.New(rand.NewPCG(9, uint64(i))), nil); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	if group.Wait(); cramped.cache.used > 2*limit || roomy.cache.used < 4*limit {
		t.Errorf("the caches hold %d and %d bytes", cramped.cache.used, roomy.cache.used)
	}
}

// Each level can be read in four ways until it closes, so a list of stacks would have 4^40 of them.
func TestAmbiguityDoesNotMultiply(t *testing.T) {
	const branch = `{"type":"array","prefixItems":[{"type":"string","pattern":"a|%[1]d"},{"$ref":"#"},{"const":%[1]d}],"items":false}`
	v := awkwardVocabulary()
	m := v.Start(mustCompile(t, `{"anyOf":[`+numbered(4, branch)+`]}`))
	for _, part := range slices.Concat(slices.Repeat([]string{`["`, `a`, `",`}, 40), []string{"[]"}, slices.Repeat([]string{",2]", "]"}, 20)) {
		before := v.cache.lastID
		var ok bool
		m.Mask()
		if m, ok = feed(m, part); !ok || v.cache.lastID-before > 50_000 {
			t.Fatalf("%q: taken %v, with %d new terms", part, ok, v.cache.lastID-before)
		}
	}
	if !m.Finished() {
		t.Error("the text is not finished")
	}
}

func TestAMaskThatTakesTooLongIsGivenUp(t *testing.T) {
	const branch = `{"type":"array","prefixItems":[{"type":"string","pattern":"a|%[1]d"},{"$ref":"#"},{"const":%[1]d}],"items":false}`
	var words []string
	for i := range 3000 {
		words = append(words, fmt.Sprint(i), fmt.Sprintf(`%d",["%d`, i, i))
	}
	v := byteVocabulary(words...)
	m := v.Start(mustCompile(t, `{"anyOf":[`+numbered(100, branch)+`]}`))
	if m, _ = feed(m, strings.Repeat(`["a",`, 30)+`["`); m.Mask() != nil || v.cache.work > 3*mostWork {
		t.Errorf("a mask took %d steps", v.cache.work)
	}
	// What was left half done must not be taken for whole.
	m, _ = feed(v.Start(mustCompile(t, `{"type":"array","items":{"type":"string"}}`)), `["`)
	checkMask(t, m)
}

func FuzzSchema(f *testing.F) {
	for i, test := range keywordCases {
		f.Add(test.schema, uint64(i))
	}
	v := awkwardVocabulary()
	f.Fuzz(func(t *testing.T, schema string, seed uint64) {
		g, err := FromSchema([]byte(schema))
		if err != nil {
			return
		}
		text, ended := wander(t, v, g, rand.New(rand.NewPCG(seed, 0)), nil)
		if validate, err := newValidator(schema); ended && err == nil {
			if err := validate(text); err != nil {
				t.Fatalf("%s gave %q: %v", schema, text, err)
			}
		}
	})
}
