//go:build gpu

package cuda_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
	"github.com/minigpt-go/minigpt/model"
)

// halves says where a block of each of GGUF's types has its f16 scales, and the values that spread its weights by about 1.
var halves = map[dtype.Type]map[int]float64{
	dtype.Q8_0: {0: 1. / 74}, dtype.Q4_0: {0: 1 / 4.6}, dtype.Q5_0: {0: 1 / 9.2},
	dtype.Q4_1: {0: 1 / 4.6, 2: -7.5 / 4.6}, dtype.Q5_1: {0: 1 / 9.2, 2: -15.5 / 9.2},
	dtype.Q4_K: {0: 1. / 256, 2: 7.5 / 256}, dtype.Q5_K: {0: 1. / 512, 2: 15.5 / 512}, dtype.Q6_K: {208: 1. / 1370},
}

// randomMatrix spreads weights by about deviation. In GGUF's types every bit but those of the f16 scales is random.
func randomMatrix(random *rand.Rand, typ dtype.Type, rows, cols int, deviation float64) dtype.Matrix {
	m := dtype.Matrix{Type: typ, Data: make([]byte, typ.MatrixSize(rows, cols)), Rows: rows, Cols: cols}
	if halves[typ] == nil {
		values := make([]float32, rows*cols)
		for i := range values {
			values[i] = float32(deviation * random.NormFloat64())
		}
		m.SetRows(0, values)
		return m
	}
	for i := range m.Data {
		m.Data[i] = byte(random.Uint32())
	}
	for block := range slices.Chunk(m.Data, typ.Size()) {
		size := math.Copysign(deviation*(0.5+random.Float64()), random.NormFloat64())
		for at, unit := range halves[typ] {
			binary.LittleEndian.PutUint16(block[at:], dtype.ToF16(float32(size*unit)))
		}
	}
	return m
}

func widened(m dtype.Matrix) []float32 {
	values := make([]float32, m.Rows*m.Cols)
	for row := range m.Rows {
		m.Row(values[row*m.Cols:], row)
	}
	return values
}

// quantisedStep is a step whose operands are still on the host.
type quantisedStep struct {
	kind            backend.Kind
	rows, outputs   int
	logits          bool
	x, residual     dtype.Matrix
	weights, biases []dtype.Matrix
}

// run gives a Tiler the operands as they are, and any other backend their float32 values.
// It returns the result with a spare row, which was NaN.
func (q quantisedStep) run(t *testing.T, b backend.Backend) []float32 {
	tiler, tiles := b.(backend.Tiler)
	// The matrices lie end to end in a buffer of just their size, as the engine has them.
	put := func(matrices ...dtype.Matrix) (tensors []backend.Tensor) {
		size := func(m dtype.Matrix) int {
			if tiles && m.Type.Quantised() {
				return tiler.TiledBytes(m)
			}
			return len(m.Data)
		}
		matrices = slices.DeleteFunc(slices.Clone(matrices), func(m dtype.Matrix) bool { return m.Data == nil })
		offset, total := 0, 0
		for i, m := range matrices {
			if !tiles {
				matrices[i].Type, matrices[i].Data = dtype.F32, dtype.Bytes(widened(m))
			}
			total += size(matrices[i])
		}
		buffer := must(b.Alloc(total))
		t.Cleanup(buffer.Free)
		for _, m := range matrices {
			tensor := backend.Tensor{Buffer: buffer, Offset: offset, Rows: m.Rows, Cols: m.Cols, Type: m.Type}
			if m.Type.Quantised() {
				tensor = must(tiler.WriteTiles(buffer, offset, m))
			} else if err := buffer.Write(offset, m.Data); err != nil {
				t.Fatal(err)
			}
			tensors, offset = append(tensors, tensor), offset+size(m)
		}
		return tensors
	}
	out := dtype.Matrix{Type: dtype.BF16, Rows: q.rows + 1, Cols: q.outputs}
	if q.kind == backend.CrossEntropy {
		out.Type, out.Rows = dtype.F32, 1
	} else if q.logits {
		out.Type = dtype.F32
	}
	got := slices.Repeat([]float32{float32(math.NaN())}, out.Rows*out.Cols)
	out.Data = make([]byte, out.Type.MatrixSize(out.Rows, out.Cols))
	out.SetRows(0, got)
	step := backend.Step{
		Op: backend.Op{Kind: q.kind}, In: put(q.x), Weights: put(q.weights...), Biases: put(q.biases...),
		Residual: backend.Optional(put(q.residual), 0), Out: put(out), OnLogitRows: q.logits,
	}
	call := backend.Call{LossScale: 1 / float32(q.rows)}
	for row := range q.rows {
		call.Tokens = append(call.Tokens, int32((row+1)*(q.weights[0].Rows-1)%q.weights[0].Rows))
		call.Positions, call.LogitRows = append(call.Positions, int32(row%19)), append(call.LogitRows, int32(row))
	}
	call.Targets = call.Tokens
	executable := must(b.Compile(&backend.Program{Steps: []backend.Step{step}}))
	defer executable.Close()
	if err := executable.Run(&call); err != nil {
		t.Fatal(err)
	}
	if err := step.Out[0].ReadFloats(got); err != nil {
		t.Fatal(err)
	}
	return got
}

func (q quantisedStep) check(t *testing.T, name string, gpu, cpu *kernels.Device, tolerance float64) {
	t.Run(name, func(t *testing.T) {
		got := q.run(t, backend.Of(gpu))
		for i, want := range q.run(t, backend.Of(cpu)) {
			a, b := float64(got[i]), float64(want)
			if math.IsNaN(a) != math.IsNaN(b) || math.Abs(a-b) > tolerance*(1+math.Abs(b)) {
				t.Fatalf("row %d, column %d is %g, want %g", i/q.outputs, i%q.outputs, a, b)
			}
		}
	})
}

func TestQuantisedOpsAgreeWithWidenedWeightsOnTheCPU(t *testing.T) {
	withEveryKernel(t, func(t *testing.T, gpu *kernels.Device) {
		cpu, random := open(t, "cpu"), rand.New(rand.NewPCG(3, 4))
		floats := func(rows, cols int) dtype.Matrix { return randomMatrix(random, dtype.BF16, rows, cols, 1) }
		for n, typ := range launch.TiledTypes {
			other := launch.TiledTypes[(n+1)%len(launch.TiledTypes)]
			_, block := typ.Block()
			widths := []int{block, 3 * block, 768, 8192 + block}
			if typ == dtype.Int8 {
				widths = append(widths, 7, 150)
			}
			for i, width := range widths {
				weights := func(typ dtype.Type, rows int) dtype.Matrix {
					return randomMatrix(random, typ, rows, width, 1/math.Sqrt(float64(width)))
				}
				name := func(op string, rows int) string { return fmt.Sprintf("%v/%s/%dx%d", typ, op, rows, width) }
				parts := []dtype.Matrix{weights(typ, 32), weights(typ, 19), weights(typ, 5)}
				if width%256 == 0 {
					parts = append(parts, weights(other, 16), weights(dtype.BF16, 8))
				}
				counts := []int{1, 8, 13, 131}
				if testing.Short() && width > 768 {
					counts = counts[:2] // more rows reach cuBLASLt's split-K kernels, in which racecheck reports hazards
				}
				for j, rows := range counts {
					q := quantisedStep{kind: backend.Linear, rows: rows, x: floats(rows, width), weights: parts}
					for _, part := range parts {
						if q.outputs += part.Rows; (i+j)%2 == 0 {
							q.biases = append(q.biases, floats(1, part.Rows))
						}
					}
					if (i+j)%3 != 1 {
						q.residual = floats(rows, q.outputs)
					}
					q.check(t, name("linear", rows), gpu, cpu, 0.02)
					if j == 2 {
						back := quantisedStep{kind: backend.LinearBackwardInput, rows: rows, outputs: width, x: floats(rows, q.outputs), weights: parts, residual: floats(rows, width)}
						back.check(t, name("backward", rows), gpu, cpu, 0.04)
					}

					// With few rows nothing is rounded to bf16, so one wrong bit of a weight shows.
					q = quantisedStep{kind: backend.Linear, rows: rows, outputs: 19, logits: true, x: q.x, weights: parts[1:2]}
					tolerance := 0.01
					if rows <= 13 && width%32 == 0 {
						tolerance = 2e-5
					}
					q.check(t, name("logits", rows), gpu, cpu, tolerance)
					q.kind, q.outputs, q.logits = backend.CrossEntropy, 1, false
					q.check(t, name("loss", rows), gpu, cpu, 0.005)
				}
				table, dense := randomMatrix(random, typ, 37, width, 1), floats(40, width)
				for j, tables := range [][]dtype.Matrix{{table}, {table, dense}, {dense, table}, {table, randomMatrix(random, typ, 19, width, 1)}} {
					quantisedStep{kind: backend.Embedding, rows: 41, outputs: width, weights: tables}.check(t, name(fmt.Sprint("embedding", j), 41), gpu, cpu, 0.004*float64(1+4*min(j, 1)))
				}
			}
		}
	})
}

func TestAMatrixIsWidenedInSeveralPieces(t *testing.T) {
	const rows, width = 70, 1024
	random, outputs := rand.New(rand.NewPCG(5, 6)), launch.WidenedRows(width)+24
	floats := func(rows, cols int) dtype.Matrix { return randomMatrix(random, dtype.BF16, rows, cols, 1) }
	quantisedStep{
		kind: backend.Linear, rows: rows, outputs: outputs, x: floats(rows, width), residual: floats(rows, outputs),
		weights: []dtype.Matrix{randomMatrix(random, dtype.Q4_K, outputs, width, 1./32)}, biases: []dtype.Matrix{floats(1, outputs)},
	}.check(t, "linear", open(t, "cuda"), open(t, "cpu"), 0.02)
	quantisedStep{
		kind: backend.LinearBackwardInput, rows: rows, outputs: width, x: floats(rows, outputs),
		weights: []dtype.Matrix{randomMatrix(random, dtype.Q4_K, outputs, width, 1./256)},
	}.check(t, "backward", open(t, "cuda"), open(t, "cpu"), 0.02)
}

// mixedModels returns a model whose matrices take the types in turn, and its twin in float32.
func mixedModels(types ...dtype.Type) (mixed, twin *model.Model) {
	config := model.Config{Architecture: model.Llama, VocabularySize: 1001, ContextLength: 200, Width: 256, MLPWidth: 512, Layers: 2, Heads: 4, KVHeads: 2, Bias: true, TiedEmbeddings: true}
	mixed, twin = must(model.New(config, 1)), must(model.New(config, 1))
	random, count := rand.New(rand.NewPCG(7, 8)), 0
	for i, p := range graph.NetworkOf(mixed).Params {
		if rows, cols := p.Dims(); p.Role.IsMatrix() {
			m := randomMatrix(random, types[count%len(types)], rows, cols, 0.06)
			p.Type, p.Data, graph.NetworkOf(twin).Params[i].Data = m.Type, m.Data, dtype.Bytes(widened(m))
			count++
		} else if p.Role == graph.Bias {
			p.Data = randomMatrix(random, dtype.F32, 1, cols, 0.1).Data
			graph.NetworkOf(twin).Params[i].Data = p.Data
		}
	}
	return mixed, twin
}

func TestAModelOfMixedTypesDecodesAndScoresAsOnTheCPU(t *testing.T) {
	gpu, cpu := open(t, "cuda"), open(t, "cpu")
	for _, types := range [][]dtype.Type{
		{dtype.Q6_K, dtype.Q4_K, dtype.Q4_K, dtype.Q5_K, dtype.Q4_0, dtype.Q4_1, dtype.F16, dtype.Q5_0, dtype.Q5_1, dtype.BF16, dtype.Q8_0, dtype.F32, dtype.Int8},
		{dtype.F16, dtype.Q4_0, dtype.Q4_0, dtype.Q4_0},
	} {
		mixed, twin := mixedModels(types...)
		options := inference.DefaultOptions()
		options.MaxTokens, options.LogProbs = 6, true
		for _, lengths := range [][]int{{30}, {1, 2, 3, 5, 7, 11, 13, 17, 19, 150}} {
			got, follow := generate(t, mixed, nil, gpu, lengths, options), options
			follow.Choose = func(step inference.Step) (int32, error) {
				return got[step.Index].TokenIDs[len(step.TokenIDs)-lengths[step.Index]], nil
			}
			for i, want := range generate(t, twin, nil, cpu, lengths, follow) {
				if !slices.EqualFunc(got[i].LogProbs, want.LogProbs, func(a, b float64) bool { return math.Abs(a-b) <= 0.1 }) {
					t.Errorf("%v, prompt %d of %v: got %.4f, want %.4f", types, i, lengths, got[i].LogProbs, want.LogProbs)
				}
			}
		}

		batch := engine.Batch{LossScale: 1. / 150}
		for i := range int32(150) {
			batch.Tokens, batch.Targets = append(batch.Tokens, i*i%1001), append(batch.Targets, 1000-6*i)
		}
		loss := func(device *kernels.Device, m *model.Model) float64 {
			scorer := must(engine.NewScorer(backend.Of(device), graph.NetworkOf(m), engine.BatchShape{Sequences: 2, Length: 75}))
			defer scorer.Close()
			return must(scorer.Loss(batch))
		}
		if got, want := loss(gpu, mixed), loss(cpu, twin); !(math.Abs(got-want) <= 0.01) {
			t.Errorf("%v: the loss is %g, want %g", types, got, want)
		}
	}
}
