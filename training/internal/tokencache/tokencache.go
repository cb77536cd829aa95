// Package tokencache turns a corpus into token ids once, in memory that does not grow
// with it, and keeps the result on disk for later runs and other processes.
//
// The central type is [Text]. Three things are kept: a text's summary, under the
// stamp of its files; and a tokenizer and ids, under the text's fingerprint. A small
// text goes the same way, but into memory. Anything kept may be deleted at any time.
package tokencache

import (
	"context"
	"fmt"
	"io"
	"runtime"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// leastKept is the size of a text, in bytes, from which on it is worth keeping.
const leastKept = 4 << 20

// Progress hears that done of total bytes of a stage are behind. With a total of 0,
// stage is a sentence to show once.
type Progress func(stage string, done, total int64)

// Text is a corpus that has been read through, now or by an earlier run.
type Text struct {
	corpus.Summary
	Options
	files  *corpus.Text
	sample *corpus.Sample // nil unless the files have just been read
}

// Options say how to [Read].
type Options struct {
	// Sampled spares a call of [Text.Tokenizer] from reading the files again.
	Sampled bool
	// Follower lets another process be the one that prepares, as this one shows no progress.
	Follower bool
	// ParseSpecial turns the text of special tokens into those tokens.
	ParseSpecial bool
	Progress     Progress
}

func (t *Text) progress(stage string, done, total int64) {
	if t.Progress != nil {
		t.Progress(stage, done, total)
	}
}

// Read summarises files, and closes them when it fails or the result is closed.
func Read(ctx context.Context, files *corpus.Text, options Options) (*Text, error) {
	t := &Text{Options: options, files: files}
	if err := t.summarise(ctx, options.Sampled); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close leaves the [Tokens] usable.
func (t *Text) Close() {
	t.files.Close()
	t.sample = nil
}

func (t *Text) summaryKey() key { return newKey("text", t.files.Stamp) }

func (t *Text) summarise(ctx context.Context, sampled bool) (err error) {
	if t.files.Stamp == "" {
		t.Summary, err = t.files.Scan(ctx, t.survey(sampled))
		return err
	}
	k, large := t.summaryKey(), t.files.StoredBytes >= leastKept
	if k.load(&t.Summary) {
		return nil
	}
	if large {
		// The next stage reports a broken cache.
		if unlock, err := t.lock(ctx, k); err == nil {
			defer unlock()
		}
		if k.load(&t.Summary) {
			return nil
		}
	}
	if large || t.files.StoredBytes >= leastKept/16 { // it may unpack to a large text
		t.files.Settle()
	}
	if t.Summary, err = t.files.Scan(ctx, t.survey(sampled)); err != nil {
		return err
	}
	if large || t.isKept() {
		_ = k.store(func(io.Writer) (any, error) { return t.Summary, nil }) // likewise
	}
	return nil
}

func (t *Text) isKept() bool { return t.Bytes >= leastKept }

func (t *Text) survey(sampled bool) corpus.Visitor {
	visit := corpus.Visitor{Progress: t.stage("reading")}
	if sampled {
		sample := corpus.NewSample(corpus.SampleBytes)
		t.sample, visit.Piece, visit.Conversation = sample, sample.Add, sample.AddConversation
	}
	return visit
}

func (t *Text) stage(name string) func(done int64) {
	return func(done int64) { t.progress(name, done, max(t.files.StoredBytes, 1)) }
}

// rescan keeps one text's results from being stored under another's fingerprint.
func (t *Text) rescan(ctx context.Context, visit corpus.Visitor) error {
	again, err := t.files.Scan(ctx, visit)
	if err != nil || again.Fingerprint == t.Fingerprint {
		return err
	}
	t.summaryKey().forget()
	return fmt.Errorf("the data changed while it was being read%s; try again once nothing is writing to it", t.Manifest.Changes(again.Manifest))
}

// Tokenizer returns one of up to size tokens that has learnt from a sample of the
// text, without its end: the last tenth, up to heldOutLimit bytes.
func (t *Text) Tokenizer(ctx context.Context, size int, heldOutLimit int64) (*tokenizer.Tokenizer, error) {
	defer func() { t.sample = nil }()
	if !t.isKept() {
		return t.learn(ctx, size, heldOutLimit)
	}
	k := newKey("tokenizer", t.Fingerprint, size, heldOutLimit, t.ParseSpecial)
	var definition string
	err := t.ensure(ctx, k, func() bool { return k.load(&definition) }, func(io.Writer) (any, error) {
		learned, err := t.learn(ctx, size, heldOutLimit)
		if err != nil {
			return nil, err
		}
		return (*bpe.Tokenizer)(learned).Definition(), nil
	})
	if err != nil {
		return nil, err
	}
	learned, err := bpe.FromTrained(definition)
	return (*tokenizer.Tokenizer)(learned), err
}

func (t *Text) learn(ctx context.Context, size int, heldOutLimit int64) (*tokenizer.Tokenizer, error) {
	if t.sample == nil {
		if err := t.rescan(ctx, t.survey(true)); err != nil {
			return nil, err
		}
	}
	documents := t.sample.Documents(t.TrainingBytes(heldOutLimit))
	if t.sample = nil; t.isKept() {
		var bytes int64
		for _, document := range documents {
			bytes += int64(len(document))
		}
		t.progress(fmt.Sprintf("Learning a tokenizer from %s of the text.", human.Bytes(bytes)), 0, 0)
		defer runtime.GC() // or tokenizing would pile its garbage on what learning leaves
	}
	if t.ParseSpecial {
		documents = bpe.SplitAtEndOfText(documents)
	}
	return tokenizer.Train(ctx, documents, tokenizer.TrainOptions{VocabularySize: size})
}
