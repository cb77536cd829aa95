package engine_test

import (
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels/cpu"
	"github.com/minigpt-go/minigpt/model"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// twin plays a second rank that has the same batch, and watches how it is used.
type twin struct {
	t       *testing.T
	started []backend.Tensor
	seen    [][]float32 // all the gradients, at each Start
}

func (w *twin) Start(bucket backend.Tensor) error {
	w.started = append(w.started, bucket)
	w.seen = append(w.seen, slices.Clone(dtype.View[float32](bucket.Buffer.(backend.HostBuffer).Bytes())))
	return nil
}

func (w *twin) Wait() error {
	final := dtype.View[float32](w.started[0].Buffer.(backend.HostBuffer).Bytes())
	if len(w.started) < 4 || slices.Equal(w.seen[len(w.seen)/2], final) {
		w.t.Errorf("half of the %d sums did not start until the backward pass had ended", len(w.started))
	}
	for i, bucket := range w.started {
		from, to := bucket.Offset/4, bucket.Offset/4+bucket.Len()
		if !slices.Equal(w.seen[i][from:to], final[from:to]) {
			w.t.Errorf("bucket %d was changed after its sum began", i)
		}
		for j := from; j < to; j++ {
			final[j] *= 2
		}
	}
	w.started, w.seen = nil, nil
	return nil
}

func (w *twin) Close() {}

func TestEveryGradientIsSummedOnceAsSoonAsItIsFinal(t *testing.T) {
	device := must(cpu.New(2))
	defer device.Close()
	for _, architecture := range []model.Architecture{model.GPT2, model.Llama} {
		config := testmodel.Config(architecture, 300, 8)
		config.Width, config.MLPWidth = 128, 400
		// Halving the loss halves every gradient exactly, so the twin's sum must restore it.
		learn := func(reducer backend.Reducer, scale float32) (weights []float32) {
			network := graph.NetworkOf(must(testmodel.Seeded(config, 1)))
			trainer := must(engine.NewTrainer(device, network, engine.BatchShape{Sequences: 1, Length: 4}, engine.TrainOptions{Reducer: reducer}))
			defer trainer.Close()
			for step := range int32(2) {
				for pass := range step + 1 {
					if err := trainer.Accumulate(engine.Batch{Tokens: []int32{pass, 7, 9, 299}, Targets: []int32{7, 9, 299, step}, LossScale: scale}); err != nil {
						t.Fatal(err)
					}
				}
				if err := trainer.Update(backend.Update{Step: int(step + 1), LearningRate: 0.01, Beta1: 0.9, Beta2: 0.9, Epsilon: 1}); err != nil {
					t.Fatal(err)
				}
			}
			for _, p := range network.Params {
				weights = append(weights, must(trainer.Read(engine.Weights, p))...)
			}
			return weights
		}
		if !slices.Equal(learn(&twin{t: t}, 0.5), learn(nil, 1)) {
			t.Errorf("%s: two ranks learned other weights than one", architecture)
		}
	}
}
