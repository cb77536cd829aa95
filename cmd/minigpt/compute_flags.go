package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/kernels"
)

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
	return &loadedModel{m, device, cmp.Or(f.model.name, m.dir)}, nil
}

func (m *loadedModel) Close() error { return errors.Join(m.openedModel.Close(), m.device.Close()) }
