// Package kernels chooses the [Device] that does the arithmetic, and samples tokens
// on it exactly: see [TopKTopP]. A row may hold up to 2^31-1 values, and a batch as
// many rows. GPUs need the build tag gpu, which scripts/build-gpu.sh sets.
package kernels

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu"
)

// ErrBadOption marks an error in the options themselves, as against a device
// that is missing or broken.
var ErrBadOption = errors.New("bad device option")

const maxThreads = 1024

// Options choose a device. The zero value takes the best one there is.
type Options struct {
	// Name is "auto" (or empty), "cpu", "cuda" or "cuda:N". Auto is cuda in the GPU
	// build, and otherwise the CPU. Under mpirun or srun, cuda is the local rank's card.
	Name string
	// Threads is the number of CPU threads; 0 uses every core the process may use.
	Threads int
}

type holder = backend.Holder

// Device is the CPU or one GPU. Several goroutines may share it.
type Device struct{ holder }

// Open returns a device, which the caller must close.
func Open(options Options) (*Device, error) {
	if options.Threads < 0 || options.Threads > maxThreads {
		return nil, fmt.Errorf("%w: the number of threads must be from 0 (every core) to %d, not %d",
			ErrBadOption, maxThreads, options.Threads)
	}
	name := options.Name
	if name == "" || name == "auto" {
		name = bestDevice
	}
	var opened backend.Backend
	var err error
	if ordinal, isCUDA := cudaOrdinal(name); isCUDA {
		opened, err = openCUDA(ordinal)
	} else if name == "cpu" {
		opened, err = cpu.New(options.Threads)
	} else {
		err = fmt.Errorf("%w: %q is not a device; use auto, cpu, cuda or cuda:N", ErrBadOption, name)
	}
	if err != nil {
		return nil, err
	}
	return &Device{backend.Hold(opened)}, nil
}

func cudaOrdinal(name string) (int, bool) {
	if name == "cuda" {
		return -1, true
	}
	digits, ok := strings.CutPrefix(name, "cuda:")
	ordinal, err := strconv.ParseUint(digits, 10, 16)
	return int(ordinal), ok && err == nil
}

// check refuses a Device that did not come from Open.
func (d *Device) check() error {
	if d == nil || d.holder == nil {
		return errors.New("the Device was never opened; get one from kernels.Open")
	}
	return nil
}

// String describes the device, as in "cpu (AVX2, 2 threads)".
func (d *Device) String() string {
	if d.check() != nil {
		return "no device"
	}
	info := backend.Of(d).Info()
	switch info.Threads {
	case 0:
		return fmt.Sprintf("%s (%s)", info.Name, info.Description)
	case 1:
		return fmt.Sprintf("%s (%s, 1 thread)", info.Name, info.Description)
	}
	return fmt.Sprintf("%s (%s, %d threads)", info.Name, info.Description, info.Threads)
}

// Close releases the device. Close whatever uses it first.
func (d *Device) Close() error {
	if err := d.check(); err != nil {
		return err
	}
	return backend.Of(d).Close()
}
