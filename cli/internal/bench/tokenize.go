package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// EncodingSpeed describes one pass over a text.
type EncodingSpeed struct {
	MegabytesPerSecond float64 `json:"megabytes_per_second"`
	Bytes              int     `json:"bytes"`
	Tokens             int     `json:"tokens"`
}

// ReadText refuses a file whose tokens might not fit in memory.
func ReadText(path string) (string, error) {
	// A byte may become an id of four, and the ids are held twice.
	most := hostmemory.Limit() / 10
	switch info, err := os.Stat(path); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular() || info.Size() == 0:
		return "", fmt.Errorf("%q is empty or not a regular file; name a file of text", path)
	case most > 0 && info.Size() > most:
		return "", fmt.Errorf("%q is over %s, a tenth of this machine's memory; time a part of it", path, human.Bytes(most))
	}
	data, err := os.ReadFile(path)
	return string(data), err
}

// TimeEncoding encodes text once.
func TimeEncoding(t *tokenizer.Tokenizer, text string) (EncodingSpeed, error) {
	runtime.GC() // or the garbage of reading is collected on the clock
	start := time.Now()
	ids, err := t.EncodePlain(text)
	return EncodingSpeed{float64(len(text)) / 1e6 / max(time.Since(start), 1).Seconds(), len(text), len(ids)}, err
}

// syntheticText draws words by Zipf's law, so that rare ones keep coming as they do in prose.
func syntheticText(bytes int) string {
	const consonants, vowels = "tnsrhldcmfpg", "eaoiu"
	random := rand.New(rand.NewPCG(1, 1))
	ranks := rand.NewZipf(random, 1.1, 2, 1<<18)
	separators := append(slices.Repeat([]string{" "}, 12), ", ", ". ", ".\n")
	var text strings.Builder
	for text.Len() < bytes {
		for rank := int(ranks.Uint64()) + 1; rank > 0; rank /= len(consonants) * len(vowels) {
			text.WriteByte(consonants[rank%len(consonants)])
			text.WriteByte(vowels[rank/len(consonants)%len(vowels)])
		}
		text.WriteString(separators[random.IntN(len(separators))])
	}
	return text.String()[:bytes]
}
