package engine_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/staging"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels/cpu"
	"github.com/minigpt-go/minigpt/model"
)

func TestRunningAheadChangesNoResultAndNothingThatIsSaved(t *testing.T) {
	host := must(cpu.New(1)).(backend.Host)
	defer host.Close()
	batch := func(step, pass int) engine.Batch {
		packed, _ := batchesOf([]int32{int32(1 + step), int32(2 + pass)}, 8)
		return packed
	}
	history := func(device backend.Backend) (values []float64) {
		network := graph.NetworkOf(must(testmodel.Seeded(testmodel.Config(model.GPT2, 300, 8), 1)))
		trainer := must(engine.NewTrainer(device, network, engine.BatchShape{Sequences: 2, Length: 8}, engine.TrainOptions{Dropout: 0.2}))
		defer trainer.Close()
		for step, begun := 1, 0; step <= 6; step++ {
			var err error
			for pass := begun; pass <= step%3; pass++ {
				err = errors.Join(err, trainer.Accumulate(batch(step, pass)))
			}
			err = errors.Join(err, trainer.Update(backend.Update{Step: step, LearningRate: 0.01, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-6}))
			result := trainer.Result
			if begun = 0; device != host && step != 4 {
				begun, result = 1, func() (float64, float64, error) { return trainer.ResultThenAccumulate(batch(step+1, 0)) }
			}
			loss, norm, failure := result()
			if err := errors.Join(err, failure); err != nil || trainer.RunsAhead() != (device != host) {
				t.Fatal(err, trainer.RunsAhead())
			}
			if values = append(values, loss, norm); step%2 == 1 {
				continue // a read collects the loss of the pass under way, so both orders need a turn
			}
			for _, slot := range []engine.Slot{engine.Weights, engine.FirstMoment, engine.SecondMoment} {
				for _, v := range must(trainer.Read(slot, network.Params[0])) {
					values = append(values, float64(v))
				}
			}
		}
		return values
	}
	if got, want := history(staging.Host{Host: host}), history(host); !slices.Equal(got, want) {
		t.Errorf("running ahead gave %v..., want %v...", got[:4], want[:4])
	}
}
