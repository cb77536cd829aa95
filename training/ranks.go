package training

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
)

// A runSpec is what every rank must have in common. Paths may differ, so it holds none.
type runSpec struct {
	Config                   Config
	Resumes, OnHost          bool
	Step                     int
	Text, Tokens, FirstModel string
}

func (t runSpec) difference(lead runSpec) string {
	switch {
	case t.Resumes != lead.Resumes || t.Step != lead.Step:
		return "another checkpoint than rank 0"
	case t.Config != lead.Config:
		return t.Config.difference(lead.Config)
	case t.Text != lead.Text:
		return "other data than rank 0"
	case t.Tokens != lead.Tokens:
		return "another tokenizer than rank 0"
	case t.FirstModel != lead.FirstModel:
		return "another model to start from than rank 0"
	case t.OnHost != lead.OnHost:
		return "another kind of device than rank 0"
	}
	return ""
}

// agree fails on every rank unless all have the same runSpec.
func agree(job *ranks.Job, mine runSpec) error {
	encoded, err := json.Marshal(mine)
	if err != nil {
		return err
	}
	shared, err := job.Share(encoded)
	all := make([]runSpec, len(shared))
	for rank := range shared {
		if err := json.Unmarshal(shared[rank], &all[rank]); err != nil {
			return fmt.Errorf("rank %d runs another version of minigpt: %w", rank, err)
		}
		if difference := all[rank].difference(all[0]); difference != "" {
			return fmt.Errorf("rank %d has %s; give every rank the same command and files", rank, difference)
		}
	}
	return err
}

// agreeOnPlan comes before the long work of preparing the data.
func agreeOnPlan(job *ranks.Job, device *kernels.Device, plan runSpec) error {
	_, plan.OnHost = backend.Of(device).(backend.Host)
	if err := agree(job, plan); err != nil {
		return err
	}
	if plan.Config.BatchSize < job.Size() {
		return badOption("batch_size is %d, but each of the %d ranks needs a sequence; raise it, or start fewer ranks", plan.Config.BatchSize, job.Size())
	}
	return nil
}

func agreeOnInputs(job *ranks.Job, s state, m *model.Model) error {
	if job.Size() == 1 {
		return nil
	}
	weights := crc32.NewIEEE()
	for _, p := range graph.NetworkOf(m).Params {
		weights.Write(p.Data)
	}
	return agree(job, runSpec{Text: s.TextHash + s.ValidationHash, Tokens: s.TokenHash, FirstModel: fmt.Sprint(weights.Sum32())})
}

// interruption is an error if any rank has been told to stop, so that all stop at one place.
func (r *run) interruption(ctx context.Context) error {
	vote := 0.0
	if ctx.Err() != nil {
		vote = 1
	}
	if votes, err := r.job.Sum(vote); err != nil || votes == 0 {
		return err
	}
	return stopError(ctx)
}

// stopError is ctx's, if it was this rank that was told to stop.
func stopError(ctx context.Context) error { return cmp.Or(ctx.Err(), context.Canceled) }

// scoreHeldOut gives each rank a part of the held-out rows.
func (r *run) scoreHeldOut(ctx context.Context) (Score, error) {
	from, to := r.job.Part(r.heldOut.rows)
	nats, err := r.heldOut.totalLoss(ctx, from, to, r.learner.trainer.Loss, r.learner.loader.shape, nil)
	if err == nil || errors.Is(err, ctx.Err()) {
		err = r.interruption(ctx)
	}
	if err == nil {
		nats, err = r.job.Sum(nats)
	}
	return r.heldOut.score(nats), err
}
