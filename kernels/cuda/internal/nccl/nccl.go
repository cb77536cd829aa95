//go:build gpu

// Package nccl sums GPU memory over processes with NVIDIA's NCCL, which it loads when it
// is first needed. The central type is [Communicator]. Call everything with the GPU's
// context current.
package nccl

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// From nccl.h.
typedef struct { char bytes[128]; } UniqueId;
enum { kFloat32 = 7, kSum = 0, kInProgress = 7 };

static int (*GetUniqueId)(UniqueId *);
static int (*CommInitRank)(void **, int, UniqueId, int);
static int (*AllReduce)(uint64_t, uint64_t, size_t, int, int, void *, uintptr_t);
static int (*CommAbort)(void *);
static int (*CommGetAsyncError)(void *, int *);
static const char *(*GetErrorString)(int);

static const char *load(const char *path) {
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) return dlerror();
#define FIND(name) if (!(name = dlsym(library, "nccl" #name))) return "it lacks nccl" #name;
	FIND(GetUniqueId) FIND(CommInitRank) FIND(AllReduce) FIND(CommAbort) FIND(CommGetAsyncError) FIND(GetErrorString)
	return NULL;
}

static int newID(UniqueId *id) { return GetUniqueId(id); }
static int join(void **handle, int ranks, UniqueId id, int rank) { return CommInitRank(handle, ranks, id, rank); }
static int sum(void *handle, uint64_t address, size_t count, uintptr_t stream) {
	return AllReduce(address, address, count, kFloat32, kSum, handle, stream);
}
static int lateStatus(void *handle) {
	int late = 0, status = CommGetAsyncError(handle, &late);
	return status ? status : late == kInProgress ? 0 : late;
}
static void leave(void *handle) { CommAbort(handle); }
static const char *describe(int status) { return GetErrorString(status); }
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/kernels/cuda/internal/libraries"
)

var load = sync.OnceValue(func() error {
	err := libraries.Load("MINIGPT_NCCL", []string{"libnccl.so.2"}, func(path string) string {
		text := C.CString(path)
		defer C.free(unsafe.Pointer(text))
		return C.GoString(C.load(text))
	})
	if err != nil {
		return fmt.Errorf("several GPUs need NVIDIA's NCCL, but it cannot be loaded (%w); "+
			"install NCCL 2, and put its folder on LD_LIBRARY_PATH or its file in MINIGPT_NCCL", err)
	}
	return nil
})

const pollInterval = 100 * time.Millisecond

// Communicator is one rank's link to the others.
type Communicator struct {
	mutex   sync.Mutex
	handle  unsafe.Pointer // nil once it is closed or has failed
	failure atomic.Pointer[error]
}

// Join returns once every rank has called it. broadcast must replace its argument with
// rank 0's. The caller must close the Communicator.
func Join(rank, ranks int, broadcast func([]byte) error) (*Communicator, error) {
	if err := load(); err != nil {
		return nil, err
	}
	var id C.UniqueId
	if rank == 0 {
		if err := check(C.newID(&id)); err != nil {
			return nil, err
		}
	}
	if err := broadcast(unsafe.Slice((*byte)(unsafe.Pointer(&id)), unsafe.Sizeof(id))); err != nil {
		return nil, err
	}
	var handle unsafe.Pointer
	if err := check(C.join(&handle, C.int(ranks), id, C.int(rank))); err != nil {
		return nil, fmt.Errorf("%w, and check that each rank has a card of its own", err)
	}
	c := &Communicator{handle: handle}
	go func() {
		for c.poll() {
			time.Sleep(pollInterval)
		}
	}()
	return c, nil
}

// poll reports whether the link is still up. After a network fault a sum's kernel waits
// for ever, and so does whoever waits for the GPU, until the link is aborted.
func (c *Communicator) poll() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.handle != nil {
		if err := check(C.lateStatus(c.handle)); err != nil {
			c.failure.Store(&err) // first, as the abort lets waits end as if all were well
			c.abort()
		}
	}
	return c.handle != nil
}

// Err is the fault that broke the link, if any. The sums that it cut short hold garbage.
func (c *Communicator) Err() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Sum starts to replace count float32 values with their sums over the ranks.
func (c *Communicator) Sum(stream cu.Stream, address uint64, count int) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.handle == nil {
		return cmp.Or(c.Err(), errors.New("the link to the other ranks is closed"))
	}
	return check(C.sum(c.handle, C.uint64_t(address), C.size_t(count), C.uintptr_t(uintptr(unsafe.Pointer(stream.C())))))
}

// Close drops any sum that is under way, because another rank may have gone.
func (c *Communicator) Close() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.abort()
}

func (c *Communicator) abort() {
	if c.handle != nil {
		C.leave(c.handle)
		c.handle = nil
	}
}

func check(status C.int) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("NCCL failed (%s); set NCCL_DEBUG=WARN for the cause", C.GoString(C.describe(status)))
}
