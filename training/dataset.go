package training

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// A dataset is a corpus that is ready to train on. Close it.
type dataset struct {
	training rowSource
	heldOut  evalSet
	length   int    // of a row
	hash     string // of all its ids
	highest  int32
	stops    []int32 // the tokens that end answers

	trainingTokens, trainingConversations int

	encoding *encoding
}

func (d dataset) close() { d.encoding.close() }

// An encoding turns texts into one model's ids, and holds them until it is closed.
type encoding struct {
	audience
	tok       *tokenizer.Tokenizer
	separator []int32
	length    int
	// date is what a chat template takes for today; it is empty unless one has asked.
	date    string
	closers []func()
}

func (e *encoding) close() {
	for i := 0; e != nil && i < len(e.closers); i++ {
		e.closers[i]()
	}
}

// tell follows the last reading of a text, which would differ if a log that lies among its files grew.
func (e *encoding) tell(text *tokencache.Text, warnings []string) {
	e.say(text.Understood...)
	e.warn(slices.Concat(text.Warnings, warnings)...)
}

func (e *encoding) tokens(ctx context.Context, text *tokencache.Text, heldOutLimit int64) (*tokencache.Tokens, error) {
	tokens, err := text.Tokens(ctx, e.tok, e.separator, heldOutLimit)
	if err == nil {
		e.closers = append(e.closers, tokens.Close)
		e.tell(text, tokens.Warnings)
	}
	return tokens, err
}

// evalSet takes all of a text.
func (e *encoding) evalSet(ctx context.Context, text *tokencache.Text) (evalSet, error) {
	if text.Conversations > 0 {
		rows, err := e.rows(ctx, text)
		if err != nil {
			return evalSet{}, err
		}
		return conversationEvalSet(e.tok, rows, 0), nil
	}
	tokens, err := e.tokens(ctx, text, 0)
	if err != nil {
		return evalSet{}, err
	}
	if all := tokens.Training; all.Len() < 2 || all.PredictedBytes < 1 {
		return evalSet{}, errors.New("the text is too short to score; it takes at least two tokens")
	}
	set := streamEvalSet(tokens.Training, e.length)
	set.hash, set.highest = tokens.Hash, tokens.Highest
	return set, nil
}

func newDataset(ctx context.Context, tok *tokenizer.Tokenizer, shape model.Config, t texts, options Options) (d dataset, err error) {
	e := &encoding{audience: options.audience(), tok: tok, separator: separatorOf(tok, shape), length: options.Config.ContextLength, date: options.saved.Date}
	if t.training.Conversations > 0 {
		d, err = conversationDataset(ctx, e, t, options)
	} else {
		d, err = textDataset(ctx, e, t, options)
	}
	if err == nil && t.validation != nil {
		e.say("Validating on:")
		d.heldOut, err = e.evalSet(ctx, t.validation)
		d.length, d.highest, d.hash = max(d.length, d.heldOut.length), max(d.highest, d.heldOut.highest), d.hash+d.heldOut.hash
	}
	if err != nil {
		e.close()
		return dataset{}, err
	}
	d.encoding = e
	return d, nil
}

func textDataset(ctx context.Context, e *encoding, t texts, options Options) (dataset, error) {
	limit := options.heldOutLimit()
	tokens, err := e.tokens(ctx, t.training, limit)
	if err != nil {
		return dataset{}, err
	}
	training, heldOut := tokens.Training.Len(), tokens.HeldOut.Len()
	capped := options.Init != "" && t.training.Bytes-t.training.TrainingBytes(limit) == limit // so more text would not lengthen it
	switch {
	case t.validation != nil && training <= e.length:
		return dataset{}, fmt.Errorf("the text is too short: it gives %d tokens, and a context of %d needs %d; add text or lower context_length", training, e.length, e.length+1)
	case t.validation == nil && (training <= e.length || heldOut <= e.length && !capped):
		return dataset{}, fmt.Errorf("the text is too short: it gives %d tokens to train on and %d to hold out, and a context of %d needs %d of each; add text or lower context_length",
			training, heldOut, e.length, e.length+1)
	}
	return dataset{
		training: windows{tokens.Training.IDs, e.length, options.Config.Seed}, heldOut: streamEvalSet(tokens.HeldOut, e.length), length: e.length,
		hash: tokens.Hash, highest: tokens.Highest, trainingTokens: training,
	}, nil
}

// checkVocabulary finds a token that the model lacks before a step meets it.
func (d dataset) checkVocabulary(size int) error {
	if int(d.highest) >= size {
		return fmt.Errorf("the tokenizer gives the id %d, but the model has only %d tokens; use the files of one model", d.highest, size)
	}
	return nil
}
