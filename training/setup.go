package training

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// newShape is that of a new model.
func newShape(options Options, tok *tokenizer.Tokenizer) model.Config {
	shape := options.Config.modelConfig()
	if options.Tokenizer == "" || shape.VocabularySize < tok.Size() { // a borrowed vocabulary may be padded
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
func firstModel(ctx context.Context, device *kernels.Device, options Options, t texts, tok *tokenizer.Tokenizer, modelDir string) (m *model.Model, data dataset, err error) {
	shape := newShape(options, tok)
	if options.Init != "" {
		if m, err = openOriginal(modelDir, options, tok); err != nil {
			return nil, dataset{}, err
		}
		options.audience().warn(m.Warnings()...)
		if err = options.Config.checkAgainst(m.Config()); err == nil && options.addsChatML {
			err = makeRoomForChatML(m, tok)
		}
		shape = m.Config()
	}
	if err = cmp.Or(err, options.Config.checkMemory(device, shape)); err == nil {
		data, err = newDataset(ctx, tok, shape, t, options)
	}
	if err = cmp.Or(err, data.checkVocabulary(shape.VocabularySize)); err == nil && m == nil {
		m, err = options.Config.newModel(shape)
	}
	if err == nil {
		err = m.Extend(0, data.stops...)
	}
	if err != nil {
		if data.close(); m != nil {
			_ = m.Close()
		}
		return nil, dataset{}, err
	}
	return m, data, nil
}

// firstState is that of step 0.
func firstState(options Options, t texts, data dataset, shape model.Config) (s state, err error) {
	s = state{
		Config: options.Config, Data: options.Data, TextHash: t.training.Fingerprint, Files: t.training.Manifest,
		TokenHash: data.hash, Date: data.encoding.date,
	}
	if t.validation != nil {
		s.ValidationHash, s.ValidationFiles = t.validation.Fingerprint, t.validation.Manifest
	}
	if options.Init != "" {
		s.Config.VocabularySize = shape.VocabularySize
		s.Init, err = filepath.Abs(options.Init)
	} else if options.Tokenizer != "" {
		s.Tokenizer, err = filepath.Abs(options.Tokenizer)
	}
	var errs [3]error
	s.Data.Paths, errs[0] = absolute(options.Data.Paths)
	s.ValidationPaths, errs[1] = absolute(options.ValidationPaths)
	s.Config, errs[2] = s.Config.forData(data.training.count())
	return s, cmp.Or(err, cmp.Or(errs[:]...))
}

// newRun prepares a run at step 0, and writes nothing in its folder. Close it.
func newRun(ctx context.Context, device *kernels.Device, options Options, t texts, tok *tokenizer.Tokenizer, modelDir string) (*run, Start, error) {
	m, data, err := firstModel(ctx, device, options, t, tok, modelDir)
	if err != nil {
		return nil, Start{}, err
	}
	shape, job := m.Config(), options.job()
	s, err := firstState(options, t, data, shape)
	if s.FrozenHash = frozenHash(m); err == nil {
		err = agreeOnInputs(job, s, m)
	}
	if err != nil {
		data.close()
		_ = m.Close()
		return nil, Start{}, err
	}
	l, err := newLearner(job, device, s.Config, m, data.training, data.length)
	if err != nil {
		data.close()
		return nil, Start{}, err
	}
	r := &run{
		state: s, job: job, dir: options.Dir, tokenizer: tok, learner: l, heldOut: data.heldOut, encoding: data.encoding, onProgress: options.OnProgress,
		checkpoints: newCheckpointer(options.Dir, l, *cmp.Or(options.saves, &defaultSavePolicy)),
	}
	start := Start{
		Config: s.Config, Init: options.Init, Parameters: shape.Parameters(), TrainedParameters: l.parameters(), VocabularySize: shape.VocabularySize,
		Files: t.training.Files, SkippedFiles: t.training.Skipped, Bytes: t.training.Bytes,
		TrainingTokens: data.trainingTokens, HeldOutTokens: data.heldOut.targets, SequenceLength: data.length,
		TrainingConversations: data.trainingConversations, HeldOutConversations: data.heldOut.conversations,
	}
	if t.training.Conversations == 0 {
		start.HeldOutTokens++ // the first, which is not predicted
	}
	return r, start, nil
}
