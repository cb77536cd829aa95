//go:build unix

package cli

import (
	"os"

	"golang.org/x/sys/unix"
)

// pollPipe reports at once whether bytes are waiting, and whether the writer has gone.
func pollPipe(pipe *os.File) (waiting, closed bool) {
	polled := []unix.PollFd{{Fd: int32(pipe.Fd()), Events: unix.POLLIN}}
	_, _ = unix.Poll(polled, 0) // a failure leaves no events
	return polled[0].Revents&unix.POLLIN != 0, polled[0].Revents&unix.POLLHUP != 0
}
