package bpe

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"
	"weak"
)

// distinctWords returns a little over leastCollected bytes of them.
func distinctWords() string {
	random, text := rand.New(rand.NewPCG(1, 2)), make([]byte, leastCollected*9/8)
	for i := range text {
		if text[i] = byte('a' + random.IntN(26)); i%16 == 0 {
			text[i] = ' '
		}
	}
	return string(text)
}

func TestLearningKeepsNeitherTheDocumentsNorMuchGarbage(t *testing.T) {
	text := distinctWords()
	size, held := len(text), weak.Make(unsafe.StringData(text))
	counts := countPreTokens(t.Context(), []string{text})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if _, err := newLearner(t.Context(), counts, 1); err != nil {
		t.Fatal(err)
	}
	runtime.ReadMemStats(&after)
	if held.Value() != nil {
		t.Error("the documents are still in memory")
	}
	if perByte := int(after.TotalAlloc-before.TotalAlloc) / size; perByte > 33 {
		t.Errorf("%d bytes were allocated for each of the words'", perByte)
	}
}
