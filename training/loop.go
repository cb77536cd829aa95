package training

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/tokenizer"
)

var errNotFinite = errors.New("is not finite")

func notFinite(what string, step int) error {
	return fmt.Errorf("%s %w at step %d", what, errNotFinite, step)
}

// explainDivergence says what the folder is left with.
func explainDivergence(err error, dir string) error {
	outcome := "and kept its last good checkpoint"
	if !holdsWeights(dir) {
		outcome = "before it had saved a model"
	}
	return fmt.Errorf("%w, so the run stopped %s; start again with a lower learning_rate", err, outcome)
}

// A run is training under way, in a folder that it has locked. Of several ranks, the
// first alone locks and writes.
type run struct {
	state
	job         *ranks.Job
	dir         string
	tokenizer   *tokenizer.Tokenizer
	learner     *learner
	heldOut     evalSet
	encoding    *encoding
	checkpoints *checkpointer
	onProgress  func(Progress)

	// These cover this process alone.
	began    time.Time
	taken    int
	tokens   int64
	stepTime time.Duration
	timedTo  time.Time // where stepTime goes on from, if the next step has begun
}

func (r *run) close() {
	r.learner.close()
	r.encoding.close()
}

// finish trains to the last step, or until it is stopped.
func (r *run) finish(ctx context.Context) (Result, error) {
	r.began = time.Now()
	err := r.loop(ctx)
	stopped := err != nil && errors.Is(err, stopError(ctx))
	switch {
	case !r.job.Leads():
		if stopped || errors.Is(err, errNotFinite) {
			_, _ = r.job.Share(nil) // leaving now could end the job before rank 0 has saved
		}
	case err == nil || stopped:
		if saveErr := r.checkpoints.save(&r.state); saveErr != nil {
			err = explainSave(saveErr)
		}
	case errors.Is(err, errNotFinite):
		if saveErr := r.checkpoints.saveModel(); saveErr != nil {
			err = fmt.Errorf("%w (and %w)", err, saveErr)
		}
	}
	if errors.Is(err, errNotFinite) {
		err = explainDivergence(err, r.dir)
	}
	result := r.result()
	result.TokensPerSecond = r.tokensPerSecond()
	return result, err
}

func explainSave(err error) error {
	if errors.Is(err, errNotFinite) {
		return err
	}
	return fmt.Errorf("%w; the last checkpoint is intact, so mend that and go on with --resume", err)
}

func (r *run) loop(ctx context.Context) error {
	if err := r.scoreOriginal(ctx); err != nil {
		return err
	}
	// The run may have been stopped in the middle of a validation.
	if _, err := r.logStep(ctx); err != nil {
		return err
	}
	for !r.finished() {
		if err := r.interruption(ctx); err != nil {
			return err
		}
		loss, err := r.advance()
		if err != nil {
			return err
		}
		validation, err := r.logStep(ctx)
		if err != nil {
			return err
		}
		if r.job.Leads() && !r.finished() && r.checkpoints.due() {
			if err := r.checkpoints.save(&r.state); err != nil {
				return explainSave(err)
			}
			r.timedTo = time.Now()
		}
		if r.onProgress != nil {
			r.onProgress(Progress{
				Step: r.Step, Loss: loss, GradNorm: r.GradNorm, LearningRate: r.Restart.rateAt(r.Config, r.Step),
				TokensPerSecond: r.tokensPerSecond(), Validation: validation,
				TimeLeft: time.Since(r.began) / time.Duration(r.taken) * time.Duration(r.Config.Steps-r.Step),
			})
		}
	}
	return nil
}

func (r *run) advance() (loss float64, err error) {
	if r.learner.begun == 0 {
		r.timedTo = time.Now()
	}
	loss, gradNorm, err := r.learner.step(r.Step + 1)
	if err == nil {
		loss, err = r.job.Sum(loss)
	}
	switch {
	case err != nil:
		return 0, err
	case !isFinite(loss):
		return 0, notFinite("the loss", r.Step+1)
	case !isFinite(gradNorm):
		return 0, notFinite("the gradient of the loss", r.Step+1)
	}
	r.Step, r.LossSum, r.GradNorm = r.Step+1, r.LossSum+loss, gradNorm
	r.taken, r.tokens, r.stepTime = r.taken+1, r.tokens+r.learner.loader.tokensOf(r.Step), r.stepTime+time.Since(r.timedTo)
	r.timedTo = time.Now()
	return loss, nil
}

// logStep validates and writes a line of metrics, if the current step calls for it.
func (r *run) logStep(ctx context.Context) (validation *Score, err error) {
	c := &r.Config
	validates := c.validatesAt(r.Step)
	if r.Step == r.Recorded || !validates && !c.recordsAt(r.Step) {
		return nil, nil
	}
	line := record{
		Step: r.Step, Tokens: r.learner.loader.tokensThrough(r.Step), Loss: r.LossSum / float64(r.Step-r.Recorded),
		LearningRate: r.Restart.rateAt(*c, r.Step), GradNorm: r.GradNorm,
	}
	if validates {
		if validation, err = r.validate(ctx); err != nil {
			return nil, err
		}
		line.ValLoss, line.ValBitsPerByte = &validation.Loss, &validation.BitsPerByte
	}
	if r.job.Leads() {
		if err := appendRecord(r.dir, line); err != nil {
			return nil, explainSave(err)
		}
	}
	r.Recorded, r.LossSum = r.Step, 0
	return validation, nil
}

func (r *run) validate(ctx context.Context) (*Score, error) {
	result, err := r.scoreHeldOut(ctx)
	if err != nil {
		return nil, err
	}
	if !isFinite(result.Loss) {
		return nil, notFinite("the validation loss", r.Step)
	}
	if r.BestStep == 0 || result.Loss < r.Best.Loss {
		r.BestStep, r.Best = r.Step, result
		if r.job.Leads() {
			err = r.checkpoints.keepWeights()
		}
	}
	return &result, err
}

func (r *run) tokensPerSecond() float64 {
	return float64(r.tokens) / max(r.stepTime, 1).Seconds()
}
