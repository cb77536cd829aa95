package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
)

// draftFlag is --draft, for a command that has --speculate.
type draftFlag struct{ name string }

func (f *draftFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.name, "draft", "", "a smaller `model` with the same tokenizer, which guesses tokens ahead")
}

func (f *draftFlag) check(speculate inference.Speculation) error {
	switch {
	case f.name == "" && speculate == inference.SpeculateDraft:
		return usageErrorf("--speculate draft needs a model; name it with --draft")
	case f.name != "" && speculate != "" && speculate != inference.SpeculateDraft:
		return usageErrorf("--draft would go unused under --speculate %s; drop one of them", speculate)
	}
	return nil
}

// open gives m its draft, if there is one, with the same --weights.
func (f *draftFlag) open(ctx context.Context, s *streams, target modelFlags, m *loadedModel) (err error) {
	if f.name != "" {
		target.name = f.name
		m.draft, err = target.open(ctx, s)
	}
	return err
}

// newSampler returns a Sampler that uses the model's draft.
func (m *loadedModel) newSampler() (*inference.Sampler, error) {
	sampler, err := inference.NewSampler(m.Model, m.tokenizer, m.device)
	if err != nil || m.draft == nil {
		return sampler, err
	}
	if err := sampler.UseDraft(m.draft.Model, m.draft.tokenizer); err != nil {
		sampler.Close()
		return nil, err
	}
	return sampler, nil
}
