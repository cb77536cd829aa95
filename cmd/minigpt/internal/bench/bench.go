// Package bench holds the measurements of "minigpt bench". A [Plan] runs one of each,
// and sets it against the device's ceilings: its [Bandwidth] and its [Arithmetic]. On the
// CPU each of those two takes about a second, and up to a gibibyte.
package bench

import (
	"math/rand/v2"
	"time"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// timed returns how long work takes, which on a coarse clock is still not 0.
func timed(work func() error) (time.Duration, error) {
	start := time.Now()
	err := work()
	return max(time.Since(start), 1), err
}

// fillNormal fills values with scale × normal noise.
func fillNormal(values []float32, scale float64, source rand.Source) {
	random := rand.New(source)
	for i := range values {
		values[i] = float32(scale * random.NormFloat64())
	}
}

func onCPU(device backend.Backend) bool {
	_, ok := device.(backend.Host)
	return ok
}
