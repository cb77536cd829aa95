package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 4096
	maxHeaderBytes = 32 << 10
	// idleTimeout is above the 60 seconds of the usual load balancers, which must be the first to hang up.
	idleTimeout = 75 * time.Second
)

// ServeOptions are about connections, where Config is about requests.
type ServeOptions struct {
	// Grace is how long running requests have to finish once the context ends.
	Grace time.Duration
	// HeaderTimeout is how long a client has to send its header; 0 means 10 seconds.
	HeaderTimeout time.Duration
	Logger        *slog.Logger
}

// Serve answers on listener until ctx ends. Then it closes the listener, lets the running
// requests finish, cuts off with an error those that outlast the grace, and returns nil.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, o ServeOptions) error {
	logger := cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	requests, cutOff := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cutOff(errShuttingDown)
	server := &http.Server{
		Handler: handler, BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: cmp.Or(o.HeaderTimeout, 10*time.Second), IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		// net/http's own answer to "OPTIONS *" would wait for a body without a deadline.
		DisableGeneralOptionsHandler: true,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	logger.Info("shutting down", "grace", o.Grace)
	drained := func(limit time.Duration) bool {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		return server.Shutdown(ctx) == nil
	}
	if !drained(o.Grace) {
		logger.Warn("cutting off the requests that still run")
		cutOff(errShuttingDown)
		drained(2 * time.Second) // for them to tell their clients
	}
	return nil
}
