// Package engine runs a graph.Network on a backend: a [Trainer] learns, a
// [Scorer] measures the loss, and a [Decoder] computes logits through the KV
// cache. Each plans once and then allocates nothing. None may be used by two
// goroutines at once.
package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// resources takes memory and programs from a backend and gives them all back. It
// keeps the first error and does nothing after it.
type resources struct {
	backend   backend.Backend
	precision dtype.Type // of the activations
	planned   *graph.Network
	releases  []func()
	err       error
}

// requireMemory refuses work that the device cannot hold.
func (r *resources) requireMemory(bytes int, work, advice string) {
	info := r.backend.Info()
	if r.err == nil && info.MemoryBytes > 0 && int64(bytes) > info.MemoryBytes {
		available := human.Bytes(info.MemoryBytes)
		if _, shared := r.backend.(backend.Accelerator); shared {
			available, advice = available+" free", advice+", or stop what else runs on it"
		}
		r.err = fmt.Errorf("%s needs %s of memory, but %s has %s; %s", work, human.Bytes(int64(bytes)), info.Name, available, advice)
	}
}

// checkOpen keeps a backend from reading weights that closing the model has unmapped.
func checkOpen(network *graph.Network) error {
	if network != nil && network.Params[0].Data == nil {
		return errors.New("the model is closed; keep it open for as long as it is in use")
	}
	return nil
}

func (r *resources) plan(network *graph.Network, options graph.Options) *graph.Plan {
	plan := &graph.Plan{}
	r.planned, r.err = network, cmp.Or(r.err, checkOpen(network))
	if r.err == nil {
		if planned, err := graph.NewPlan(network, options, r.precision); err != nil {
			r.err = err
		} else {
			plan = planned
		}
	}
	return plan
}

func (r *resources) alloc(bytes int) (buffer backend.Buffer) {
	if r.err == nil {
		if buffer, r.err = r.backend.Alloc(bytes); r.err == nil {
			r.releases = append(r.releases, buffer.Free)
		}
	}
	return buffer
}

func (r *resources) compile(program *backend.Program) (executable backend.Executable) {
	if r.err == nil {
		if executable, r.err = r.backend.Compile(program); r.err == nil {
			r.releases = append(r.releases, executable.Close)
		}
	}
	return executable
}

// compiled is a plan that is ready to run.
type compiled struct {
	backend.Executable
	output  backend.Tensor
	network *graph.Network // whose weights it reads, if any
}

func (c compiled) Run(call *backend.Call) error {
	if err := checkOpen(c.network); err != nil {
		return err
	}
	return c.Executable.Run(call)
}

// bind compiles a plan, followed by any more steps.
func (r *resources) bind(plan *graph.Plan, memory graph.Memory, more ...backend.Step) compiled {
	if r.err != nil {
		return compiled{}
	}
	program, output := plan.Bind(memory)
	program.Steps = append(program.Steps, more...)
	return compiled{r.compile(program), output, r.planned}
}

// finish returns the first error, having released everything if there is one.
func (r *resources) finish() error {
	if r.err != nil {
		r.Close()
	}
	return r.err
}

// Close gives back the device's memory.
func (r *resources) Close() {
	for i := len(r.releases) - 1; i >= 0; i-- {
		r.releases[i]()
	}
	r.releases = nil
}

// checkIndexes guards the backends, which trust every index in a call.
func checkIndexes(indexes []int32, limit int, what string) error {
	for _, index := range indexes {
		if index < 0 || int(index) >= limit {
			return fmt.Errorf("%s %d is outside the model's range of 0 to %d", what, index, limit-1)
		}
	}
	return nil
}
