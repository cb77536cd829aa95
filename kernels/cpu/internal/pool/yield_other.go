//go:build !linux

package pool

import "time"

// spinTime bridges only the gaps between the jobs of one step, as spinning here keeps other processes from the core.
const spinTime = 150 * time.Microsecond

func yieldCore() {}
