package graph_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/kernels/cpu"
	"github.com/minigpt-go/minigpt/model"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestExecutorMatchesTapeMachine(t *testing.T) {
	device, err := cpu.New(2)
	check(t, err)
	defer device.Close()
	shape := engine.BatchShape{Sequences: 3, Length: 7}
	call := &backend.Call{LossScale: 0.1, DropoutSeed: 9}
	for i := range int32(21) {
		call.Tokens, call.Targets, call.Positions = append(call.Tokens, i*5%19), append(call.Targets, i*3%19), append(call.Positions, i%7)
	}
	for _, config := range []model.Config{
		{Architecture: model.GPT2, Bias: true, TiedEmbeddings: true},
		{Architecture: model.Llama, KVHeads: 2},
	} {
		for _, dropout := range []float32{0, 0.3} {
			t.Run(fmt.Sprint(config.Architecture, "/dropout=", dropout), func(t *testing.T) {
				config.VocabularySize, config.ContextLength, config.Width, config.Layers, config.Heads = 19, 8, 24, 3, 4
				m, err := model.New(config, 1)
				check(t, err)
				network := graph.NetworkOf(m)
				options := graph.Options{Purpose: graph.Train, Rows: 21, SequenceLength: 7, Dropout: dropout}
				wantLoss, want, err := graph.RunOnTapeMachine(device.(backend.Host), network, options, call)
				check(t, err)

				trainer, err := engine.NewTrainer(device, network, shape, engine.TrainOptions{Dropout: dropout})
				check(t, err)
				defer trainer.Close()
				check(t, trainer.Accumulate(engine.Batch{Tokens: call.Tokens, Targets: call.Targets, LossScale: 0.1, DropoutSeed: 9}))
				loss, _, err := trainer.Result()
				check(t, err)
				if !(math.Abs(loss-float64(wantLoss)) < 1e-5) {
					t.Errorf("loss %g, want %g", loss, wantLoss)
				}
				for i, p := range network.Params {
					got, err := trainer.Read(engine.Gradients, p)
					check(t, err)
					largest := float64(max(slices.Max(want[i]), -slices.Min(want[i])))
					for j := range got {
						if !(math.Abs(float64(got[j]-want[i][j])) < 1e-4*largest) {
							t.Fatalf("%s[%d] has the gradient %g, want %g", p.Name, j, got[j], want[i][j])
						}
					}
				}
			})
		}
	}
}
