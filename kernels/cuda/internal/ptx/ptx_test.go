package ptx

import (
	"strings"
	"testing"
)

func TestEachCardGetsAFormThatItCanRun(t *testing.T) {
	for _, c := range []struct {
		module     string
		capability int
		target     string
	}{
		{"sample_probabilities", 80, "sm_80"}, {"sample_probabilities", 89, "sm_80"},
		{"sample_probabilities", 90, "sm_90"}, {"sample_probabilities", 120, "sm_90"}, {"touch", 90, "sm_80"},
		{"flash_64", 90, "sm_90a"}, {"flash_64", 120, "sm_80"},
	} {
		if text, err := Source(c.module, c.capability); err != nil || !strings.Contains(text, ".target "+c.target+"\n") {
			t.Errorf("%s on %d is not for %s (error: %v)", c.module, c.capability, c.target, err)
		}
	}
	if _, err := Source("touch", 75); err == nil {
		t.Error("a card that is too old got a module")
	}
}

func TestOnlyKernelsThatWaitOverlap(t *testing.T) {
	for _, c := range []struct {
		kernel     string
		capability int
		overlaps   bool
	}{{"add", 90, true}, {"add", 89, false}, {"embeddingBackward", 90, false}} {
		source, _ := Source("elementwise", c.capability)
		if entry, err := Find(source, Name{Kernel: c.kernel}); err != nil || entry.Overlaps != c.overlaps {
			t.Errorf("%+v: got %+v (error: %v)", c, entry, err)
		}
	}
}
