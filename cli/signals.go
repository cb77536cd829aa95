package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// untilAskedToStop ends with the first Ctrl-C, SIGTERM or hang-up. A second Ctrl-C or
// SIGTERM ends the process. A hang-up often comes twice, from the terminal and the shell.
func untilAskedToStop() context.Context {
	ctx := context.Background()
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP) // it lasts as long as the process
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// untilPipeCloses is for a command with work to save, which a write to a closed pipe would kill.
// It returns the streams to write to.
func untilPipeCloses(parent context.Context, s *streams) (context.Context, *streams, func()) {
	ctx, cancel := context.WithCancel(parent)
	unheard := make(chan os.Signal, 1) // a broken socket raises it too, so the write's error decides
	signal.Notify(unheard, syscall.SIGPIPE)
	watched := *s
	for _, stream := range []*io.Writer{&watched.out, &watched.err} {
		if !isTerminal(*stream) {
			*stream = watchedPipe{*stream, cancel}
		}
	}
	return ctx, &watched, cancel
}

type watchedPipe struct {
	io.Writer
	closed func()
}

func (w watchedPipe) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		w.closed()
	}
	return n, err
}
