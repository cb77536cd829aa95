package bench

import (
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu"
)

// cheat changes each request before an honest backend sees it.
type cheat struct {
	backend.Host
	change func(*backend.Sampling)
}

func (c cheat) Sample(request *backend.Sampling) error {
	changed := *request
	c.change(&changed)
	return c.Host.Sample(&changed)
}

func TestMeasureCatchesWrongTokens(t *testing.T) {
	honest, err := cpu.New(1)
	if err != nil {
		t.Fatal(err)
	}
	defer honest.Close()
	for name, change := range map[string]func(*backend.Sampling){
		"honest":             func(*backend.Sampling) {},
		"skips top-p":        func(r *backend.Sampling) { r.TopP = nil },
		"repeats its draws":  func(r *backend.Sampling) { r.Advance = 0 },
		"reads cached input": func(r *backend.Sampling) { r.Values.Offset = 0 },
	} {
		inputs, err := newSampleInputs(cheat{honest.(backend.Host), change}, noiseRows(8, 200, 1, false), 200, false)
		if err != nil {
			t.Fatal(err)
		}
		_, err = inputs.Measure(t.Context(), SampleWork{Batch: 2, TopK: []int32{50}, TopP: []float32{0.9}})
		if (err == nil) != (name == "honest") {
			t.Errorf("a sampler that is %q got the error %v", name, err)
		}
	}
}
