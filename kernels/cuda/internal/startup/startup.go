//go:build gpu

// Package startup loads and starts the driver, and explains one that will not start.
// scripts/cuda-env.sh leaves the driver's functions unbound until their first call, so
// a machine without one gets this far. None may be called if [Err] is set.
package startup

// #cgo LDFLAGS: -lcuda -ldl
// #include <cuda.h>
// #include <dlfcn.h>
// #undef cuInit // the shim's stand-in
// static int loadDriver(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) != NULL; }
import "C"

import (
	"errors"
	"fmt"
)

// Err is why the driver did not start, or nil. It is tried as the process begins,
// since a program may use gorgonia.org/cu itself before it opens a device.
var Err = startDriver()

func startDriver() error {
	if C.loadDriver() == 0 {
		return errors.New("the NVIDIA driver (libcuda.so.1) cannot be loaded; install it (in a container, pass the GPU through)")
	}
	switch result := C.cuInit(0); result {
	case C.CUDA_SUCCESS:
		return nil
	case C.CUDA_ERROR_NO_DEVICE:
		return errors.New("no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES")
	case C.CUDA_ERROR_STUB_LIBRARY:
		return errors.New("the libcuda.so.1 in use is the toolkit's stub; install the NVIDIA driver and keep the stub off LD_LIBRARY_PATH")
	default:
		return fmt.Errorf("the NVIDIA driver did not start (CUDA error %d); check that nvidia-smi works", result)
	}
}
