package grammar

import (
	"math/bits"
	"testing"
)

// byteVocabulary has a token for each byte, then the extra ones, and last an EOS.
func byteVocabulary(extra ...string) *Vocabulary {
	var tokens []string
	for b := range 256 {
		tokens = append(tokens, string([]byte{byte(b)}))
	}
	tokens = append(append(tokens, extra...), "<eos>")
	return NewVocabulary(tokens, nil, []int32{int32(len(tokens) - 1)})
}

func mustCompile(t testing.TB, schema string) *Grammar {
	t.Helper()
	g, err := FromSchema([]byte(schema))
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return g
}

// feed reads text a byte at a time, in a byteVocabulary.
func feed(m Matcher, text string) (Matcher, bool) {
	for _, b := range []byte(text) {
		var ok bool
		if m, ok = m.Next(int32(b)); !ok {
			return m, false
		}
	}
	return m, true
}

func matches(v *Vocabulary, g *Grammar, text string) bool {
	m, ok := feed(v.Start(g), text)
	_, ends := m.Next(v.eos[0])
	return ok && ends
}

func has(mask []uint32, id int32) bool { return mask[id/32]>>(id%32)&1 != 0 }

func allowed(mask []uint32) []int32 {
	var ids []int32
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			ids = append(ids, int32(32*i+bits.TrailingZeros32(word)))
		}
	}
	return ids
}
