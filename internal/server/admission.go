package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/semaphore"
)

// The limits, which docs/server.md states.
const (
	maxBodyBytes   = 8 << 20
	maxChoices     = 128 // prompts times n
	maxStops       = 64
	maxStopBytes   = 1024
	maxBiases      = 4096
	maxTopLogProbs = 20
	maxMessages    = 2000
	maxParts       = 2000
	maxTools       = 128
	maxCalls       = 2000 // in one message
	maxVariables   = 128

	// smallBodyBytes of each body are free, so that large ones cannot crowd out the usual kind.
	smallBodyBytes = 64 << 10
	allBodyBytes   = 256 << 20
	// The prompts, results and responses of requests, by job.bytes.
	maxRequestBytes = 128 << 20
	allRequestBytes = 1 << 30
)

// admission bounds the memory of requests, outside the engine's cache.
type admission struct {
	bodies, requests *semaphore.Weighted
	// Decoding, a template and the tokenizer may need many times a body's size, so bodies take
	// turns. Small ones have their own line, and never wait for a large one.
	smallTurns, largeTurns *semaphore.Weighted
}

func newAdmission() *admission {
	return &admission{
		bodies: semaphore.NewWeighted(allBodyBytes), requests: semaphore.NewWeighted(allRequestBytes),
		smallTurns: semaphore.NewWeighted(4), largeTurns: semaphore.NewWeighted(1),
	}
}

// admit reads the body and, in its turn, gives it to prepare. The bytes that prepare says
// the rest of the exchange needs are reserved until that ends.
func (a *admission) admit(x *exchange, prepare func(*fields) (bytes int64, err error)) error {
	metered := &meteredReader{Reader: http.MaxBytesReader(x.w, x.r.Body, maxBodyBytes), budget: a.bodies}
	defer func() { a.bodies.Release(metered.charged) }()
	body, err := readBody(x, metered)
	if err != nil {
		return err
	}
	turns := a.smallTurns
	if len(body) > smallBodyBytes {
		turns = a.largeTurns
	}
	if err := turns.Acquire(x.r.Context(), 1); err != nil {
		return err
	}
	defer turns.Release(1)
	f, err := parseBody(body)
	if err != nil {
		return err
	}
	needed, err := prepare(f)
	if err != nil {
		return err
	}
	if !a.requests.TryAcquire(needed) {
		return errBusy
	}
	x.release = func() { a.requests.Release(needed) }
	return nil
}

func readBody(x *exchange, r io.Reader) ([]byte, error) {
	tooLarge := newError(http.StatusRequestEntityTooLarge, "body_too_large", "the body has over %d MiB; send less in one request", maxBodyBytes>>20)
	body, err := io.ReadAll(r)
	if err == nil {
		_ = x.control.SetReadDeadline(time.Time{})
		return bytes.TrimPrefix(body, []byte("\ufeff")), nil
	}
	// Most clients read the answer only once they have sent everything.
	_, _ = io.CopyN(io.Discard, x.r.Body, 8*maxBodyBytes)
	x.w.Header().Set("Connection", "close")
	switch _, over := errors.AsType[*http.MaxBytesError](err); {
	case over:
		return nil, tooLarge
	case errors.Is(err, errBusy):
		return nil, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, newError(http.StatusRequestTimeout, "timeout", "the body did not arrive within %v; send it faster", x.timeout)
	}
	return nil, newError(http.StatusBadRequest, "invalid_body", "the body is cut short or wrongly framed; send it again")
}

// meteredReader charges for bytes as they come, so that a client which only promises them holds nothing.
type meteredReader struct {
	io.Reader
	budget        *semaphore.Weighted
	read, charged int64
}

func (m *meteredReader) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if m.read += int64(n); m.read > smallBodyBytes {
		if !m.budget.TryAcquire(int64(n)) {
			return 0, errBusy
		}
		m.charged += int64(n)
	}
	return n, err
}
