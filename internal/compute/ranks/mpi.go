//go:build mpi

package ranks

// Debian's headers are searched last, so that CC=mpicc can choose another MPI.

/*
#cgo linux CFLAGS: -isystem /usr/include/x86_64-linux-gnu/mpi -isystem /usr/include/aarch64-linux-gnu/mpi
#cgo LDFLAGS: -lmpi
#include <mpi.h>
#include <unistd.h>

// Each channel is a communicator, so that its calls never match the other's.
static MPI_Comm channels[2];
static MPI_Request meetings[2];

static int start(int *rank, int *size) {
	int threading;
	MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
	MPI_Comm_rank(MPI_COMM_WORLD, rank);
	MPI_Comm_size(MPI_COMM_WORLD, size);
	MPI_Comm_dup(MPI_COMM_WORLD, &channels[0]);
	MPI_Comm_dup(MPI_COMM_WORLD, &channels[1]);
	return threading >= MPI_THREAD_SERIALIZED;
}
static void arrive(int channel) { MPI_Ibarrier(channels[channel], &meetings[channel]); }
static int allArrived(int channel) {
	int done;
	MPI_Test(&meetings[channel], &done, MPI_STATUS_IGNORE);
	return done;
}
static void gather(int channel, void *mine, int length, void *all) {
	MPI_Allgather(mine, length, MPI_BYTE, all, length, MPI_BYTE, channels[channel]);
}
static void sum(int channel, float *values, int count) {
	MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, channels[channel]);
}
static void abortAll(void) { MPI_Abort(MPI_COMM_WORLD, 1); }
*/
import "C"

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"
)

const (
	controlChannel C.int = iota
	gradientChannel
)

type mpi struct {
	calling             sync.Mutex
	finishing, finished chan struct{}
}

func connect(launched launch) (_ link, _, _ int, err error) {
	m := &mpi{finishing: make(chan struct{}), finished: make(chan struct{})}
	var rank, size C.int
	threaded := make(chan bool)
	go func() {
		runtime.LockOSThread() // the thread that starts MPI must end it
		threaded <- C.start(&rank, &size) != 0
		<-m.finishing
		C.MPI_Finalize()
		close(m.finished)
	}()
	switch {
	case !<-threaded:
		err = errors.New("this MPI cannot be called from several threads; use one that offers MPI_THREAD_SERIALIZED")
	case size == 1 && launched.number > 1:
		err = launched.apart("MPI finds no other; use the mpirun of the MPI that minigpt was built with, or srun --mpi=pmix")
	default:
		return m, int(rank), int(size), nil
	}
	m.finish()
	return nil, 0, 0, err
}

func (m *mpi) call(f func()) {
	m.calling.Lock()
	defer m.calling.Unlock()
	f()
}

// await comes before each blocking call, which would spin on a core that has better work.
// The blocking calls are still used, as they have the best algorithms.
func (m *mpi) await(channel C.int, patience time.Duration) (met bool) {
	const spin, longestNap = 100 * time.Microsecond, 2 * time.Millisecond
	m.call(func() { C.arrive(channel) })
	for began := time.Now(); ; {
		m.call(func() { met = C.allArrived(channel) != 0 })
		waited := time.Since(began)
		if met || patience > 0 && waited > patience {
			return met
		}
		if waited > spin {
			C.usleep(C.useconds_t(min(waited/16, longestNap).Microseconds())) // time.Sleep rounds up to a millisecond
		}
	}
}

func (m *mpi) meet(patience time.Duration) bool { return m.await(controlChannel, patience) }

func (m *mpi) gather(mine, all []byte) {
	m.call(func() { C.gather(controlChannel, unsafe.Pointer(&mine[0]), C.int(len(mine)), unsafe.Pointer(&all[0])) })
}

func (m *mpi) sum(values []float32) {
	m.await(gradientChannel, 0)
	for part := range slices.Chunk(values, 1<<28) { // MPI counts in 32 bits
		m.call(func() { C.sum(gradientChannel, (*C.float)(&part[0]), C.int(len(part))) })
	}
}

func (m *mpi) finish() {
	close(m.finishing)
	<-m.finished
}

func (m *mpi) abort() { m.call(func() { C.abortAll() }) }
