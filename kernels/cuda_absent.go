//go:build !gpu

package kernels

import (
	"errors"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

const bestDevice = "cpu"

func openCUDA(int) (backend.Backend, error) {
	return nil, errors.New("this build has no CUDA support; run scripts/build-gpu.sh in a clone to get the GPU build, or use the device cpu")
}
