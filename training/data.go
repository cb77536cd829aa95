package training

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// maxFineTuneHeldOut, in bytes, keeps validation from outlasting a short run of a large model.
const maxFineTuneHeldOut = 64 << 10

// Data names the text to learn from or to score.
type Data struct {
	// Paths are text files, folders, JSON Lines and Parquet files, plain or packed with
	// gzip or zstd. [Evaluate] and fine-tuning also take JSON Lines of "messages".
	// For a new model, none means the Go installation's own source.
	Paths []string `json:"paths"`
	// Encoding is that of files with no byte order mark; empty means UTF-8.
	Encoding string `json:"encoding"`
	// TextField is the field or column that holds a record's text; empty means "text".
	TextField string `json:"text_field,omitzero"`
}

func (d Data) open(ctx context.Context, conversations bool) (*corpus.Text, error) {
	if len(d.Paths) == 0 {
		return corpus.GoSource(ctx)
	}
	files, err := corpus.Open(ctx, d.Paths, corpus.Options{
		Encoding: d.Encoding, TextField: d.TextField, Conversations: conversations,
		Ignore: func(path string) bool { return isRunFile(path) || tokencache.IsDir(path) },
	})
	if errors.Is(err, textfile.ErrUnknownEncoding) {
		err = optionError{err}
	}
	return files, err
}

// read summarises the run's text, and samples it if a tokenizer is to learn from it.
func (o Options) read(ctx context.Context, sampled bool) (*tokencache.Text, error) {
	files, err := o.Data.open(ctx, o.Init != "")
	if err != nil {
		return nil, err
	}
	return tokencache.Read(ctx, files, tokencache.Options{Sampled: sampled, Follower: !o.job().Leads(), Progress: o.OnPrepare})
}

// absolute is d as it can be read from any working directory.
func (d Data) absolute() (Data, error) {
	result := d
	result.Paths = nil
	for _, path := range d.Paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return Data{}, err
		}
		result.Paths = append(result.Paths, path)
	}
	return result, nil
}

// endOfText is the tokenizer's EOS, or nothing if it has none.
func endOfText(tok *tokenizer.Tokenizer) []int32 {
	if eos, ok := tok.EOS(); ok {
		return []int32{eos}
	}
	return nil
}

// separatorOf is the tokenizer's EOS, or else the model's first, or nothing.
func separatorOf(tok *tokenizer.Tokenizer, shape model.Config) []int32 {
	ids := append(endOfText(tok), shape.EOS...)
	return ids[:min(len(ids), 1)]
}

// A dataset is a corpus that is ready to train on.
type dataset struct {
	training rowSource
	heldOut  evalSet
	length   int    // of a row
	hash     string // of all its ids
	highest  int32

	trainingTokens, heldOutTokens int
	conversations                 []row              // the held-out ones last
	tokens                        *tokencache.Tokens // of a text; to be closed
}

func newDataset(ctx context.Context, tok *tokenizer.Tokenizer, shape model.Config, text *tokencache.Text, options Options) (dataset, error) {
	length, seed := options.Config.ContextLength, options.Config.Seed
	if options.rows != nil {
		return conversationDataset(tok, options.rows, seed)
	}
	if len(text.Conversations) > 0 {
		rows, err := encodeConversations(ctx, tok, text.Corpus, length, options.OnWarning)
		if err != nil {
			return dataset{}, err
		}
		return conversationDataset(tok, rows, seed)
	}
	limit := int64(corpus.MaxHeldOut)
	if options.Init != "" {
		limit = maxFineTuneHeldOut
	}
	tokens, err := text.Tokens(ctx, tok, separatorOf(tok, shape), limit)
	if err != nil {
		return dataset{}, err
	}
	training, heldOut := tokens.Training.Len(), tokens.HeldOut.Len()
	capped := options.Init != "" && text.Bytes-text.TrainingBytes(limit) == limit // so more text would not lengthen it
	if training <= length || heldOut <= length && !capped {
		tokens.Close()
		return dataset{}, fmt.Errorf("the text is too short: it gives %d tokens to train on and %d to hold out, and a context of %d needs %d of each; add text or lower context_length",
			training, heldOut, length, length+1)
	}
	return dataset{
		training: windows{tokens.Training.IDs, length, seed}, heldOut: streamEvalSet(tokens.HeldOut, length), length: length,
		hash: tokens.Hash, highest: tokens.Highest, trainingTokens: training, heldOutTokens: heldOut, tokens: tokens,
	}, nil
}

// checkVocabulary finds a token that the model lacks before a step meets it.
func (d dataset) checkVocabulary(size int) error {
	if int(d.highest) >= size {
		return fmt.Errorf("the tokenizer gives the id %d, but the model has only %d tokens; use the files of one model", d.highest, size)
	}
	return nil
}
