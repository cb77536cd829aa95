package inference

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/model"
)

// A field without a row would have no flag and no range, and a GPU would ignore it.
func TestEveryOptionIsDeclared(t *testing.T) {
	declared, stored := []string{"LogProbs", "PromptLogProbs", "TopLogProbs", "Schema", "IsReply", "Stream", "Adjust", "Choose"}, []string{}
	for _, option := range sampling.Options {
		if declared = append(declared, option.Field); option.Key != "" {
			stored = append(stored, option.Field)
		}
	}
	for typ, want := range map[reflect.Type][]string{reflect.TypeFor[Options](): declared, reflect.TypeFor[model.SamplingDefaults](): stored} {
		var got []string
		for field := range typ.Fields() {
			got = append(got, field.Name)
		}
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%v has the fields %v, but sampling.Options declares %v", typ, got, want)
		}
	}
}

var errOnDevice = errors.New("the device was asked to draw")

type tellingDevice struct{}

func (tellingDevice) Chosen() ([]backend.Chosen, error) { return nil, errOnDevice }

func TestAnOptionThatTheDeviceLacksIsDrawnOnTheHost(t *testing.T) {
	s, o := newSampler(t, seededModel(16), nil), seeded(8)
	o.MinP = 0.5
	want := generate(t, s, o, randomPrompt(3))
	s.scheduler.Chooser = tellingDevice{}
	if _, err := s.Generate(t.Context(), [][]int32{{1}}, o); !errors.Is(err, errOnDevice) {
		t.Errorf("an option that the device has gave %v", err)
	}

	minP := &sampling.Options[slices.IndexFunc(sampling.Options, func(o sampling.Option) bool { return o.Name == "min-p" })]
	minP.OnDevice = false
	defer func() { minP.OnDevice = true }()
	if got := generate(t, s, o, randomPrompt(3)); !sameTokens(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, err := s.Generate(t.Context(), [][]int32{{1}}, seeded(8)); !errors.Is(err, errOnDevice) {
		t.Errorf("an option that is off gave %v", err)
	}
}
