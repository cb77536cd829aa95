package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu"
)

// smallHost has little memory, and shows what it is asked to read.
type smallHost struct {
	backend.Host
	touched func([]float32)
}

func (smallHost) Info() backend.Info { return backend.Info{MemoryBytes: 20 << 20} }

func (h smallHost) Touch(t backend.Tensor) error {
	h.touched(dtype.View[float32](t.Buffer.(backend.HostBuffer).Bytes()))
	return h.Host.Touch(t)
}

func TestBandwidthReadsWrittenMemoryThatFits(t *testing.T) {
	t.Parallel()
	device, err := cpu.New(1)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	var array []float32
	rate, err := Bandwidth(smallHost{device.(backend.Host), func(values []float32) { array = values }})
	if err != nil || rate <= 0 {
		t.Fatalf("got %v bytes a second and the error %v", rate, err)
	}
	if 4*len(array) != 5<<20 || slices.Contains(array, 0) {
		t.Errorf("read %d bytes, want a quarter of the memory with no zero among them", 4*len(array))
	}
}

func TestHostRateTakesTheBestRun(t *testing.T) {
	t.Parallel()
	pause := time.Second / 2
	rate, err := hostRate(1000, func() error {
		time.Sleep(pause)
		pause = 10 * time.Millisecond
		return nil
	})
	if err != nil || rate <= 2000 || rate > 100000 {
		t.Errorf("1,000 units in 500 ms and then in 10 ms gave the rate %v and the error %v", rate, err)
	}
}
