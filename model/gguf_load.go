package model

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
)

func (m *Model) openGGUF(path string, conversion *dtype.Type, random bool) (err error) {
	file, err := gguf.Open(path)
	if err != nil {
		return err
	}
	m.gguf = file
	defer func() {
		if file.Metadata = nil; err != nil { // the vocabulary is large
			_ = file.Close()
			err = fmt.Errorf("%s: %w", path, err)
		}
	}()
	var factors []float32
	if t, err := file.Tensor(ropeFactorsName); err == nil && len(t.Shape) == 1 && t.Shape[0] <= maxRoPEFactors {
		factors = make([]float32, t.Shape[0])
		dtype.Matrix{Type: t.Type, Data: t.Data, Rows: 1, Cols: len(factors)}.Row(factors, 0)
	}
	if err := m.readGGUFConfig(&file.Header, factors); err != nil {
		return err
	}
	network := define(m.config)
	if random {
		return m.initialize(*cmp.Or(conversion, new(dtype.BF16)), 0)
	}
	m.holder = network
	if unused, err := m.config.matchGGUFTensors(&file.Header); err != nil {
		return err
	} else if len(unused) > 0 {
		m.warnings = append(m.warnings, fmt.Sprintf("%s holds %s not used, the first %.80q", path, human.Plural(len(unused), "tensor"), unused[0]))
	}
	var copied []*graph.Param
	sources, rename := map[*graph.Param]ggufTensor{}, m.config.ggufNames()
	for _, p := range network.Params {
		source := m.config.ggufTensor(p, rename)
		if source.Tensor, err = file.Tensor(source.Name); err != nil {
			return err
		}
		if p.Transposed {
			p.Transposed = false
			slices.Reverse(p.Shape)
		}
		if p.Type = source.Type; conversion != nil || !p.Role.IsMatrix() && p.Type.Quantised() {
			p.Type = m.config.typeFor(p, *cmp.Or(conversion, &source.Type))
		}
		if p.Type == source.Type && source.headDim == 0 && source.offset == 0 && uintptr(unsafe.Pointer(&source.Data[0]))%4 == 0 {
			p.Data = source.Data
		} else {
			copied, sources[p] = append(copied, p), source
		}
	}
	if err := allocate(copied); err != nil {
		return err
	}
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for _, p := range copied {
		workers.Go(func() error { return sources[p].copyTo(p.Matrix(), file) })
	}
	return workers.Wait()
}

// matchGGUFTensors checks that each parameter has a tensor of its shape, and names the tensors left over.
func (c Config) matchGGUFTensors(file *gguf.Header) (unused []string, err error) {
	used, rename := map[string]bool{ropeFactorsName: true}, c.ggufNames()
	for _, p := range define(c).Params {
		name := rename.Replace(p.Name)
		if p.Transposed {
			slices.Reverse(p.Shape)
		}
		if used[name] = true; !file.Has(name) {
			return nil, fmt.Errorf("it lacks the tensor %s; download or convert it again", name)
		} else if shape := file.Shape(name); !slices.Equal(shape, p.Shape) {
			return nil, fmt.Errorf("its tensor %s has the shape %v, and its settings call for %v; download or convert it again", name, shape, p.Shape)
		}
	}
	unused = slices.DeleteFunc(file.Names(), func(name string) bool { return used[name] || isVisionTensor(name) })
	if i := slices.IndexFunc(unused, func(name string) bool { return strings.HasSuffix(name, ".bias") }); i >= 0 {
		return nil, fmt.Errorf("it has the tensor %.80q, which this family does not; use another model", unused[i])
	}
	return unused, nil
}

// isVisionTensor knows the vision tower that Ollama's files also hold.
func isVisionTensor(name string) bool {
	return strings.HasPrefix(name, "v.") || strings.HasPrefix(name, "mm.")
}

// readGGUFConfig takes the values of the tensor ropeFactorsName, or nil if they are not at hand.
func (m *Model) readGGUFConfig(file *gguf.Header, factors []float32) error {
	if _, err := ggufFamily(file.Metadata); err != nil {
		return err
	}
	if err := file.CheckTypes(); err != nil {
		return err
	}
	embeddings := file.Shape("token_embd.weight")
	if len(embeddings) != 2 {
		return errors.New("it has no token_embd.weight, and so no model; name a whole model, not a vocabulary or an adapter")
	}
	var err error
	if m.configKeys, err = configFromGGUF(file.Metadata, file.Names(), embeddings[0], factors); err != nil {
		return err
	}
	if m.config, err = decodeConfig(m.configKeys); err != nil {
		return fmt.Errorf("read as a config.json, %w", err)
	}
	if half := m.config.HeadDim / 2; file.Has(ropeFactorsName) && (half > maxRoPEFactors || !slices.Equal(file.Shape(ropeFactorsName), []int{half})) {
		return fmt.Errorf("its %s does not fit its heads; download or convert it again", ropeFactorsName)
	}
	m.generationKeys, err = reread(generationFromGGUF(file.Metadata))
	return err
}

// A ggufTensor is a parameter as the file has it.
type ggufTensor struct {
	gguf.Tensor
	headDim int // if its rows are interleaved
	offset  float32
}

func (c Config) ggufNames() *strings.Replacer {
	return strings.NewReplacer(c.family().gguf.names...)
}

func (c Config) ggufTensor(p *graph.Param, rename *strings.Replacer) (t ggufTensor) {
	form := c.family().gguf
	t.Name = rename.Replace(p.Name)
	if form.interleaved && (strings.Contains(t.Name, ".attn_q.") || strings.Contains(t.Name, ".attn_k.")) {
		t.headDim = c.HeadDim
	}
	if p.Role == graph.Gain {
		t.offset = c.family().gainOffset
	}
	return t
}

// place is where the file has an output of the parameter.
func (t ggufTensor) place(output int) int {
	if t.headDim == 0 {
		return output
	}
	within, half := output%t.headDim, t.headDim/2
	return output - within + 2*(within%half) + within/half
}

// copyTo reads a few rows at a time, so that the mapped ones never become resident.
func (t ggufTensor) copyTo(dst dtype.Matrix, file *gguf.File) error {
	values := make([]float32, dst.Cols)
	if len(t.Shape) == 1 {
		stored := make([]float32, dst.Cols)
		dtype.Matrix{Type: t.Type, Data: t.Data, Rows: 1, Cols: dst.Cols}.Row(stored, 0)
		for i := range values {
			values[i] = stored[t.place(i)] - t.offset
		}
		dst.SetRows(0, values)
		return nil
	}
	band, rowBytes := cmp.Or(t.headDim, 64), t.Type.MatrixSize(1, dst.Cols)
	src := dtype.Matrix{Type: t.Type, Data: make([]byte, band*rowBytes), Rows: band, Cols: dst.Cols}
	for first := 0; first < dst.Rows; first += band {
		rows := min(band, dst.Rows-first)
		if err := file.ReadAt(t.Name, src.Data[:rows*rowBytes], first*rowBytes); err != nil {
			return err
		}
		for row := range rows {
			if from := t.place(row); dst.Type == t.Type {
				copy(dst.Data[(first+row)*rowBytes:], src.Data[from*rowBytes:][:rowBytes])
			} else {
				src.Row(values, from)
				dst.SetRows(first+row, values)
			}
		}
	}
	return nil
}
