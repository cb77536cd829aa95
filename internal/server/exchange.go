package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"
)

// slowWrite is more than a write takes unless the client's buffers are full.
const slowWrite = 100 * time.Millisecond

// exchange is one request and its response, which is a JSON value or a stream of events.
type exchange struct {
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController
	timeout time.Duration
	began   time.Time
	// stalled is how long the client has kept writes waiting. It counts against every later write,
	// because the engine queues the chunks of a reader that lags.
	stalled time.Duration

	// status is how it ended, which for a stream need not be what the header said.
	status             int
	started, streaming bool
	// details go in its line of the log.
	details []any
	// release gives back its share of memory.
	release func()
}

// Deadlines fail only on a ResponseWriter that has none, whose owner must then see to them.
func newExchange(w http.ResponseWriter, r *http.Request, timeout time.Duration) *exchange {
	x := &exchange{w: w, r: r, control: http.NewResponseController(w), timeout: timeout, began: time.Now(), status: http.StatusOK}
	// This is for every route, because net/http waits even for a body that we do not want.
	_ = x.control.SetReadDeadline(x.began.Add(timeout))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	return x
}

func (x *exchange) armWrite() { _ = x.control.SetWriteDeadline(time.Now().Add(x.timeout - x.stalled)) }

func (x *exchange) close() {
	x.armWrite() // for what net/http writes after the handler
	if x.release != nil {
		x.release()
	}
}

func (x *exchange) write(data []byte) error {
	x.started = true
	x.armWrite()
	began := time.Now()
	_, err := x.w.Write(data)
	if err == nil {
		err = x.control.Flush()
	}
	if took := time.Since(began); took > slowWrite {
		x.stalled += took
	}
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		return errClientGone
	}
	_ = x.control.SetWriteDeadline(time.Time{}) // under HTTP/2 it would fire even between writes
	return nil
}

// send writes a whole response.
func (x *exchange) send(value any) error {
	var body bytes.Buffer
	if err := json.NewEncoder(&body).Encode(value); err != nil {
		return err
	}
	x.w.Header().Set("Content-Type", "application/json")
	x.w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	x.w.WriteHeader(x.status)
	return x.write(body.Bytes())
}

// event writes a server-sent event. The header waits for the first, so that a refusal
// before it still has its own status.
func (x *exchange) event(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return x.rawEvent(data)
}

func (x *exchange) rawEvent(data []byte) error {
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		x.w.Header().Set("Cache-Control", "no-cache")
		x.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	}
	return x.write(append(append([]byte("data: "), data...), "\n\n"...))
}

func (x *exchange) fail(e *apiError) {
	x.status = e.status
	switch {
	case x.streaming:
		_ = x.event(object{"error": e})
	case !x.started:
		if e.status == http.StatusTooManyRequests || e.status == http.StatusServiceUnavailable {
			x.w.Header().Set("Retry-After", "1")
		}
		_ = x.send(object{"error": e})
	}
}
