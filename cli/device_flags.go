package cli

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/kernels"
)

// deviceFlags are --device and --threads.
type deviceFlags struct{ kernels.Options }

func (f *deviceFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Name, "device", "auto", "where to compute: auto, cpu, cuda or cuda:N")
	cmd.Flags().IntVar(&f.Threads, "threads", 0, "CPU threads (default: every core)")
}

func (f *deviceFlags) open() (*kernels.Device, error) {
	device, err := kernels.Open(f.Options)
	if errors.Is(err, kernels.ErrBadOption) {
		return nil, usageError{err}
	}
	// The tokenizer and the loading of weights go by GOMAXPROCS, not by the device.
	if 0 < f.Threads && f.Threads < runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(f.Threads)
	}
	return device, err
}

// computeFlags are the flags of a command that runs a model on a device.
type computeFlags struct {
	model  modelFlags
	device deviceFlags
}

func (f *computeFlags) register(cmd *cobra.Command) {
	f.model.registerWithWeights(cmd)
	f.device.register(cmd)
}

// loadedModel is a model and the device to run it on. Close it after use.
type loadedModel struct {
	*openedModel
	device *kernels.Device
	// name is for messages, since a download's folder means nothing to its user.
	name string
	// draft is nil without --draft.
	draft *openedModel
}

// load opens the device first, so that a bad one is found before a download.
func (f *computeFlags) load(ctx context.Context, s *streams, open func(context.Context, *streams) (*openedModel, error)) (*loadedModel, error) {
	device, err := f.device.open()
	if err != nil {
		return nil, err
	}
	m, err := open(ctx, s)
	if err != nil {
		_ = device.Close()
		return nil, err
	}
	return &loadedModel{openedModel: m, device: device, name: cmp.Or(f.model.name, m.dir)}, nil
}

func (m *loadedModel) Close() (err error) {
	if m.draft != nil {
		err = m.draft.Close()
	}
	return errors.Join(err, m.openedModel.Close(), m.device.Close())
}
