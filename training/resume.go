package training

import (
	"cmp"
	"context"
	"fmt"

	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// Saved returns the Config, Init, Tokenizer, Data, ValidationPaths and Dir of the run in dir.
func Saved(dir string) (Options, error) {
	s, err := readState(dir)
	return Options{Config: s.Config, Init: s.Init, Tokenizer: s.Tokenizer, Data: s.Data, ValidationPaths: s.ValidationPaths, Dir: dir}, err
}

// Resume continues the run in options.Dir from its last checkpoint, and is
// otherwise like [Train]. For a finished run that options.Steps does not lengthen,
// it returns the Result at once, without calling OnStart.
func Resume(ctx context.Context, device *kernels.Device, options Options) (Result, error) {
	dir, job := options.Dir, options.job()
	if err := options.check(device); err != nil {
		return Result{}, err
	}
	if job.Leads() && holds(dir, stateFile) { // otherwise leave no lock file behind
		unlock, err := lockFolder(dir)
		if err != nil {
			return Result{}, err
		}
		defer unlock()
	}
	saved, err := readState(dir)
	if err != nil {
		return Result{}, err
	}
	if options.Init != "" && saved.Init == "" {
		return Result{}, badOption("the run in %s is not a fine-tune; resume it without --init, or start a new one", dir)
	}
	if options.Tokenizer != "" && saved.Tokenizer == "" {
		return Result{}, badOption("the run in %s did not begin with --tokenizer; resume it without that, or start a new one", dir)
	}
	if difference := saved.departure(options); difference != "" {
		return Result{}, badOption("the run in %s has %s; resume it as it is, lengthen it with --steps, or start a new one", dir, difference)
	}
	planned, err := saved.withSteps(options.Steps, dir)
	if err != nil {
		return Result{}, err
	}
	if err := verifyState(dir); err != nil {
		return Result{}, err
	}
	if err := agreeOnPlan(job, device, runSpec{Config: planned.Config, Resumes: true, Step: saved.Step}); err != nil {
		return Result{}, err
	}
	if planned.finished() {
		return saved.result(), nil
	}
	r, start, err := reopenRun(ctx, device, options, planned)
	if err != nil {
		return Result{}, err
	}
	defer r.close()
	if err := saved.restore(dir, r.learner); err != nil {
		return Result{}, err
	}
	if job.Leads() {
		if err = rewindRecords(dir, r.Recorded); err == nil && planned.Config != saved.Config {
			err = r.checkpoints.save(&r.state) // so that the new length outlives a kill
		}
		if err != nil {
			return Result{}, explainSave(err)
		}
	}
	if planned.Config != saved.Config {
		options.audience().say(r.describeRate(saved.Config.Steps))
	}
	if options.OnStart != nil {
		options.OnStart(start)
	}
	return r.finish(ctx)
}

// departure describes what options would change of the run, if anything. The first command may be repeated.
func (s *state) departure(options Options) string {
	switch asked := options.Data; {
	case len(options.ValidationPaths) > 0 && len(s.ValidationPaths) == 0:
		return "no --val-data"
	case asked.SpecialTokens != "" && asked.parses() != s.Data.parses():
		return "--special-tokens " + cmp.Or(s.Data.SpecialTokens, "text")
	case options.Config == Config{}:
		return ""
	}
	c := options.Config.defaultShortenedTo(s.Config.Steps)
	if options.Steps != 0 { // these follow the length in a new run, but this one keeps its own
		c.Steps, c.Epochs, c.WarmupSteps, c.EvalEvery = s.Config.Steps, s.Config.Epochs, s.Config.WarmupSteps, s.Config.EvalEvery
	}
	if options.Steps == 0 && c.Epochs > 0 && c.Epochs == s.Config.Epochs {
		c = c.withEpochsAs(s.Config.Steps)
	}
	if s.Init != "" { // it may have gained a template's tokens
		c.VocabularySize = s.Config.VocabularySize
	}
	if s.Version1Reading { // such runs were not given more validations for being short
		if fitted := (Config{Steps: c.Steps, EvalEvery: s.Config.EvalEvery, chosen: chosenKeys{steps: true}}).withValidations(); c.EvalEvery == fitted.EvalEvery {
			c.EvalEvery = s.Config.EvalEvery
		}
	}
	return s.Config.difference(c)
}

// resumedWith fills in options from the saved run.
func (s *state) resumedWith(options Options) Options {
	given := options.Data
	options.Data = s.Data
	options.Data.Encoding, options.Data.TextField = cmp.Or(given.Encoding, s.Data.Encoding), cmp.Or(given.TextField, s.Data.TextField)
	options.Data.Raw = s.Data.Raw || given.Raw && !s.Version1Reading
	options.Data.Conversations = s.Data.Conversations || given.Conversations
	if len(given.Paths) > 0 {
		options.Data.Paths = given.Paths
	}
	if len(options.ValidationPaths) == 0 {
		options.ValidationPaths = s.ValidationPaths
	}
	options.Config, options.Init, options.Tokenizer, options.saved = s.Config, s.Init, s.Tokenizer, *s
	return options
}

// reopenRun prepares a saved run, having checked that its inputs are as they were.
func reopenRun(ctx context.Context, device *kernels.Device, options Options, saved state) (*run, Start, error) {
	options = saved.resumedWith(options)
	t, err := options.read(ctx, false)
	if err != nil {
		return nil, Start{}, fmt.Errorf("the run needs the text that it began with (--data says where it is now): %w", err)
	}
	defer t.close()
	const changed = "the data has changed since the run in %s began%s; give %s the original text, or start a new run"
	switch {
	case t.training.Fingerprint != saved.TextHash:
		return nil, Start{}, fmt.Errorf(changed, options.Dir, saved.Files.Changes(t.training.Manifest), "--data")
	case t.validation != nil && t.validation.Fingerprint != saved.ValidationHash:
		return nil, Start{}, fmt.Errorf(changed, options.Dir, saved.ValidationFiles.Changes(t.validation.Manifest), "--val-data")
	case t.training.Conversations == 0 || !saved.Version1Reading || saved.Reencoded:
	case saved.Restart.MomentsFrom > 0:
		saved.Reencoded, saved.TokenHash = true, ""
	default:
		if options.saved.rows, err = readRows(options.Dir); err != nil {
			return nil, Start{}, damagedState(options.Dir, err)
		}
	}
	open := bpe.Open
	if saved.Version1Reading {
		open = bpe.OpenUndeclared
	}
	tok, err := open(options.Dir)
	if err != nil {
		return nil, Start{}, err
	}
	r, start, err := newRun(ctx, device, options, t, (*tokenizer.Tokenizer)(tok), options.Dir)
	if err != nil {
		return nil, Start{}, err
	}
	if saved.TokenHash = cmp.Or(saved.TokenHash, r.TokenHash); r.TokenHash != saved.TokenHash {
		r.close()
		return nil, Start{}, fmt.Errorf("the %s or the chat template in %s has changed since the run began; put it back, or start a new run", tokenizerFile, options.Dir)
	}
	if r.FrozenHash != saved.FrozenHash {
		r.close()
		return nil, Start{}, fmt.Errorf("the base model that the %s in %s names has changed since the run began; put it back, or start a new run", peft.ConfigFile, options.Dir)
	}
	saved.Data, saved.ValidationPaths, saved.Files, saved.rows = r.Data, r.ValidationPaths, r.Files, options.saved.rows
	r.state, r.learner.restart, start.Step = saved, saved.Restart, saved.Step
	return r, start, nil
}
