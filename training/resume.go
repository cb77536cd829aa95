package training

import (
	"cmp"
	"context"
	"fmt"

	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// Saved returns the Config, Init, Tokenizer, Data and Dir of the run in dir.
func Saved(dir string) (Options, error) {
	s, err := readState(dir)
	return Options{Config: s.Config, Init: s.Init, Tokenizer: s.Tokenizer, Data: s.Data, Dir: dir}, err
}

// Resume continues the run in options.Dir from its last checkpoint, and is
// otherwise like [Train]. For a finished run it returns the Result at once,
// without calling OnStart.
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
	if options.Config != (Config{}) && options.Config != saved.Config {
		return Result{}, badOption("the run in %s has %s; resume it as it is, or start a new one", dir, saved.Config.difference(options.Config))
	}
	if err := agreeOnPlan(job, device, runSpec{Config: saved.Config, Resumes: true, Step: saved.Step}); err != nil {
		return Result{}, err
	}
	if saved.finished() {
		return saved.result(), nil
	}
	r, start, err := reopenRun(ctx, device, options, saved)
	if err != nil {
		return Result{}, err
	}
	defer r.close()
	if err := r.restore(dir, r.learner); err != nil {
		return Result{}, err
	}
	if job.Leads() {
		if err := rewindRecords(dir, r.Recorded); err != nil {
			return Result{}, explainSave(err)
		}
	}
	if options.OnStart != nil {
		options.OnStart(start)
	}
	return r.finish(ctx)
}

// reopenRun prepares a saved run, having checked that its inputs are as they were.
func reopenRun(ctx context.Context, device *kernels.Device, options Options, saved state) (*run, Start, error) {
	if len(options.Data.Paths) == 0 {
		options.Data.Paths = saved.Data.Paths
	}
	options.Data.Encoding = cmp.Or(options.Data.Encoding, saved.Data.Encoding)
	options.Data.TextField = cmp.Or(options.Data.TextField, saved.Data.TextField)
	options.Config, options.Init, options.Tokenizer = saved.Config, saved.Init, saved.Tokenizer
	text, err := options.read(ctx, false)
	if err != nil {
		return nil, Start{}, fmt.Errorf("the run needs the text that it began with (--data says where it is now): %w", err)
	}
	defer text.Close()
	if text.Fingerprint != saved.TextHash {
		return nil, Start{}, fmt.Errorf("the data has changed since the run in %s began; give --data the original text, or start a new run", options.Dir)
	}
	if len(text.Conversations) > 0 {
		if options.rows, err = readRows(options.Dir); err != nil {
			return nil, Start{}, damagedState(options.Dir, err)
		}
	}
	tok, err := tokenizer.Open(options.Dir)
	if err != nil {
		return nil, Start{}, err
	}
	r, start, err := newRun(ctx, device, options, text, tok, options.Dir)
	if err != nil {
		return nil, Start{}, err
	}
	if r.TokenHash != saved.TokenHash {
		r.close()
		return nil, Start{}, fmt.Errorf("the %s in %s has changed since the run began; put it back, or start a new run", tokenizerFile, options.Dir)
	}
	saved.Data, saved.rows = r.Data, r.rows
	r.state, start.Step = saved, saved.Step
	return r, start, nil
}
