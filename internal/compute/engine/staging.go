package engine

import "github.com/minigpt-go/minigpt/internal/compute/backend"

// RunsAhead reports whether ResultThenAccumulate keeps the device from idling between steps.
func (t *Trainer) RunsAhead() bool {
	_, stages := t.backward.Executable.(backend.Stager)
	return stages
}

// ResultThenAccumulate follows an Update, if the trainer RunsAhead. It does what its name says, but starts next
// before it waits for the result. That changes only the gradients, so the weights and moments can still be saved.
func (t *Trainer) ResultThenAccumulate(next Batch) (loss, gradNorm float64, err error) {
	if err := t.runner.check(next); err != nil {
		return 0, 0, err
	}
	stager := t.backward.Executable.(backend.Stager)
	wait, err := stager.ReadLater(t.backward.output, t.norm)
	if err != nil {
		return 0, 0, err
	}
	loss, pending := t.loss, t.lossPending
	t.loss, t.lossPending, t.held = 0, false, next.copyInto(t.held)
	if err := t.startHeld(t.backward, backend.Update{}); err != nil {
		return 0, 0, err
	}
	values, err := wait()
	if err != nil {
		return 0, 0, err
	}
	if pending {
		loss += float64(values[0])
	}
	return loss, float64(values[1]), nil
}

// start runs the held batch. It first waits for the last one's loss, which this one overwrites.
func (t *Trainer) start(program compiled, update backend.Update) error {
	call := t.runner.callFor(t.held, update)
	stager, stages := program.Executable.(backend.Stager)
	if stages {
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
