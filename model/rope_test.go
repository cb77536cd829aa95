package model

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

func TestFrequenciesEqualThoseOfTransformers(t *testing.T) {
	const path = "testdata/frequencies.safetensors"
	file, err := safetensors.Open(path)
	check(t, err)
	defer file.Close()
	var configs map[string]string
	check(t, json.Unmarshal([]byte(file.Metadata()["configs"]), &configs))

	for name, want := range readFloats(t, path) {
		object, err := parseKeys([]byte(configs[name]))
		check(t, err)
		c, err := decodeConfig(object)
		check(t, err)
		got, inexact := variantOf[llamaVariant](c).rope.frequencies(c.HeadDim), 0
		for i := range want {
			if got[i] != want[i] {
				inexact++
			}
			// PyTorch's vectorised power is, rarely, one place off the nearest float32.
			if math.Nextafter32(got[i], want[i]) != want[i] || inexact > 1 {
				t.Fatalf("%s: frequency %d is %v, want %v", name, i, got[i], want[i])
			}
		}
	}
}
