package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/minigpt-go/minigpt/inference"
)

// apiError is OpenAI's error object.
type apiError struct {
	status  int
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

func newError(status int, code, format string, args ...any) *apiError {
	kind := "invalid_request_error"
	if status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return &apiError{status: status, Message: fmt.Sprintf(format, args...), Type: kind, Code: code}
}

func badField(code, param, format string, args ...any) error {
	e := newError(http.StatusBadRequest, code, format, args...)
	e.Param = &param
	return e
}

func badValue(param, format string, args ...any) error {
	return badField("invalid_value", param, format, args...)
}

// statusClientGone is nginx's, and is only for the logs and metrics.
const statusClientGone = 499

var (
	errBusy         = newError(http.StatusTooManyRequests, "server_busy", "the server has all the work that it can hold; try again shortly")
	errShuttingDown = newError(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down; send the request again")
	errClientGone   = newError(statusClientGone, "client_gone", "the connection was closed or not read; keep it open until the reply ends")
)

func classify(ctx context.Context, err error) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	switch {
	case errors.Is(context.Cause(ctx), errShuttingDown):
		return errShuttingDown
	case errors.Is(ctx.Err(), context.DeadlineExceeded): // that of a program which wraps the handler
		return newError(http.StatusServiceUnavailable, "timeout", "the reply took too long; lower max_tokens")
	case ctx.Err() != nil:
		return errClientGone
	case errors.Is(err, inference.ErrBusy):
		return errBusy
	case errors.Is(err, inference.ErrBadOption):
		return newError(http.StatusBadRequest, "invalid_value", "%v", err)
	}
	return newError(http.StatusInternalServerError, "internal_error", "%v", err)
}
