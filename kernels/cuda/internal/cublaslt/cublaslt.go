//go:build gpu

// Package cublaslt multiplies row-major matrices with NVIDIA's cuBLASLt, which it
// loads when it is first needed. The central type is [Library]. Call everything with
// the GPU's context current.
package cublaslt

// #cgo LDFLAGS: -ldl
// #include <stdlib.h>
// #include "bridge.h"
import "C"

import (
	"fmt"
	"sync"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/libraries"
)

// workspaceBytes is what NVIDIA recommends for Hopper.
const workspaceBytes = 32 << 20

var load = sync.OnceValue(func() error {
	names := []string{"libcublasLt.so.13", "libcublasLt.so.12"}
	if cu.Version() < 13000 { // version 13 needs a driver that is as new
		names = names[1:]
	}
	err := libraries.Load("MINIGPT_CUBLASLT", names, func(path string) string {
		text := C.CString(path)
		defer C.free(unsafe.Pointer(text))
		return C.GoString(C.ltLoad(text))
	})
	if err != nil {
		return fmt.Errorf("models need NVIDIA's cuBLASLt on a GPU, but it cannot be loaded (%w); "+
			"install cuBLAS 12 or 13, and put its folder on LD_LIBRARY_PATH or its file in MINIGPT_CUBLASLT", err)
	}
	return nil
})

// Library is a cuBLASLt handle with the algorithms that it has chosen.
type Library struct {
	handle    unsafe.Pointer
	workspace cu.DevicePtr
	plans     map[planKey]*C.Plan
}

type planKey struct {
	a, b, d C.Operand
	bias    bool
}

// Open returns a Library, which the caller must close.
func Open() (*Library, error) {
	if err := load(); err != nil {
		return nil, err
	}
	var handle unsafe.Pointer
	if status := C.ltCreate(&handle); status != 0 {
		return nil, fmt.Errorf("cuBLASLt did not start (status %d); see in nvidia-smi that the GPU has memory free", status)
	}
	workspace, err := cu.MemAlloc(workspaceBytes)
	if err != nil {
		C.ltDestroy(handle)
		return nil, fmt.Errorf("there is no room for cuBLASLt's workspace (%w); free some of the GPU's memory", err)
	}
	return &Library{handle: handle, workspace: workspace, plans: map[planKey]*C.Plan{}}, nil
}

// Close frees the library's memory.
func (l *Library) Close() {
	for _, plan := range l.plans {
		C.ltFree(plan)
	}
	C.ltDestroy(l.handle)
	_ = cu.MemFree(l.workspace)
}

// Matrix is row-major device memory, with rows Stride elements apart.
type Matrix struct {
	Address            uint64
	Rows, Cols, Stride int
	Type               dtype.Type
	// Transposed makes a product use the transpose of what is stored.
	Transposed bool
	// Batch, unless 0, makes it that many matrices, which are multiplied one for one with others.
	Batch int
}

// BatchStride is the elements from one matrix of a batch to the next. It keeps each as aligned as the first.
func (m Matrix) BatchStride() int { return (m.Rows*m.Stride + 127) &^ 127 }

// T is the transpose.
func (m Matrix) T() Matrix {
	m.Transposed = !m.Transposed
	return m
}

// Columns is count of the stored columns, from first on.
func (m Matrix) Columns(first, count int) Matrix {
	m.Address, m.Cols = m.Address+uint64(first*m.Type.Size()), count
	return m
}

// Slice is count of the stored rows, from first on.
func (m Matrix) Slice(first, count int) Matrix {
	m.Address, m.Rows = m.Address+uint64(first*m.Stride*m.Type.Size()), count
	return m
}

// Aligned reports whether every row is whole 16-byte pieces, as the fast kernels need.
func (m Matrix) Aligned() bool { return (m.Address|uint64((m.Stride|m.Cols)*m.Type.Size()))%16 == 0 }

// operand describes m to cuBLASLt, which is column-major and so sees its transpose.
func (m Matrix) operand(alsoAt uint64) C.Operand {
	bits := m.Address | alsoAt | uint64(m.Stride*m.Type.Size()) | 256
	operand := C.Operand{rows: C.uint64_t(m.Cols), cols: C.uint64_t(m.Rows), stride: C.uint64_t(m.Stride), alignment: C.uint32_t(bits & -bits)}
	if m.Type == dtype.BF16 {
		operand._type = 14 // CUDA_R_16BF
	}
	if m.Batch > 0 {
		operand.batch, operand.batchStride = C.int32_t(m.Batch), C.int64_t(m.BatchStride())
	}
	if m.Transposed {
		operand.transposed = 1
	}
	return operand
}

// Multiply starts out = a·b + addend + bias, summing in float32. addend is laid out as
// out is, and may be out; bias is one row of out's type. Either may be 0.
func (l *Library) Multiply(stream cu.Stream, out, a, b Matrix, addend, bias uint64) error {
	return l.multiply(stream, out, 1, a, b, 1, addend, bias)
}

// Combine starts out = alpha·a·b + beta·addend, and is otherwise like Multiply.
func (l *Library) Combine(stream cu.Stream, out Matrix, alpha float32, a, b Matrix, beta float32, addend uint64) error {
	return l.multiply(stream, out, alpha, a, b, beta, addend, 0)
}

func (l *Library) multiply(stream cu.Stream, out Matrix, alpha float32, a, b Matrix, beta float32, addend, bias uint64) error {
	// The transposes multiply in the other order.
	key := planKey{a: b.operand(0), b: a.operand(0), d: out.operand(addend), bias: bias != 0}
	plan := l.plans[key]
	var status C.int
	if plan == nil {
		plan = new(C.Plan)
		if status = C.ltPlan(l.handle, plan, key.a, key.b, key.d, C.uint64_t(bias), workspaceBytes); status == 0 {
			l.plans[key] = plan
		} else {
			C.ltFree(plan)
		}
	}
	if status == 0 {
		status = C.ltRun(l.handle, plan, C.float(alpha), C.uint64_t(b.Address), C.uint64_t(a.Address), C.float(beta), C.uint64_t(addend), C.uint64_t(out.Address),
			C.uint64_t(bias), C.uint64_t(l.workspace), workspaceBytes, C.uintptr_t(uintptr(unsafe.Pointer(stream.C()))))
	}
	if status != 0 {
		return fmt.Errorf("cuBLASLt failed with status %d on a product of %d×%d and %d×%d %v matrices",
			status, a.Rows, a.Cols, b.Rows, b.Cols, a.Type)
	}
	return nil
}
