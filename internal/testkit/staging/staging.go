// Package staging lets tests without a GPU take the paths that need a [backend.Stager].
package staging

import (
	"errors"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Host takes calls as an accelerator does.
type Host struct{ backend.Host }

type stager struct {
	backend.Executable
	staged *backend.Call
}

// Compile returns a [backend.Stager].
func (h Host) Compile(program *backend.Program) (backend.Executable, error) {
	compiled, err := h.Host.Compile(program)
	return &stager{Executable: compiled}, err
}

func (s *stager) Stage(call *backend.Call) error {
	s.staged = call
	return nil
}

func (s *stager) RunStaged() error { return s.Run(s.staged) }

func (s *stager) ReadLater(scalars ...backend.Tensor) (wait func() ([]float32, error), err error) {
	values := make([]float32, len(scalars))
	for i, scalar := range scalars {
		err = errors.Join(err, scalar.ReadFloats(values[i:i+1]))
	}
	return func() ([]float32, error) { return values, nil }, err
}
