//go:build mpi

package ranks

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu"
)

// No rank calls Wait until it has seen the sums, so they must have been made beside it.
func TestMPISumsBucketsInTheBackground(t *testing.T) {
	const size, count = 3, 1 << 20
	if firstSet(sizeVariables).variable == "" {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		launcher := exec.CommandContext(ctx, "mpirun", "--oversubscribe", "--allow-run-as-root", "-n", "3", os.Args[0], "-test.run=^"+t.Name()+"$")
		if output, err := launcher.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	job, err := Join()
	if err != nil || job.Size() != size {
		t.Fatalf("%d ranks: %v", job.Size(), err)
	}
	defer func() { _ = job.Leave(nil, func(err error) { t.Error(err) }) }()
	device, err := cpu.New(1)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	reducer, _ := job.Reducer(device)
	defer reducer.Close()

	values := slices.Repeat([]float32{float32(job.rank + 1)}, 3*count)
	buffer := device.(backend.Host).Wrap(dtype.Bytes(values))
	for _, first := range []int{2 * count, 0} {
		_ = reducer.Start(backend.Tensor{Buffer: buffer, Offset: 4 * first, Rows: 1, Cols: count})
	}
	for values[count-1] != 6 { // until the launcher's time is up
		time.Sleep(time.Millisecond)
	}
	_ = reducer.Wait()
	sums, own := slices.Repeat([]float32{6}, count), slices.Repeat([]float32{float32(job.rank + 1)}, count)
	if !slices.Equal(values, slices.Concat(sums, own, sums)) {
		t.Error("the buckets, and they alone, must hold the sums")
	}
}
