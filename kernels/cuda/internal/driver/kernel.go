//go:build gpu

package driver

/*
#include <cuda.h>
#include <stdint.h>

typedef struct {
	uint64_t address, rows, cols, strideBytes, boxRows;
} Boxes;

static CUresult launchOnHopper(CUfunction function, CUlaunchConfig config, unsigned cluster, int overlap, Boxes *boxes, int boxCount, uint64_t *arguments, int count) {
	void *pointers[boxCount + count];
	CUtensorMap maps[4] __attribute__((aligned(128)));
	for (int i = 0; i < boxCount; i++) {
		const cuuint64_t size[] = {boxes[i].cols, boxes[i].rows}, stride = boxes[i].strideBytes;
		const cuuint32_t box[] = {64, boxes[i].boxRows}, steps[] = {1, 1};
		CUresult result = cuTensorMapEncodeTiled(pointers[i] = maps + i, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, (void *)boxes[i].address, size, &stride, box, steps,
			CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
		if (result) return result;
	}
	for (int i = 0; i < count; i++) pointers[boxCount + i] = arguments + i;
	CUlaunchAttribute attributes[2] = {{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION}, {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}};
	attributes[0].value.programmaticStreamSerializationAllowed = overlap;
	attributes[1].value.clusterDim.x = cluster;
	attributes[1].value.clusterDim.y = attributes[1].value.clusterDim.z = 1;
	config.attrs = attributes;
	config.numAttrs = cluster > 1 ? 2 : 1;
	return cuLaunchKernelEx(&config, function, pointers, NULL);
}
*/
import "C"

import (
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/ptx"
)

// Kernel is a function of a loaded module.
type Kernel struct {
	name     string
	function cu.Function
	ptx.Entry
	sharedBytes int // the most that it has been allowed
}

// Kernel finds a function. The driver compiles a module at its first use, and
// keeps the result in its cache on disk.
func (c *Context) Kernel(name ptx.Name) (*Kernel, error) {
	if kernel := c.kernels[name]; kernel != nil {
		return kernel, nil
	}
	source, err := ptx.Source(name.Module, c.Capability)
	if err != nil {
		return nil, err
	}
	entry, err := ptx.Find(source, name)
	if err != nil {
		return nil, err
	}
	module, ok := c.modules[name.Module]
	if !ok {
		if module, err = cu.LoadData(source); err != nil {
			return nil, fmt.Errorf("the driver cannot load the %s kernels (%w); it must support CUDA 12.4 or later", name.Module, err)
		}
		c.modules[name.Module] = module
	}
	function, err := module.Function(entry.Symbol)
	if err != nil {
		return nil, fmt.Errorf("finding the kernel %s: %w", entry.Symbol, err)
	}
	c.kernels[name] = &Kernel{name: name.Kernel, function: function, Entry: entry}
	return c.kernels[name], nil
}

// Launch starts the kernel. Each argument takes a 64-bit slot, whatever its type.
func (k *Kernel) Launch(stream cu.Stream, shape launch.Shape, arguments ...uint64) error {
	if err := k.launch(stream, shape, arguments); err != nil {
		return fmt.Errorf("launching the kernel %s: %w", k.name, err)
	}
	return nil
}

func (k *Kernel) launch(stream cu.Stream, shape launch.Shape, arguments []uint64) error {
	if count := len(shape.Boxes) + len(arguments); count != k.Parameters {
		return fmt.Errorf("it takes %d arguments, not %d", k.Parameters, count)
	}
	function := handle[C.CUfunction](k.function)
	if shape.SharedBytes > k.sharedBytes {
		if err := check(C.cuFuncSetAttribute(function, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(shape.SharedBytes))); err != nil {
			return err
		}
		k.sharedBytes = shape.SharedBytes
	}
	x, y, z := shape.Grid[0], max(shape.Grid[1], 1), max(shape.Grid[2], 1)
	if shape.Cluster > 1 || k.Overlaps || len(shape.Boxes) > 0 { // cu predates all three
		var boxes [4]C.Boxes
		for i, b := range shape.Boxes {
			boxes[i] = C.Boxes{C.uint64_t(b.Address), C.uint64_t(b.Rows), C.uint64_t(b.Cols), C.uint64_t(2 * b.Stride), C.uint64_t(b.BoxRows)}
		}
		var overlap C.int
		if k.Overlaps {
			overlap = 1
		}
		config := C.CUlaunchConfig{
			gridDimX: C.uint(x), gridDimY: C.uint(y), gridDimZ: C.uint(z), blockDimX: C.uint(shape.Threads), blockDimY: C.uint(max(shape.Teams, 1)), blockDimZ: 1,
			sharedMemBytes: C.uint(shape.SharedBytes), hStream: handle[C.CUstream](stream),
		}
		return check(C.launchOnHopper(function, config, C.uint(shape.Cluster), overlap, &boxes[0], C.int(len(shape.Boxes)), (*C.uint64_t)(&arguments[0]), C.int(len(arguments))))
	}
	pointers := make([]unsafe.Pointer, len(arguments))
	for i := range arguments {
		pointers[i] = unsafe.Pointer(&arguments[i])
	}
	return k.function.Launch(x, y, z, shape.Threads, max(shape.Teams, 1), 1, shape.SharedBytes, stream, pointers)
}

// handle is the driver's pointer inside one of cu's one-field structs.
func handle[Handle any, Wrapper cu.Function | cu.Stream](wrapper Wrapper) Handle {
	return *(*Handle)(unsafe.Pointer(&wrapper))
}

// StreamOf wraps a CUstream that someone else made.
func StreamOf(pointer uintptr) cu.Stream { return *(*cu.Stream)(unsafe.Pointer(&pointer)) }

func check(result C.CUresult) error {
	if result == C.CUDA_SUCCESS {
		return nil
	}
	var text *C.char
	C.cuGetErrorString(result, &text)
	return fmt.Errorf("%s (CUDA error %d)", C.GoString(text), result)
}
