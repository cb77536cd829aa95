// Package training trains a tokenizer and a model on text, fine-tunes a model on
// text or conversations, and scores models.
//
// The central type is [Config]. [Train] turns one into a folder that holds the
// best model by validation loss, the metrics, and what [Resume] needs. On one kind
// of CPU, a config and a text decide every byte of that folder, whatever the
// number of threads and however often the run is stopped.
//
// A text may be larger than memory. From 4 MiB on, its tokens and its tokenizer are
// kept in the folder that MINIGPT_CACHE names, or else in the user's cache folder,
// and mapped from there; of several processes, one prepares them while the others
// wait.
package training

import (
	"cmp"
	"context"
	"strings"

	"github.com/minigpt-go/minigpt/kernels"
)

// Train starts a run and takes it to its last step. It leaves the folder untouched
// until it knows that the run can start. Once it has started, cancelling ctx
// saves the run and returns its Result with ctx's error.
func Train(ctx context.Context, device *kernels.Device, options Options) (Result, error) {
	config, dir, job := options.Config, options.Dir, options.job()
	err := cmp.Or(options.check(device), config.Validate())
	if job.Leads() {
		err = cmp.Or(err, checkApart(dir, options.Init), checkFolder(dir, options.Overwrite))
	}
	if err != nil {
		return Result{}, err
	}
	if options.Steps != 0 {
		return Result{}, badOption("Options.Steps is for Resume; give a new run its length in Config.Steps")
	}
	if options.Init != "" && len(options.Data.Paths) == 0 {
		return Result{}, badOption("there is nothing to fine-tune on; name some text or conversations with --data")
	}
	if err := config.checkAdapter(options.Init); err != nil {
		return Result{}, err
	}
	if err := config.checkMemory(device, plannedShape(options)); err != nil {
		return Result{}, err
	}
	if err := agreeOnPlan(job, device, runSpec{Config: config}); err != nil {
		return Result{}, err
	}
	r, start, err := firstRun(ctx, device, options)
	if err != nil {
		return Result{}, err
	}
	defer r.close()
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	if _, err := job.Share(nil); err != nil { // another rank may not have got this far
		return Result{}, err
	}
	if job.Leads() {
		unlock, err := lockFolder(dir)
		if err != nil {
			return Result{}, err
		}
		defer unlock()
		if err := r.replaceFolder(options.Overwrite); err != nil {
			return Result{}, err
		}
	}
	if options.OnStart != nil {
		options.OnStart(start)
	}
	return r.finish(ctx)
}

// firstRun prepares the text, the tokenizer and the model of a new run.
func firstRun(ctx context.Context, device *kernels.Device, options Options) (*run, Start, error) {
	tok, err := givenTokenizer(options)
	if err != nil {
		return nil, Start{}, err
	}
	t, err := options.read(ctx, tok == nil)
	if err != nil {
		return nil, Start{}, err
	}
	defer t.close()
	if size := options.Config.VocabularySize; tok == nil {
		if t.needsTemplate() {
			size = max(size-len(chatMLTokens), leastVocabulary)
		}
		tok, err = t.training.Tokenizer(ctx, size, options.heldOutLimit())
	}
	if options.Init != "" && options.FirstChatConfig != (Config{}) && t.training.Conversations > 0 && !hasTemplate(tok) {
		options.Config, err = options.FirstChatConfig, options.FirstChatConfig.Validate()
	}
	if err == nil && t.needsTemplate() && !hasTemplate(tok) {
		tok, err = withChatML(tok)
		options.addsChatML = true
	}
	if err != nil {
		return nil, Start{}, err
	}
	r, start, err := newRun(ctx, device, options, t, tok, options.Init)
	if err == nil && options.addsChatML {
		options.audience().say("The model had no chat template, so it gets ChatML, with the tokens " + strings.Join(chatMLTokens, " and ") + ".")
		if options.Config.adapts() {
			options.audience().say("An adapter cannot train those tokens, so replies may not stop; if they do not, tune without --lora.")
		}
	}
	return r, start, err
}

func (r *run) replaceFolder(overwrite bool) error {
	if err := checkFolder(r.dir, overwrite); err != nil { // another run may have come and gone
		return err
	}
	if err := removeRun(r.dir); err != nil {
		return err
	}
	err := r.tokenizer.Save(r.dir)
	if err == nil {
		err = r.saveStart()
	}
	if err != nil {
		_ = removeRun(r.dir) // so that the same command can be tried again
	}
	return err
}

// saveStart makes the folder one that can be resumed. A fine-tune copies its model
// there, so that it no longer depends on the original, unless it trains an adapter.
func (r *run) saveStart() error {
	if r.Init == "" {
		return r.write(r.dir, nil)
	}
	return r.checkpoints.save(&r.state)
}
