package pool

import (
	"time"

	"golang.org/x/sys/unix"
)

// spinTime bridges the gaps between the jobs of one step, and the wait for a slow worker.
// In a virtual machine, a core that has gone idle can take milliseconds to come back.
const spinTime = 3 * time.Millisecond

// yieldCore lets another thread have this core, such as the worker that this one is waiting for.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
