package engine

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// prefetched is a step that has been uploaded ahead of its turn.
type prefetched struct {
	batch  Batch // a copy; it has no tokens when there is none
	update backend.Update
}

// Prefetch lets an accelerator upload the next step, Accumulate(b) and Update(update),
// while it works on this one. A wrong guess costs only the upload.
func (t *Trainer) Prefetch(b Batch, update backend.Update) error {
	stager, ok := t.backwardAndUpdate.Executable.(backend.Stager)
	if !ok || t.runner.check(b) != nil {
		return nil //nolint:nilerr // Accumulate reports a bad batch, in its turn
	}
	kept := &t.prefetched.batch
	kept.Tokens, kept.Targets = kept.Tokens[:0], kept.Targets[:0]
	if err := stager.Stage(t.runner.callFor(b, update)); err != nil {
		return err
	}
	t.prefetched = prefetched{b.copyInto(*kept), update}
	return nil
}

// take reports whether this is the step that was prefetched, and forgets it.
func (f *prefetched) take(b Batch, update backend.Update) bool {
	kept := f.batch
	f.batch.Tokens = kept.Tokens[:0]
	return update == f.update && b.LossScale == kept.LossScale && b.DropoutSeed == kept.DropoutSeed && b.FirstRow == kept.FirstRow &&
		slices.Equal(b.Tokens, kept.Tokens) && slices.Equal(b.Targets, kept.Targets) && slices.Equal(b.Lengths, kept.Lengths)
}

// start runs the held batch. It first waits for the last one's loss, which this one overwrites.
func (t *Trainer) start(program compiled, update backend.Update) error {
	call := t.runner.callFor(t.held, update)
	stager, stages := program.Executable.(backend.Stager)
	if staged := t.prefetched.take(t.held, update) && program == t.backwardAndUpdate; stages && !staged {
		if err := stager.Stage(call); err != nil {
			return err
		}
	}
	if err := t.collectLoss(); err != nil {
		return err
	}
	if stages {
		return stager.RunStaged()
	}
	return program.Run(call)
}
