package grammar

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// record is a document of an object's schema, as a tokenizer cuts it.
type record struct {
	grammar *Grammar
	ids     []int32
}

// publishedRecords opens one of llama.cpp's vocabularies, and cuts the written examples that are objects.
func publishedRecords(t testing.TB, name string) (*Vocabulary, []record) {
	t.Helper()
	tok, err := tokenizer.Open(filepath.Join(testenv.LlamaCPP(t), "models", "ggml-vocab-"+name+".gguf"))
	if err != nil {
		t.Fatal(err)
	}
	tokens := make([]string, tok.Size())
	for id := range tokens {
		tokens[id], _ = tok.Token(int32(id))
	}
	eos, _ := tok.EOS()
	var records []record
	for _, e := range writtenExamples(t) {
		for _, document := range e.documents {
			ids, err := tok.EncodePlain(document)
			if err != nil {
				t.Fatal(err)
			}
			if document[0] == '{' {
				records = append(records, record{mustCompile(t, e.schema), append(ids, eos)})
			}
		}
	}
	return NewVocabulary(tokens, tok.IsAdded, []int32{eos}), records
}

func (r record) read(t testing.TB, v *Vocabulary, visit func(m Matcher, step int)) {
	m := v.Start(r.grammar)
	for step, id := range r.ids {
		visit(m, step)
		next, ok := m.Next(id)
		if !ok || !has(m.Mask(), id) {
			t.Fatalf("token %d, %q, is refused", step, v.tokens[id])
		}
		m = next
	}
}

func TestPublishedVocabularies(t *testing.T) {
	for _, name := range []string{"llama-bpe", "llama-spm"} {
		v, records := publishedRecords(t, name)
		for i, r := range records {
			r.read(t, v, func(m Matcher, step int) {
				if (i+step)%29 == 0 {
					checkMask(t, m)
				}
			})
		}
	}
}

// BenchmarkMask empties the cache before each document (cold), before each pass over them (shared), or never (warm).
func BenchmarkMask(b *testing.B) {
	for _, name := range []string{"llama-bpe", "qwen2"} {
		v, records := publishedRecords(b, name)
		for _, mode := range []string{"cold", "shared", "warm"} {
			b.Run(name+"/"+mode, func(b *testing.B) {
				masks := 0
				for b.Loop() {
					for i, r := range records {
						if mode == "cold" || mode == "shared" && i == 0 {
							v.cache.forget()
						}
						r.read(b, v, func(Matcher, int) { masks++ })
					}
				}
				b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(masks), "µs/mask")
			})
		}
	}
}

func BenchmarkFromSchema(b *testing.B) {
	largest := slices.MaxFunc(writtenExamples(b), func(x, y example) int { return len(x.schema) - len(y.schema) })
	for b.Loop() {
		mustCompile(b, largest.schema)
	}
}
