package cli

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/training"
)

// trainReporter prints what the training callbacks say.
type trainReporter struct {
	s      *streams
	device *kernels.Device
	ranks  int
	dir    string
	json   bool

	preparation preparationMeter

	meter *meter // nil until the run has started
	steps int
	chats bool // the data is conversations
	// One batch's loss is noisy, so each report gives the mean since the last.
	lossSum float64
	losses  int

	guessing, firstLoss, lastLoss float64
	peak                          training.Progress
}

type trainProgress struct {
	Step            int      `json:"step"`
	Loss            float64  `json:"loss"`
	LearningRate    float64  `json:"learning_rate"`
	GradNorm        float64  `json:"grad_norm"`
	TokensPerSecond float64  `json:"tokens_per_second"`
	ValLoss         *float64 `json:"val_loss,omitempty"`
	ValBitsPerByte  *float64 `json:"val_bits_per_byte,omitempty"`
}

func (r *trainReporter) start(start training.Start) {
	r.preparation.clear()
	c := start.Config
	r.meter, r.steps, r.guessing = newMeter(r.s), c.Steps, math.Log(float64(start.VocabularySize))
	r.s.notef("Text:  %s in %s; %s tokens to train on, %s held out", human.Bytes(start.Bytes),
		human.Plural(start.Files, "file"), human.Count(start.TrainingTokens), human.Count(start.HeldOutTokens))
	if r.chats = start.TrainingConversations > 0; r.chats {
		r.s.notef("Chats: %s to train on, %s held out; only the assistant's tokens count",
			human.Count(start.TrainingConversations), human.Count(start.HeldOutConversations))
	}
	if start.VocabularySize < c.VocabularySize {
		r.s.warnf("the text gives a vocabulary of only %s tokens, not %s", human.Count(start.VocabularySize), human.Count(c.VocabularySize))
	}
	span := "context"
	if start.Init != "" {
		span = "window"
		r.s.notef("From:  %s", human.EscapeLine(start.Init))
	}
	r.s.notef("Model: %s, %s parameters, vocabulary %s, %s %s", c.Architecture,
		human.Count(start.Parameters), human.Count(start.VocabularySize), span, human.Count(c.ContextLength))
	if c.LoRARank > 0 {
		r.s.notef("LoRA:  rank %d, %s parameters to train", c.LoRARank, human.Count(start.TrainedParameters))
	}
	devices := r.device.String()
	if r.ranks > 1 {
		devices = fmt.Sprintf("%d ranks like %s", r.ranks, devices)
	}
	batch := human.Count(c.BatchSize*start.SequenceLength) + " tokens"
	if start.TrainingConversations > 0 {
		batch = "up to " + batch
	}
	r.s.notef("Run:   %s steps of %s on %s, into %s", human.Count(c.Steps), batch, devices, human.EscapeLine(r.dir))
	if start.Step > 0 {
		r.s.notef("Resuming after step %s.", human.Count(start.Step))
	}
}

// warnOfDivergence holds the losses against that of guessing among the vocabulary.
func (r *trainReporter) warnOfDivergence(result training.Result) {
	const advice = "; start again with a lower learning_rate, such as a tenth of it"
	useless := result.Best.Loss > 1.05*max(r.guessing, result.Initial.Loss)
	switch harmless := max(r.guessing, r.firstLoss); {
	case r.meter == nil:
	case useless && r.lastLoss < r.guessing/2:
		r.s.warnf("the model has only memorised its data: its best validation loss, %.2f, is worse than guessing, %.2f; give it more data, or fewer --steps",
			result.Best.Loss, r.guessing)
	case useless:
		r.s.warnf("the run diverged: its best validation loss, %.2f, is worse than guessing, %.2f%s", result.Best.Loss, r.guessing, advice)
	case r.peak.Loss > 1.5*harmless:
		r.s.warnf("the run diverged at step %s, where the loss was %.2f and guessing gives %.2f%s", human.Count(r.peak.Step), r.peak.Loss, r.guessing, advice)
	}
}

// original reports a fine-tune's model before the first step.
func (r *trainReporter) original(score training.Score) {
	if r.json {
		_ = r.s.printJSON(map[string]any{"step": 0, "val_loss": score.Loss, "val_bits_per_byte": score.BitsPerByte})
	} else {
		r.validation(0, score)
	}
}

func (r *trainReporter) validation(step int, score training.Score) {
	r.meter.clear()
	r.s.notef("step %d/%d  validation loss %.4f, %.3f bits per byte", step, r.steps, score.Loss, score.BitsPerByte)
}

func (r *trainReporter) progress(p training.Progress) {
	if p.Step == 0 {
		r.original(*p.Validation)
		return
	}
	if r.firstLoss, r.lastLoss = cmp.Or(r.firstLoss, p.Loss), p.Loss; p.Loss > r.peak.Loss {
		r.peak = p
	}
	r.lossSum, r.losses = r.lossSum+p.Loss, r.losses+1
	loss := r.lossSum / float64(r.losses)
	switch {
	case r.json:
		if p.Validation == nil && p.Step%min(max(r.steps/100, 1), 100) != 0 {
			return
		}
		line := trainProgress{
			Step: p.Step, Loss: loss, LearningRate: p.LearningRate, GradNorm: p.GradNorm, TokensPerSecond: p.TokensPerSecond,
		}
		if v := p.Validation; v != nil {
			line.ValLoss, line.ValBitsPerByte = &v.Loss, &v.BitsPerByte
		}
		_ = r.s.printJSON(line) // the last line will report a broken stream
	case p.Validation != nil:
		r.validation(p.Step, *p.Validation)
		return
	case r.meter.due():
		r.meter.show(p.Step, r.steps, fmt.Sprintf("step %d/%d  loss %.3f  %s tokens/s  %s left",
			p.Step, r.steps, loss, human.Count(int64(p.TokensPerSecond)), p.TimeLeft.Round(time.Second)))
	default:
		return
	}
	r.lossSum, r.losses = 0, 0
}
