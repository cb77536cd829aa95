package training

import (
	"errors"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/hostmemory"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
)

var errNoDevice = optionError{errors.New("no device was given; get one from kernels.Open")}

func isOpen(device *kernels.Device) bool { return device != nil && *device != kernels.Device{} }

// A learner takes optimiser steps on one model.
type learner struct {
	config  Config
	restart restart
	model   *model.Model
	params  []*graph.Param // those that are trained
	trainer *engine.Trainer
	loader  *loader
	reducer backend.Reducer // nil for a process on its own
	begun   int             // passes of the next step
}

// checkMemory refuses a model before any of it is allocated. The engine, which
// knows the activations, checks again, and it alone checks an adapter.
func (c Config) checkMemory(device *kernels.Device, config model.Config) error {
	if c.adapts() {
		return nil
	}
	const weights, gradients, moments, bestWeights = 4, 4, 8, 4 // bytes a parameter
	check := func(place string, perParameter, available int64) error {
		needed := perParameter * config.Parameters()
		if available <= 0 || needed <= available {
			return nil
		}
		return fmt.Errorf("training %s parameters needs at least %s of memory, but %s has %s; lower width, layers or vocabulary_size, or fine-tune a smaller model",
			human.Count(config.Parameters()), human.Bytes(needed), place, human.Bytes(available))
	}
	info := backend.Of(device).Info()
	if _, onHost := backend.Of(device).(backend.Host); onHost {
		return check("this machine", weights+gradients+moments+bestWeights, info.MemoryBytes)
	}
	if err := check(info.Name, weights+gradients+moments, info.MemoryBytes); err != nil {
		return err
	}
	return check("this machine", weights+moments+bestWeights, hostmemory.Limit())
}

// newLearner takes over m, which it closes even if it fails.
func newLearner(job *ranks.Job, device *kernels.Device, config Config, m *model.Model, rows rowSource, length int) (*learner, error) {
	network := graph.NetworkOf(m)
	options := engine.TrainOptions{Dropout: float32(config.Dropout), Precision: dtype.BF16, Optimizer: config.optimizer()}
	if config.Float32 {
		options.Precision = dtype.F32
	}
	l := &learner{config: config, model: m, loader: newLoader(job, config, rows, length)}
	l.params = slices.DeleteFunc(slices.Clone(network.Params), func(p *graph.Param) bool { return p.Frozen })
	if _, onHost := backend.Of(device).(backend.Host); onHost && config.adapts() {
		l.loader.shape.Sequences = min(l.loader.shape.Sequences, max(1, loraPassTokens/length))
	}
	var err error
	if l.reducer, err = job.Reducer(backend.Of(device)); err == nil {
		options.Reducer = l.reducer
		l.trainer, err = engine.NewTrainer(backend.Of(device), network, l.loader.shape, options)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (l *learner) parameters() (count int64) {
	for _, p := range l.params {
		count += int64(p.Len())
	}
	return count
}

func (l *learner) update(step int) backend.Update {
	c := l.config.explicit()
	return backend.Update{
		Step: step - l.restart.MomentsFrom, LearningRate: float32(l.restart.rateAt(c, step)),
		Beta1: float32(c.Beta1), Beta2: float32(c.Beta2), Epsilon: float32(c.AdamEpsilon),
		WeightDecay: float32(c.WeightDecay), ClipNorm: float32(c.ClipNorm),
	}
}

// step takes the step with this number, counted from 1 and following the last. The loss is this rank's part.
func (l *learner) step(step int) (loss, gradNorm float64, err error) {
	for _, pass := range l.loader.load(step)[l.begun:] {
		if err := l.trainer.Accumulate(pass); err != nil {
			return 0, 0, err
		}
	}
	if err := l.trainer.Update(l.update(step)); err != nil {
		return 0, 0, err
	}
	next := l.loader.load(step + 1) // while a GPU is still at work
	// A rank's last pass must go with its update, to overlap their sums. A validation must not be timed with a pass.
	if !l.trainer.RunsAhead() || l.reducer != nil || l.config.validatesAt(step) {
		l.begun = 0
		return l.trainer.Result()
	}
	l.begun = 1
	return l.trainer.ResultThenAccumulate(next[0])
}

func (l *learner) close() {
	if l.reducer != nil { // first, as the device may be waiting for a rank that has gone
		l.reducer.Close()
	}
	if l.trainer != nil {
		l.trainer.Close()
	}
	_ = l.model.Close()
}
