package cli

import (
	"runtime"
	"testing"

	"github.com/minigpt-go/minigpt/kernels"
)

func TestThreadsBoundTheWholeProcess(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for threads, want := range map[int]int{0: 3, 2: 2, 5: 3} {
		runtime.GOMAXPROCS(3)
		device, err := (&deviceFlags{kernels.Options{Name: "cpu", Threads: threads}}).open()
		if err != nil {
			t.Fatal(err)
		}
		_ = device.Close()
		if got := runtime.GOMAXPROCS(0); got != want {
			t.Errorf("--threads %d leaves GOMAXPROCS at %d, want %d", threads, got, want)
		}
	}
}
