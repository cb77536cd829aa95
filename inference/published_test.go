package inference

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func TestGPT2StreamsASplitCharacterWhole(t *testing.T) {
	dir := filepath.Join(testenv.Models(t), "gpt2")
	m := must(model.Open(dir, model.Options{}))
	t.Cleanup(func() { _ = m.Close() })
	s := newSampler(t, m, must(tokenizer.Open(dir)))
	for limit, want := range map[int][]string{3: {"", "", "🦙"}, 2: {"", "\xf0\x9f\xa6"}} {
		o := seeded(limit)
		o.Choose = func(step Step) (int32, error) { return []int32{8582, 99, 247}[len(step.TokenIDs)-1], nil }
		if _, chunks := stream(t, s, o); !slices.Equal(chunks, want) {
			t.Errorf("got %q, want %q", chunks, want)
		}
	}
}
