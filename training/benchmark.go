package training

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// Speed is what [Benchmark] measured.
type Speed struct {
	Parameters      int64
	Steps           int           // how many were timed
	StepTime        time.Duration // their median
	TokensPerSecond float64
	// GPUBytes is all the memory in use on a GPU during the steps; 0 on the CPU.
	GPUBytes int64
}

// Benchmark times whole training steps on random tokens, after two to warm up.
// With steps 0 it times as many as fit in three seconds, and at least three.
func Benchmark(ctx context.Context, device *kernels.Device, config Config, steps int) (Speed, error) {
	const warmup, leastSteps, duration = 2, 3, 3 * time.Second
	if !isOpen(device) {
		return Speed{}, errNoDevice
	}
	if steps < 0 {
		return Speed{}, badOption("the number of steps to time must be at least 0, not %d", steps)
	}
	if err := cmp.Or(config.Validate(), config.checkAdapter("")); err != nil {
		return Speed{}, err
	}
	random := rand.New(rand.NewPCG(config.Seed, 0))
	tokens := make([]int32, 1<<20+config.ContextLength)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(config.VocabularySize))
	}
	config.Steps = maxSteps // keeps the schedule defined however many are timed
	if err := config.checkMemory(device, config.modelConfig()); err != nil {
		return Speed{}, err
	}
	m, err := config.newModel(config.modelConfig())
	if err != nil {
		return Speed{}, err
	}
	l, err := newLearner(&ranks.Job{}, device, config, m, windows{tokencache.Pack(tokens), config.ContextLength, config.Seed}, config.ContextLength)
	if err != nil {
		return Speed{}, err
	}
	defer l.close()

	var times []time.Duration
	var total time.Duration
	for step := 1; len(times) < steps || steps == 0 && (len(times) < leastSteps || total < duration); step++ {
		if err := ctx.Err(); err != nil {
			return Speed{}, err
		}
		began := time.Now()
		if _, _, err := l.step(step); err != nil {
			return Speed{}, err
		}
		if took := max(time.Since(began), 1); step > warmup {
			times = append(times, took)
			total += took
		}
	}
	slices.Sort(times)
	median := times[len(times)/2]
	speed := Speed{
		Parameters: config.modelConfig().Parameters(), Steps: len(times), StepTime: median,
		TokensPerSecond: float64(l.loader.tokensOf(1)) / median.Seconds(),
	}
	if gpu, ok := backend.Of(device).(backend.Accelerator); ok {
		speed.GPUBytes, err = gpu.MemoryInUse()
	}
	return speed, err
}
