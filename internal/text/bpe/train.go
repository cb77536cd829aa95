package bpe

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

const (
	minVocabularySize = 256 + 1
	maxVocabularySize = 1 << 20
)

func Train(ctx context.Context, documents []string, size int) (*Tokenizer, error) {
	if size < minVocabularySize || size > maxVocabularySize {
		return nil, fmt.Errorf("a vocabulary cannot have %d tokens: choose from %d (the bytes and %s) to %d", size, minVocabularySize, endOfText, maxVocabularySize)
	}
	var merges []merge
	if size > minVocabularySize {
		var err error
		if merges, err = learnMerges(ctx, countPreTokens(ctx, documents), size-minVocabularySize); err != nil {
			return nil, err
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Going through the file makes a trained tokenizer the same as a reopened one.
	text := trainedJSON(merges)
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the tokenizer would take more than %d MiB to store: choose a smaller vocabulary", maxFileBytes>>20)
	}
	return FromTrained(text)
}

// FromTrained rebuilds a tokenizer from the Definition of one that Train returned.
func FromTrained(text string) (*Tokenizer, error) {
	t, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("the trained tokenizer: %w", err)
	}
	t.bos, t.eos = int32(t.Size()-1), int32(t.Size()-1)
	t.files = map[string]string{tokenizerfiles.Main: text}
	return t, nil
}

// countPreTokens counts those of two or more bytes. It stops early if ctx ends.
func countPreTokens(ctx context.Context, documents []string) map[string]int64 {
	loadClasses()
	var parts []string
	for _, document := range documents {
		parts = append(parts, cutAtWordEnds(document, parallelPartBytes)...)
	}
	shares := make([]map[string]int64, max(1, min(runtime.GOMAXPROCS(0), len(parts))))
	free := make(chan map[string]int64, len(shares))
	for i := range shares {
		shares[i] = map[string]int64{}
		free <- shares[i]
	}
	var group errgroup.Group
	for batch := range slices.Chunk(parts, len(parts)/(8*len(shares))+1) {
		counts := <-free
		group.Go(func() error {
			defer func() { free <- counts }()
			return countInto(ctx, counts, batch)
		})
	}
	_ = group.Wait() // the caller sees ctx's error
	for _, share := range shares[1:] {
		for piece, count := range share {
			shares[0][piece] += count
		}
	}
	return shares[0]
}

func countInto(ctx context.Context, counts map[string]int64, parts []string) error {
	for _, text := range parts {
		for step := 0; text != ""; step++ {
			if step%cancelInterval == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			n := nextGPT2(text)
			if n > 1 {
				counts[text[:n]]++
			}
			text = text[n:]
		}
	}
	return nil
}
