//go:build gpu

package cuda_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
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
	muon := engine.Optimizer{MuonMomentum: 0.95} // which leaves AdamW the embeddings, gains and biases
	trainer := must(engine.NewTrainer(gpu, network, shape, engine.TrainOptions{Dropout: 0.1, Reducer: reducer, Optimizer: muon}))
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

func TestTwoNCCLRanksFollowOneProcess(t *testing.T) {
	onTwoRanks(t, func(rank int, broadcast func([]byte) error) { followsOneProcess(t, rank, 2, broadcast) })
}

func TestALostRankIsAnErrorAndNoHang(t *testing.T) {
	onTwoRanks(t, func(rank int, broadcast func([]byte) error) {
		gpu := backend.Of(open(t, "cuda")).(backend.Accelerator)
		reducer := must(gpu.Join(rank, 2, broadcast))
		defer reducer.Close()
		tensor := must(backend.NewTensor(gpu, 1, 1<<20, dtype.F32))
		sum := func() error {
			return cmp.Or(reducer.Start(tensor), reducer.Wait(), tensor.ReadFloats(make([]float32, tensor.Len())))
		}
		if err := sum(); err != nil {
			t.Fatal(err)
		}
		if rank == 1 {
			syscall.Exit(0) // with no farewell to the other
		}
		if err := sum(); err == nil || !strings.Contains(err.Error(), "NCCL failed") {
			t.Errorf("got %v", err)
		}
	})
}

// onTwoRanks runs the test again in two processes. NCCL allows one rank a card on each
// host, so they pose as two hosts and talk over loopback.
func onTwoRanks(t *testing.T, work func(rank int, broadcast func([]byte) error)) {
	switch os.Getenv("NCCL_HOSTID") {
	case "first":
		work(0, func(id []byte) error { _, err := os.NewFile(3, "pipe").Write(id); return err })
		return
	case "second":
		work(1, func(id []byte) error { _, err := io.ReadFull(os.NewFile(3, "pipe"), id); return err })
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
