//go:build gpu

package cuda_test

import (
	"slices"
	"testing"

	"gorgonia.org/cu"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/kernels/cuda"
)

func TestBorrowedMemoryIsSampledOnTheOwnersStream(t *testing.T) {
	const defaultStream = 1
	gpu := open(t, "cuda")
	rows := must(backend.NewTensor(backend.Of(gpu), 1, 7, dtype.F32))
	defer rows.Buffer.Free()
	if err := rows.WriteFloats([]float32{9, 0, 0, 1, 0, 1, 0}); err != nil {
		t.Fatal(err)
	}
	values := must(kernels.Borrow[float32](gpu, uintptr(cuda.AddressOf(rows.Buffer))+4, 2, 3))
	batch := kernels.Batch{
		Values: values, TopK: must(kernels.Upload(gpu, []int32{1, 1})), IDs: must(kernels.Upload(gpu, []int64{-9, -9})),
		Seeds: must(kernels.Upload(gpu, []uint64{1, 2})), Positions: must(kernels.Upload(gpu, []uint64{0, 0})),
	}
	if err := kernels.Enqueue(gpu, batch, defaultStream); err != nil {
		t.Fatal(err)
	}
	if err := backend.Of(gpu).(interface{ Do(func() error) error }).Do(cu.Synchronize); err != nil {
		t.Fatal(err)
	}
	if got := must(kernels.Download[int64](batch.IDs)); !slices.Equal(got, []int64{2, 1}) {
		t.Errorf("got %v", got)
	}
	_ = values.Close()
	if err := rows.ReadFloats(make([]float32, 7)); err != nil {
		t.Errorf("closing the borrowed buffer harmed its owner's: %v", err)
	}
}
