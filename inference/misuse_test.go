package inference

import (
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func TestZeroAndClosedValuesAreErrors(t *testing.T) {
	want := func(part string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
	wantOfEveryCall := func(part string, s *Sampler) {
		t.Helper()
		_, generating := s.Generate(t.Context(), [][]int32{{1, 2}}, seeded(2))
		_, logits := s.Logits(t.Context(), [][]int32{{1, 2}})
		_, tree := s.Tree(t.Context(), []int32{1, 2}, DefaultTreeOptions())
		for _, err := range []error{generating, logits, tree} {
			want(part, err)
		}
		s.Close()
	}
	wantOfEveryCall("NewSampler", &Sampler{})

	dir, device := t.TempDir(), newDevice(t, 1)
	if err := seededModel(64).Save(dir); err != nil {
		t.Fatal(err)
	}
	mapped := must(model.Open(dir, model.Options{}))
	_, err := NewSampler(&model.Model{}, nil, device)
	want("model.Open", err)
	_, err = NewSampler(mapped, nil, &kernels.Device{})
	want("kernels.Open", err)
	_, err = NewSampler(mapped, &tokenizer.Tokenizer{}, device)
	want("tokenizer.Open", err)
	_, err = new(ChatTemplate).Prompt([]Message{{Role: "user", Content: "a"}})
	want("NewChatTemplate", err)

	other := must(kernels.Open(kernels.Options{Threads: 1}))
	orphan := must(NewSampler(mapped, nil, other))
	_ = other.Close()
	wantOfEveryCall("device is closed", orphan)

	s, options := must(NewSampler(mapped, nil, device)), seeded(9)
	options.Stream = func(Chunk) error { return mapped.Close() }
	_, err = s.Generate(t.Context(), [][]int32{{1, 2}}, options)
	want("the model is closed", err)
	wantOfEveryCall("the model is closed", s)
	_, err = NewSampler(mapped, nil, device)
	want("the model is closed", err)
}
