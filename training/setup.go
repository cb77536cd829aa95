package training

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// newShape is that of a new model.
func newShape(options Options, tok *tokenizer.Tokenizer) model.Config {
	shape := options.Config.modelConfig()
	if options.Tokenizer == "" { // a borrowed vocabulary may be padded
		shape.VocabularySize = tok.Size()
	}
	shape.EOS = endOfText(tok)
	if bos, ok := tok.BOS(); ok {
		shape.BOS = []int32{bos}
	}
	return shape
}

// firstModel returns a fine-tune's model from modelDir, or else a new one, with its
// data. The checks come before the long work, and new weights after it.
func firstModel(ctx context.Context, device *kernels.Device, options Options, text *tokencache.Text, tok *tokenizer.Tokenizer, modelDir string) (*model.Model, dataset, error) {
	var m *model.Model
	var data dataset
	var err error
	shape := newShape(options, tok)
	if options.Init != "" {
		if m, err = model.Open(modelDir, model.Options{}); err != nil {
			return nil, dataset{}, err
		}
		shape = m.Config()
		err = options.Config.checkAgainst(shape)
	}
	if err = cmp.Or(err, checkMemory(device, shape)); err == nil {
		data, err = newDataset(ctx, tok, shape, text, options)
	}
	if err = cmp.Or(err, data.checkVocabulary(shape.VocabularySize)); err == nil && m == nil {
		m, err = model.New(shape, options.Config.Seed)
	}
	if err != nil {
		if data.tokens.Close(); m != nil {
			_ = m.Close()
		}
		return nil, dataset{}, err
	}
	return m, data, nil
}

// newRun prepares a run at step 0, and writes nothing in its folder. Close it.
func newRun(ctx context.Context, device *kernels.Device, options Options, text *tokencache.Text, tok *tokenizer.Tokenizer, modelDir string) (*run, Start, error) {
	s := state{Config: options.Config, TextHash: text.Fingerprint}
	var err error
	if s.Data, err = options.Data.absolute(); err == nil && options.Init != "" {
		s.Init, err = filepath.Abs(options.Init)
	} else if err == nil && options.Tokenizer != "" {
		s.Tokenizer, err = filepath.Abs(options.Tokenizer)
	}
	if err != nil {
		return nil, Start{}, err
	}
	m, data, err := firstModel(ctx, device, options, text, tok, modelDir)
	if err != nil {
		return nil, Start{}, err
	}
	shape := m.Config()
	s.TokenHash, s.rows = data.hash, data.conversations
	job := options.job()
	if err := agreeOnInputs(job, s, m); err != nil {
		data.tokens.Close()
		_ = m.Close()
		return nil, Start{}, err
	}
	l, err := newLearner(job, device, s.Config, m, data.training, data.length)
	if err != nil {
		data.tokens.Close()
		return nil, Start{}, err
	}
	r := &run{
		state: s, job: job, dir: options.Dir, tokenizer: tok, learner: l, heldOut: data.heldOut, tokens: data.tokens, onProgress: options.OnProgress,
		checkpoints: newCheckpointer(options.Dir, l, *cmp.Or(options.saves, &defaultSavePolicy)),
	}
	start := Start{
		Config: s.Config, Init: options.Init, Parameters: shape.Parameters(), VocabularySize: shape.VocabularySize,
		Files: text.Files, SkippedFiles: text.Skipped, Bytes: text.Bytes,
		TrainingTokens: data.trainingTokens, HeldOutTokens: data.heldOutTokens, SequenceLength: data.length,
	}
	if heldOut := data.heldOut.rows; s.rows != nil {
		start.TrainingConversations, start.HeldOutConversations = len(s.rows)-heldOut, heldOut
	}
	return r, start, nil
}
