package kernels

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// shapesOfRows give the logit at each place. Between them they reach every path of
// the kernels: guesses that miss, lists that overflow, and ties across the cut.
var shapesOfRows = []func(r *rand.Rand, i, size int) float64{
	func(r *rand.Rand, _, _ int) float64 { return r.NormFloat64() },
	func(r *rand.Rand, _, _ int) float64 { return 4 * r.NormFloat64() },
	func(r *rand.Rand, _, _ int) float64 { return 1e-4 * r.NormFloat64() },
	func(*rand.Rand, int, int) float64 { return 0 },
	func(r *rand.Rand, _, _ int) float64 { return float64(r.IntN(3)) },
	func(r *rand.Rand, _, _ int) float64 { return math.Round(8*r.NormFloat64()) / 4 },
	func(_ *rand.Rand, i, size int) float64 { return 20 * float64(i) / float64(size) },
	func(r *rand.Rand, i, _ int) float64 { return r.NormFloat64() - 1.5*math.Log(float64(i+1)) },
	func(r *rand.Rand, _, size int) float64 { return max(0, 12-float64(r.IntN(size))) },
	func(r *rand.Rand, i, size int) float64 {
		if i == size-1 || r.IntN(size) < 20 {
			return r.NormFloat64()
		}
		return math.Inf(-1)
	},
}

// trial is a batch of rows of every shape, with its sorted form.
type trial struct {
	rows   [][]float32
	sorted []*sampling.Sorted
	draws  []Draw // with each row's temperature
	input  string
}

var inputKinds = []string{"probabilities", "f32", "bf16"}

func newTrial(r *rand.Rand, rows, size int, input string) *trial {
	t := &trial{input: input}
	first := r.IntN(len(shapesOfRows))
	for i := range rows {
		if i >= len(shapesOfRows) { // sorting is slow, so large batches repeat rows
			same := i % len(shapesOfRows)
			t.rows, t.sorted, t.draws = append(t.rows, t.rows[same]), append(t.sorted, t.sorted[same]), append(t.draws, t.draws[same])
			continue
		}
		row, shape := make([]float32, size), shapesOfRows[(first+i)%len(shapesOfRows)]
		for j := range row {
			switch logit := shape(r, j, size); input {
			case "probabilities":
				row[j] = float32(math.Exp(logit - float64(9*i)))
			case "bf16":
				row[j] = dtype.FromBF16(dtype.ToBF16(float32(logit)))
			default:
				row[j] = float32(logit - float64(9*i))
			}
		}
		temperature, top := []float32{1, 0.7, 2}[r.IntN(3)], slices.Max(row)
		weight := func(v float32) float64 { return math.Exp((float64(v) - float64(top)) / float64(temperature)) }
		if input == "probabilities" {
			weight = func(p float32) float64 { return float64(p) }
		}
		t.rows, t.sorted, t.draws = append(t.rows, row), append(t.sorted, sampling.Sort(row, weight)), append(t.draws, Draw{Temperature: temperature})
	}
	return t
}

func (t *trial) upload(d *Device) *Buffer {
	values := slices.Concat(t.rows...)
	if t.input != "bf16" {
		return must(Upload(d, values, len(t.rows), len(t.rows[0])))
	}
	narrow := make([]uint16, len(values))
	dtype.BF16.Encode(dtype.Bytes(narrow), values)
	return must(Upload(d, narrow, len(t.rows), len(t.rows[0])))
}

func (t *trial) redraw(r *rand.Rand) {
	size := int32(len(t.rows[0]))
	for i := range t.draws {
		draw := &t.draws[i]
		draw.TopK = []int32{0, 0, 0, 1, 2, 50, 50, 300, 1000, 6000, size - 1, r.Int32N(size)}[r.IntN(12)]
		draw.TopP = []float32{1, 1, 0.9, 0.9, 0.5, 0.999, 1e-3, r.Float32()}[r.IntN(8)]
		draw.Seed, draw.Position = r.Uint64(), r.Uint64()
		if t.input != "probabilities" {
			draw.MinP = []float32{0, 0, 0, 0.05, 1e-4, 1}[r.IntN(6)]
		}
	}
}

func (t *trial) draw(d *Device, values Array) []int64 {
	return drawRows(d, values, t.input != "probabilities", t.draws)
}

// trialShapes are rows and vocabulary: every cluster size, rows that are not aligned,
// and both sides of the kernels' limits.
func trialShapes(d *Device) [][2]int {
	if _, onCPU := backend.Of(d).(backend.Host); onCPU {
		return [][2]int{{10, 1}, {10, 7}, {10, 300}, {10, 6001}}
	}
	if testing.Short() { // for compute-sanitizer
		return [][2]int{{10, 7}, {10, 5633}, {10, 16385}, {10, 33001}}
	}
	return [][2]int{{300, 1}, {300, 2}, {300, 127}, {300, 129}, {300, 1025}, {300, 5632}, {300, 5633}, {40, 8193},
		{10, 50257}, {20, 50257}, {140, 50257}, {70, 32000}, {40, 129280}, {10, 151936}, {3, 600001}}
}

func forEveryTrial(t *testing.T, d *Device, test func(*testing.T, *trial, *rand.Rand)) {
	for _, shape := range trialShapes(d) {
		for i, input := range inputKinds {
			t.Run(fmt.Sprint(shape, input), func(t *testing.T) {
				t.Parallel()
				r := rand.New(rand.NewPCG(uint64(shape[0]+shape[1]), uint64(i)))
				test(t, newTrial(r, shape[0], shape[1], input), r)
			})
		}
	}
}

func rounds() int {
	if testing.Short() {
		return 2
	}
	return 10
}

func TestDrawsStayInTheSortedSet(t *testing.T) {
	onEveryDevice(t, func(t *testing.T, d *Device) {
		forEveryTrial(t, d, func(t *testing.T, trial *trial, r *rand.Rand) {
			values := trial.upload(d)
			defer values.Close()
			for range rounds() {
				trial.redraw(r)
				for i, id := range trial.draw(d, values) {
					draw := trial.draws[i]
					if !trial.sorted[i].Keeps(id, sampling.Filter{TopK: int(draw.TopK), TopP: draw.TopP, MinP: draw.MinP}, 1e-5) {
						t.Fatalf("row %d with %+v drew %d", i, draw, id)
					}
				}
			}
		})
	})
}

// From probabilities the arithmetic is in integers, so no draw at all may differ.
// From logits, the two devices round exp differently.
func TestGPUDrawsWhatTheCPUDoes(t *testing.T) {
	if testing.Short() {
		t.Skip("this repeats the launches of the test above, which is slow under compute-sanitizer")
	}
	onEveryGPU(t, func(t *testing.T, gpu *Device) {
		forEveryTrial(t, gpu, func(t *testing.T, trial *trial, r *rand.Rand) {
			cpu := open(t, "cpu")
			onGPU, onCPU := trial.upload(gpu), trial.upload(cpu)
			defer onGPU.Close()
			allowed := 0
			if trial.input != "probabilities" {
				allowed = 2 + rounds()*len(trial.rows)/100
			}
			for range rounds() {
				trial.redraw(r)
				got, want := trial.draw(gpu, onGPU), trial.draw(cpu, onCPU)
				for i := range got {
					if got[i] != want[i] {
						if allowed--; allowed < 0 {
							t.Fatalf("row %d with %+v drew %d, but %d on the CPU", i, trial.draws[i], got[i], want[i])
						}
					}
				}
			}
		})
	})
}

// The rows are long enough for the GPU to guess the cut from a histogram, in floats.
func TestTinyAndHugeProbabilitiesDrawAsOnTheCPU(t *testing.T) {
	onEveryGPU(t, func(t *testing.T, gpu *Device) {
		r, cpu := rand.New(rand.NewPCG(1, 2)), open(t, "cpu")
		for _, unit := range []float32{math.SmallestNonzeroFloat32, math.MaxFloat32 / 1000} {
			for _, levels := range []int{2, 1000} {
				row := make([]float32, 6001)
				for i := range row {
					row[i] = unit * float32(r.IntN(levels))
				}
				draws := make([]Draw, 8)
				for i := range draws {
					draws[i] = Draw{TopK: int32(i % 2 * 4000), TopP: 0.9, Seed: r.Uint64()}
				}
				values := matrix(slices.Repeat([][]float32{row}, len(draws))...)
				if got, want := drawRows(gpu, values, false, draws), drawRows(cpu, values, false, draws); !slices.Equal(got, want) {
					t.Errorf("%d multiples of %g: got %v, want %v", levels, unit, got, want)
				}
			}
		}
	})
}

// unlikely reports whether ids fail a chi-square test against chances, at five
// standard deviations. Neighbouring ids are pooled so that each class is common.
func unlikely(ids []int64, chances []float64) bool {
	const classes = 20
	classOf, below := make([]int, len(chances)), 0.0
	var expected, observed [classes]float64
	for id, chance := range chances {
		classOf[id] = min(int(below*classes), classes-1)
		expected[classOf[id]] += chance * float64(len(ids))
		below += chance
	}
	for _, id := range ids {
		observed[classOf[id]]++
	}
	statistic, freedom := 0.0, -1.0
	for class, want := range expected {
		if want > 0 {
			statistic, freedom = statistic+(observed[class]-want)*(observed[class]-want)/want, freedom+1
		}
	}
	return statistic > freedom+5*math.Sqrt(2*freedom)
}

func TestDrawsPassAChiSquareTestThatBiasFails(t *testing.T) {
	if testing.Short() {
		t.Skip("many draws are too slow under compute-sanitizer")
	}
	onEveryDevice(t, func(t *testing.T, d *Device) {
		size, batch, calls := 20000, 50, 400
		if _, onCPU := backend.Of(d).(backend.Host); onCPU {
			size = 200
		}
		r := rand.New(rand.NewPCG(1, 2))
		row := make([]float32, size)
		for i := range row {
			row[i] = float32(math.Exp(r.NormFloat64()))
		}
		values := must(Upload(d, slices.Repeat(row, batch), batch, size))
		defer values.Close()
		sorted := sampling.Sort(row, func(p float32) float64 { return float64(p) })
		for _, f := range []sampling.Filter{{TopK: 50, TopP: 0.9}, {TopP: 0.8}, {TopK: size / 2, TopP: 1}} {
			var fair, biased []int64
			draws := make([]Draw, batch)
			for call := range calls {
				for i := range draws {
					draws[i] = Draw{TopK: int32(f.TopK), TopP: f.TopP, Seed: uint64(i), Position: uint64(call)}
				}
				fair = append(fair, drawRows(d, values, false, draws)...)
			}
			// The biased sampler takes the lower of two ids one time in five.
			for i, id := range fair {
				if i%5 == 1 {
					id = min(id, fair[i-1])
				}
				biased = append(biased, id)
			}
			if chances := distribution(row, sorted, f); unlikely(fair, chances) || !unlikely(biased, chances) {
				t.Errorf("%+v: fair draws fail: %v; biased ones fail: %v", f, unlikely(fair, chances), unlikely(biased, chances))
			}
		}
	})
}

// The seeds' random numbers are within 2^-22 of each end of their range.
func TestExtremeDrawsStayOnTokensWithMass(t *testing.T) {
	var lowest, highest uint64
	for sampling.Random(lowest, 0) >= 1<<42 {
		lowest++
	}
	for ^sampling.Random(highest, 0) >= 1<<42 {
		highest++
	}
	onEveryDevice(t, func(t *testing.T, d *Device) {
		for _, size := range []int{5, 40000} {
			for _, k := range []int32{0, 3} {
				hot, pair := make([]float32, size), make([]float32, size)
				hot[2], pair[1], pair[size-2] = 1, 1, 1
				got := must(TopK(d, matrix(hot, hot, pair, pair), []int32{k, k, k, k}, []uint64{lowest, highest, lowest, highest}))
				if want := []int64{2, 2, 1, int64(size - 2)}; !slices.Equal(got, want) {
					t.Errorf("k=%d: got %v, want %v", k, got, want)
				}
			}
		}
	})
}

func TestMoreThanTwoBillionValues(t *testing.T) {
	onEveryGPU(t, func(t *testing.T, d *Device) {
		b := backend.Of(d)
		if testing.Short() || b.Info().MemoryBytes < 20e9 {
			t.Skip("this takes 18 GB of the GPU's memory, and is too slow under compute-sanitizer")
		}
		for _, shape := range [][2]int{{29000, 151936}, {2, math.MaxInt32}} {
			rows, size := shape[0], shape[1]
			values, bytes, _ := describe[float32](d, shape[:])
			values.memory = must(b.Alloc(bytes))
			want := slices.Repeat([]int64{-1}, rows) // all zero
			for _, row := range []int{0, rows / 2, rows - 1} {
				want[row] = int64(size - 1 - row)
				if err := values.memory.Write(4*(row*size+int(want[row])), dtype.Bytes([]float32{1})); err != nil {
					t.Fatal(err)
				}
			}
			for _, f := range []Draw{{TopK: 50, TopP: 0.9}, {TopP: 0.9}, {TopP: 1}} {
				got, err := TopKTopP(d, values, slices.Repeat([]int32{f.TopK}, rows), slices.Repeat([]float32{f.TopP}, rows), counting(rows))
				if !slices.Equal(got, want) {
					t.Errorf("%v with %+v: wrong ids (error: %v)", shape, f, err)
				}
			}
			_ = values.Close()
		}
	})
}

// distribution is the chance of drawing each token from a row of probabilities.
func distribution(row []float32, sorted *sampling.Sorted, f sampling.Filter) []float64 {
	chances, total := make([]float64, len(row)), 0.0
	for id, p := range row {
		if sorted.Keeps(int64(id), f, 0) {
			chances[id] = float64(p)
			total += chances[id]
		}
	}
	for id := range chances {
		chances[id] /= total
	}
	return chances
}
