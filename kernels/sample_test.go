package kernels

import (
	"math"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, name string) *Device {
	d, err := Open(Options{Name: name})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// onEveryDevice runs on the CPU and, in the GPU build, on both forms of the kernels.
func onEveryDevice(t *testing.T, test func(*testing.T, *Device)) {
	t.Run("cpu", func(t *testing.T) { test(t, open(t, "cpu")) })
	if bestDevice == "cuda" {
		onEveryGPU(t, test)
	}
}

func onEveryGPU(t *testing.T, test func(*testing.T, *Device)) {
	if bestDevice != "cuda" {
		t.Skip("this needs the build tag gpu; see scripts/test-gpu.sh")
	}
	for _, kernels := range []string{"", "general"} {
		t.Run("cuda"+kernels, func(t *testing.T) {
			t.Setenv("MINIGPT_CUDA", kernels)
			test(t, open(t, "cuda"))
		})
	}
}

func matrix[T Element](rows ...[]T) *tensor.Dense {
	return tensor.New(tensor.WithShape(len(rows), len(rows[0])), tensor.WithBacking(slices.Concat(rows...)))
}

func counting(n int) []uint64 {
	seeds := make([]uint64, n)
	for i := range seeds {
		seeds[i] = uint64(i)
	}
	return seeds
}

// drawRows draws from each row with its own Draw, as probabilities or as logits.
func drawRows(d *Device, values Array, logits bool, draws []Draw) []int64 {
	return must(sample(d, values, logits, draws))
}

var (
	nan = float32(math.NaN())
	inf = float32(math.Inf(1))
)

func TestSmallCases(t *testing.T) {
	uniform, minusZero := []float32{1, 1, 1, 1}, float32(math.Copysign(0, -1))
	onEveryDevice(t, func(t *testing.T, d *Device) {
		for _, c := range []struct {
			row    []float32
			logits bool
			draw   Draw
			want   []int64
		}{
			{[]float32{1, 7, 7, 0}, true, Draw{TopK: 1, TopP: 1, Temperature: 1}, []int64{1}},
			{[]float32{1, 7, 7, 0}, true, Draw{TopP: 1}, []int64{1}},
			{[]float32{5, 3, 3, 1}, true, Draw{TopK: 2, TopP: 1, Temperature: 1}, []int64{0, 1}},
			{[]float32{0, -1, -0.5, -inf}, true, Draw{TopP: 1, MinP: 0.5, Temperature: 1}, []int64{0, 2}},
			{[]float32{-3e38, 3e38, 3e38}, true, Draw{TopP: 1, Temperature: 1e-40}, []int64{1, 2}},
			{[]float32{minusZero, 0, -1}, true, Draw{TopK: 1, TopP: 1, Temperature: 1}, []int64{0}},
			{[]float32{.4, .3, .2, .1}, false, Draw{TopK: 2, TopP: .5}, []int64{0}},
			{[]float32{.5, .25, .25}, false, Draw{TopP: .5}, []int64{0, 1}},
			{[]float32{2, 1, 1}, false, Draw{TopP: .5}, []int64{0, 1}},
			{[]float32{.1, .6, .3}, false, Draw{TopP: 0}, []int64{1}},
			{[]float32{.1, .6, .3}, false, Draw{TopP: 1e-9}, []int64{1}},
			{uniform, false, Draw{TopK: 0, TopP: 1}, []int64{0, 1, 2, 3}},
			{uniform, false, Draw{TopK: -1, TopP: 1}, []int64{0, 1, 2, 3}},
			{uniform, false, Draw{TopK: 4, TopP: 1}, []int64{0, 1, 2, 3}},
			{uniform, false, Draw{TopK: 1 << 30, TopP: 1}, []int64{0, 1, 2, 3}},
			{[]float32{0, minusZero, 1, 0}, false, Draw{TopK: 3, TopP: 1}, []int64{2}},
			{[]float32{1e-45, 0, 3e-45}, false, Draw{TopP: 1}, []int64{0, 2}},
			{[]float32{3e38, 1, 3e38}, false, Draw{TopP: 1}, []int64{0, 2}},
			{[]float32{7}, false, Draw{TopK: 5, TopP: .5}, []int64{0}},
		} {
			draws := slices.Repeat([]Draw{c.draw}, 200)
			if testing.Short() { // for compute-sanitizer
				draws = draws[:24]
			}
			for i := range draws {
				draws[i].Seed = uint64(i)
			}
			got := drawRows(d, matrix(slices.Repeat([][]float32{c.row}, len(draws))...), c.logits, draws)
			if slices.Sort(got); !slices.Equal(slices.Compact(got), c.want) {
				t.Errorf("%v with %+v did not draw exactly %v", c.row, c.draw, c.want)
			}
		}
	})
}

func TestThresholdsArePerRow(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, d *Device) {
		if got := must(TopK(d, matrix([]float32{10, 9, 8}, []float32{3, 2, 1}), []int32{1, 1}, counting(2))); got[0] != 0 || got[1] != 0 {
			t.Errorf("got %v", got)
		}
	})
}

func TestBadRowIsNamedAndHarmsNoOther(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, d *Device) {
		for _, size := range []int{3, 70001} {
			row := func(last float32) []float32 { return append(make([]float32, size-1), last) }
			for _, bad := range []float32{nan, -nan, inf, -inf, -1e-45, 0} {
				spoilt := row(bad)
				if bad != 0 {
					spoilt[0] = 1
				}
				ids, err := TopKTopP(d, matrix(row(1), spoilt, row(2)), []int32{2, 0, 0}, []float32{1, .5, .5}, counting(3))
				if last := int64(size - 1); err == nil || !strings.HasPrefix(err.Error(), "row 1 ") || !slices.Equal(ids, []int64{last, -1, last}) {
					t.Errorf("a row with %v gave %v and the error %v", bad, ids, err)
				}
			}
		}
		for _, bad := range [][]float32{{1, nan}, {1, -nan}, {1, inf}, {-inf, -inf}} {
			if ids, err := SampleLogits(d, matrix(bad), []Draw{{}}); err == nil || ids[0] != -1 {
				t.Errorf("the logits %v gave %v", bad, ids)
			}
		}
	})
}

func TestBadArguments(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, d *Device) {
		row, k, p, seed := matrix([]float32{1, 2}), []int32{1}, []float32{1}, counting(1)
		closed, foreign := must(Upload(d, []float32{1, 2}, 1, 2)), must(Upload(open(t, "cpu"), []float32{1, 2}, 1, 2))
		_ = closed.Close()
		failure := func(_ any, err error) error { return err }
		for want, err := range map[string]error{
			"top-p":          failure(TopKTopP(d, row, k, []float32{nan}, seed)),
			"1, 2 and 1":     failure(TopKTopP(d, row, k, []float32{1, 1}, seed)),
			"settings for 2": failure(TopK(d, row, []int32{1, 1}, counting(2))),
			"not -1":         failure(SampleLogits(d, row, []Draw{{Temperature: -1}})),
			"not NaN":        failure(SampleLogits(d, row, []Draw{{Temperature: nan}})),
			"min-p":          failure(SampleLogits(d, row, []Draw{{MinP: 2}})),
			"no values":      failure(TopKTopP(d, (*tensor.Dense)(nil), k, p, seed)),
			"not int32":      failure(TopKTopP(d, matrix([]int32{1, 2}), k, p, seed)),
			"of shape [2]":   failure(TopKTopP(d, tensor.New(tensor.WithBacking([]float32{1, 2})), k, p, seed)),
			"closed":         failure(TopKTopP(d, closed, k, p, seed)),
			"another Device": failure(TopKTopP(d, foreign, k, p, seed)),
			"the shape [3]":  failure(Upload(d, p, 3)),
			"not int64":      failure(Download[int64](foreign)),
			"memory":         failure(Borrow[float32](d, 4096, 4)),
			"TopK must hold": Enqueue(d, Batch{Values: must(Upload(d, p, 1, 1)), TopK: must(Upload(d, []int32{1, 1}))}, 0),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got the error %v, want one with %q", err, want)
			}
		}
		if ids, err := TopKTopP(d, must(Upload(d, []float32{}, 0, 5)), nil, nil, nil); err != nil || len(ids) != 0 {
			t.Errorf("an empty batch gave %v and %v", ids, err)
		}
	})
}

type span [2]int

func (s span) Start() int { return s[0] }
func (s span) End() int   { return s[1] }
func (span) Step() int    { return 1 }

func TestViewsAreReadAsTheyLook(t *testing.T) {
	d := open(t, "cpu")
	whole := matrix([]float32{9, 1, 2}, []float32{8, 7, 3})
	sliced := must(whole.Slice(nil, span{1, 3}))
	if got := must(TopK(d, sliced, []int32{1, 1}, counting(2))); !slices.Equal(got, []int64{1, 0}) {
		t.Errorf("a slice gave %v", got)
	}
	if got := must(TopK(d, must(whole.SafeT()), []int32{1, 1, 1}, counting(3))); !slices.Equal(got, []int64{0, 1, 1}) {
		t.Errorf("a transpose gave %v", got)
	}
}

func TestEnqueueDrawsAnewAndFlagsBadSettings(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, d *Device) {
		values := must(Upload(d, make([]float32, 2*20000), 2, 20000))
		batch := Batch{
			Values: values, Logits: true, TopK: must(Upload(d, []int32{0, 0})), Temperatures: must(Upload(d, []float32{1, -1})),
			Seeds: must(Upload(d, []uint64{7, 7})), Positions: must(Upload(d, []uint64{1<<32 - 2, 0})), IDs: must(Upload(d, []int64{0, 0})),
		}
		for run := range uint64(4) {
			if err := Enqueue(d, batch, 0); err != nil {
				t.Fatal(err)
			}
			draw := Draw{TopP: 1, Temperature: 1, Seed: 7, Position: 1<<32 - 2 + run}
			want := must(SampleLogits(d, values, []Draw{draw, draw}))[0]
			if got := must(Download[int64](batch.IDs)); got[0] != want || got[1] != -2 {
				t.Errorf("run %d gave %v, want [%d -2]", run, got, want)
			}
		}
	})
}

func TestAnUnopenedDeviceIsAnError(t *testing.T) {
	values := tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{1, 2}))
	for _, d := range []*Device{nil, {}} {
		_, upload := Upload(d, []float32{1})
		_, borrow := Borrow[float32](d, 64, 1)
		_, topK := TopK(d, values, []int32{1}, []uint64{1})
		_, logits := SampleLogits(d, values, []Draw{{}})
		for i, err := range []error{upload, borrow, topK, logits, Enqueue(d, Batch{}, 0), d.Close()} {
			if err == nil || !strings.Contains(err.Error(), "kernels.Open") {
				t.Errorf("call %d on %v: got %v", i, d, err)
			}
		}
	}
}
