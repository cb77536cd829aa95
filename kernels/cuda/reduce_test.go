//go:build gpu

package cuda_test

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model"
)

// gradientNorms takes a few steps on one rank's share of each batch.
func gradientNorms(t *testing.T, gpu backend.Backend, reducer backend.Reducer, rank, ranks int) (norms []float64) {
	const sequences, length = 4, 64
	shape := engine.BatchShape{Sequences: sequences / ranks, Length: length}
	network := graph.NetworkOf(randomModel(t, model.GPT2, "f32"))
	trainer := must(engine.NewTrainer(gpu, network, shape, engine.TrainOptions{Dropout: 0.1, Reducer: reducer}))
	defer trainer.Close()
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]int32, sequences*length+1)
	for step := 1; step <= 4; step++ {
		for i := range tokens {
			tokens[i] = random.Int32N(50)
		}
		first, end := rank*shape.Sequences*length, (rank+1)*shape.Sequences*length
		err := errors.Join(
			trainer.Accumulate(engine.Batch{Tokens: tokens[first:end], Targets: tokens[first+1 : end+1], LossScale: 0.01, DropoutSeed: uint64(step), FirstRow: first}),
			trainer.Update(backend.Update{Step: step, LearningRate: 1e-3, Beta1: 0.9, Beta2: 0.99, Epsilon: 1e-6}))
		_, norm, failure := trainer.Result()
		if err := errors.Join(err, failure); err != nil {
			t.Fatal(err)
		}
		norms = append(norms, norm)
	}
	return norms
}

func followsOneProcess(t *testing.T, rank, ranks int, broadcast func([]byte) error) {
	if testing.Short() {
		t.Skip("NCCL's kernels are not ours to sanitize")
	}
	gpu := backend.Of(open(t, "cuda")).(backend.Accelerator)
	reducer, err := gpu.Join(rank, ranks, broadcast)
	if err != nil {
		t.Fatal(err)
	}
	defer reducer.Close()
	got, want := gradientNorms(t, gpu, reducer, rank, ranks), gradientNorms(t, gpu, nil, 0, 1)
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a/b-1) < 1e-3 }) {
		t.Errorf("rank %d of %d: got %v, want %v", rank, ranks, got, want)
	}
}

func TestOneNCCLRankFollowsOneProcess(t *testing.T) {
	followsOneProcess(t, 0, 1, func([]byte) error { return nil })
}

// NCCL allows one rank a card on each host, so the two processes pose as two hosts and
// talk over loopback.
func TestTwoNCCLRanksFollowOneProcess(t *testing.T) {
	switch os.Getenv("NCCL_HOSTID") {
	case "first":
		followsOneProcess(t, 0, 2, func(id []byte) error { _, err := os.NewFile(3, "pipe").Write(id); return err })
		return
	case "second":
		followsOneProcess(t, 1, 2, func(id []byte) error { _, err := io.ReadFull(os.NewFile(3, "pipe"), id); return err })
		return
	}
	if testing.Short() {
		t.Skip("NCCL's kernels are not ours to sanitize")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	defer writer.Close()
	failures := make(chan error)
	for host, pipe := range map[string]*os.File{"first": writer, "second": reader} {
		rank := exec.CommandContext(ctx, must(os.Executable()), "-test.run=^"+t.Name()+"$")
		rank.Env = append(os.Environ(), "NCCL_HOSTID="+host, "NCCL_SOCKET_IFNAME=lo", "NCCL_NET=Socket", "NCCL_DEBUG=WARN")
		rank.ExtraFiles, rank.Stdout, rank.Stderr = []*os.File{pipe}, os.Stdout, os.Stderr
		go func() { failures <- rank.Run() }()
	}
	if err := errors.Join(<-failures, <-failures); err != nil {
		t.Error(err)
	}
}
