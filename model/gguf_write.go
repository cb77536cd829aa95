package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
)

// fileTypes are the values of general.file_type, by the type of most weights.
var fileTypes = map[dtype.Type]uint32{
	dtype.F32: 0, dtype.F16: 1, dtype.Q4_0: 2, dtype.Q4_1: 3, dtype.Q8_0: 7, dtype.Q5_0: 8, dtype.Q5_1: 9,
	dtype.Q4_K: 15, dtype.Q5_K: 17, dtype.Q6_K: 18, dtype.BF16: 32,
}

// WriteGGUF writes the model in llama.cpp's format. Weights is as in [Options]: "int8" gives
// Q8_0, and "int4" Q4_0. Metadata has the keys that are not the model's, above all those of the
// tokenizer. A setting that the format cannot hold is an error that names it.
// An adapter is merged into the weights that are written.
func (m *Model) WriteGGUF(ctx context.Context, w io.Writer, weights string, metadata map[string]any) error {
	if m.checkMade() != nil || m.closed {
		return errors.New("cannot write a model that is not open")
	}
	if m.config.family().registered != nil {
		return fmt.Errorf("llama.cpp does not know the architecture %s, so it has no GGUF form; export to a folder instead", m.config.Architecture)
	}
	conversion, err := dtype.ParseConversion(weights)
	if err != nil {
		return fmt.Errorf("the type of the weights %w", err)
	}
	var tensors []gguf.Source
	bytesOf, rename := map[dtype.Type]int{}, m.config.ggufNames()
	for _, p := range slices.Concat(m.baseParams(), paddingBiases(m.config)) {
		t := m.config.ggufTensor(p, rename)
		t.Type, t.Shape = m.config.ggufType(p, conversion), slices.Clone(p.Shape)
		if p.Transposed {
			slices.Reverse(t.Shape)
		}
		if p.Role == graph.Hidden {
			bytesOf[t.Type] += p.Len()
		}
		tensors = append(tensors, gguf.Source{Name: t.Name, Type: t.Type, Shape: t.Shape, Data: func() ([]byte, error) { return t.encode(merged(p, dtype.F32)), ctx.Err() }})
	}
	if m.config.TiedEmbeddings && m.config.family().gguf.needsHead {
		tensors = append(tensors, tensors[0])
		tensors[len(tensors)-1].Name = "output.weight"
	}
	if r := variantOf[llamaVariant](m.config).rope; r.scaling == ropeLlama3 {
		factors := r.factors(m.config.HeadDim)
		tensors = append(tensors, gguf.Source{Name: ropeFactorsName, Shape: []int{len(factors)}, Data: func() ([]byte, error) { return dtype.Bytes(factors), nil }})
	}
	all := gguf.Metadata{"general.quantization_version": uint32(2)}
	all["general.file_type"] = fileTypes[slices.MaxFunc(slices.Sorted(maps.Keys(bytesOf)), func(a, b dtype.Type) int { return bytesOf[a] - bytesOf[b] })]
	maps.Copy(all, metadata)
	var names []string
	for _, t := range tensors {
		names = append(names, t.Name)
	}
	if err := m.ggufMetadata(all, names); err != nil {
		return err
	}
	return gguf.Write(w, all, tensors)
}

func (c Config) ggufType(p *graph.Param, conversion *dtype.Type) dtype.Type {
	switch typ := *cmp.Or(conversion, new(mergedType(p))); {
	case !p.Role.IsMatrix():
		return dtype.F32
	case typ == dtype.Int8:
		return c.typeFor(p, dtype.Q8_0)
	case conversion == nil:
		return typ
	default:
		return c.typeFor(p, typ)
	}
}

// encode gives p's data as the file has it. A parameter with no data is zeros.
func (t ggufTensor) encode(p *graph.Param) []byte {
	rows, cols := outputsByInputs(p)
	if p.Data != nil && p.Type == t.Type && !p.Transposed && t.headDim == 0 && t.offset == 0 {
		return p.Data
	}
	src, dst := p.Matrix(), dtype.Matrix{Type: t.Type, Data: make([]byte, t.Type.MatrixSize(rows, cols)), Rows: rows, Cols: cols}
	switch {
	case p.Data == nil:
		return dst.Data
	case p.Transposed:
		src = transposed(src)
	case len(p.Shape) == 1:
		values, placed := make([]float32, cols), make([]float32, cols)
		src.Row(values, 0)
		for i, v := range values {
			placed[t.place(i)] = v + t.offset
		}
		return dtype.Bytes(placed)
	}
	var workers errgroup.Group
	for threads, i := runtime.GOMAXPROCS(0), 0; i < threads; i++ {
		workers.Go(func() error {
			values, size := make([]float32, cols), t.Type.MatrixSize(1, cols)
			for row := i * rows / threads; row < (i+1)*rows/threads; row++ {
				if src.Type == t.Type {
					copy(dst.Data[t.place(row)*size:], src.Data[row*size:][:size])
				} else {
					src.Row(values, row)
					dst.SetRows(t.place(row), values)
				}
			}
			return nil
		})
	}
	_ = workers.Wait() // none fails
	return dst.Data
}

// transposed is for a type that is not quantised.
func transposed(m dtype.Matrix) dtype.Matrix {
	result := dtype.Matrix{Type: m.Type, Data: make([]byte, len(m.Data)), Rows: m.Cols, Cols: m.Rows}
	size := m.Type.Size()
	for row := range m.Rows {
		for col := range m.Cols {
			copy(result.Data[(col*m.Rows+row)*size:][:size], m.Data[(row*m.Cols+col)*size:])
		}
	}
	return result
}
