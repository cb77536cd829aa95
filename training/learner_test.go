package training

import (
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/internal/testkit/staging"
)

func TestALearnerThatRunsAheadTakesTheSameSteps(t *testing.T) {
	device := cpu(t, 1)
	host := backend.Of(device).(backend.Host)
	for _, accumulation := range []string{"accumulation=1", "accumulation=2"} {
		config := toyConfig("steps=7", "warmup_steps=1", "eval_every=3", accumulation)
		history := func(b backend.Backend) (values []float64, begun []int) {
			rows := windows{counting(config.VocabularySize), config.ContextLength, config.Seed}
			l := must(newLearner(&ranks.Job{}, device, config, must(config.newModel(config.modelConfig())), rows, config.ContextLength))
			defer l.close()
			l.trainer.Close()
			l.trainer = must(engine.NewTrainer(b, graph.NetworkOf(l.model), l.loader.shape, engine.TrainOptions{Optimizer: config.optimizer()}))
			for step := 1; step <= config.Steps; step++ {
				loss, norm, err := l.step(step)
				check(t, err)
				values, begun = append(values, loss, norm), append(begun, l.begun)
			}
			return values, begun
		}
		want, _ := history(host)
		if got, begun := history(staging.Host{Host: host}); !slices.Equal(got, want) || !slices.Equal(begun, []int{1, 1, 0, 1, 1, 0, 0}) {
			t.Errorf("%s: got %v, want %v; the passes begun were %v", accumulation, got, want, begun)
		}
	}
}
