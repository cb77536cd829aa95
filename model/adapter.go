package model

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/peft"
)

const maxRank = 1024

// Adapter describes a LoRA adapter, which adds Alpha/Rank·B·A to linear layers whose own weights stay frozen.
type Adapter struct {
	Rank int
	// Alpha is PEFT's lora_alpha, times √Rank for an adapter with use_rslora.
	Alpha float64
	// Tokens are the ids whose embeddings the adapter replaces. Those past the base's vocabulary always are.
	Tokens []int32
}

type adapter struct {
	Adapter
	base           peft.Base
	baseVocabulary int
}

// Adapter returns the model's adapter, if it has one.
func (m *Model) Adapter() (Adapter, bool) {
	if m.adapter == nil {
		return Adapter{}, false
	}
	return Adapter{m.adapter.Rank, m.adapter.Alpha, m.ownTokens()}, true
}

// Adapt freezes an opened model, and gives every linear layer but the head an adapter that changes
// nothing yet. A model that has one keeps it, if the rank and alpha agree. Call it before anything uses m.
func (m *Model) Adapt(a Adapter, seed uint64) error {
	switch {
	case m.checkMade() != nil || m.closed || m.source == "":
		return errors.New("an adapter needs an open base model that is stored somewhere; get one from model.Open")
	case a.Rank < 1 || a.Rank > maxRank || !(a.Alpha > 0) || math.IsInf(a.Alpha, 0):
		return fmt.Errorf("an adapter needs a rank from 1 to %d and a positive alpha, not %d and %v", maxRank, a.Rank, a.Alpha)
	case slices.ContainsFunc(a.Tokens, func(id int32) bool { return id < 0 }):
		return errors.New("an adapter's token ids cannot be negative")
	case m.adapter == nil:
		base, err := peft.BaseAt(m.source)
		if err != nil {
			return err
		}
		m.adapter = &adapter{Adapter{Rank: a.Rank, Alpha: a.Alpha}, base, m.config.VocabularySize}
	case m.adapter.Rank != a.Rank || m.adapter.Alpha != a.Alpha:
		return fmt.Errorf("the model's adapter has the rank %d and alpha %v, which cannot change; keep those, or export the model and adapt the result",
			m.adapter.Rank, m.adapter.Alpha)
	}
	m.claimTokens(a.Tokens)
	m.attach(m.hidden(), seed)
	return nil
}

// baseParams are the parameters but for the adapter's, which follow them.
func (m *Model) baseParams() []*graph.Param {
	return slices.DeleteFunc(slices.Clone(graph.NetworkOf(m).Params), func(p *graph.Param) bool { return p.Role == graph.LowRank })
}

func (m *Model) hidden() []*graph.Param {
	return slices.DeleteFunc(m.baseParams(), func(p *graph.Param) bool { return p.Role != graph.Hidden })
}

// tokenTables have a row for each token: the embeddings, and the head if it is not tied to them.
func (m *Model) tokenTables() (tables []*graph.Param) {
	for i, p := range m.baseParams() {
		if i == 0 || p.Role == graph.Head {
			tables = append(tables, p)
		}
	}
	return tables
}

// claimTokens makes the ids' rows the adapter's, and their tables of a type in which rows can be written.
func (m *Model) claimTokens(ids []int32) {
	m.adapter.Tokens = append(m.adapter.Tokens, ids...)
	for _, p := range m.tokenTables() {
		if len(ids) > 0 {
			makeWritable(p)
		}
	}
}

func (m *Model) ownTokens() []int32 {
	ids := slices.DeleteFunc(slices.Clone(m.adapter.Tokens), func(id int32) bool { return int(id) >= m.adapter.baseVocabulary })
	for id := m.adapter.baseVocabulary; id < m.config.VocabularySize; id++ {
		ids = append(ids, int32(id))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func moduleOf(p *graph.Param) string { return strings.TrimSuffix(p.Name, ".weight") }

// attach gives those of the matrices that lack one a new adapter, as PEFT does: A is uniform within ±1/√inputs, and B is zero.
func (m *Model) attach(matrices []*graph.Param, seed uint64) {
	rank := m.adapter.Rank
	factor := func(name string, rows, cols int) *graph.Param {
		return &graph.Param{Name: name, Role: graph.LowRank, Shape: []int{rows, cols}, Data: dtype.Bytes(make([]float32, rows*cols))}
	}
	for _, p := range matrices {
		if p.Adapter != nil {
			continue
		}
		outputs, inputs := outputsByInputs(p)
		a, b := factor(moduleOf(p)+".lora_A.weight", rank, inputs), factor(moduleOf(p)+".lora_B.weight", outputs, rank)
		b.InterleavedHeads = p.InterleavedHeads
		p.Adapter = &graph.Adapter{A: a, B: b, Scale: float32(m.adapter.Alpha / float64(rank))}
		name := fnv.New64a()
		_, _ = name.Write([]byte(a.Name)) // a hash never fails
		key, bound, values := backend.Mix64(backend.Mix64(seed)^name.Sum64()), 1/math.Sqrt(float64(inputs)), dtype.View[float32](a.Data)
		for i := range values {
			values[i] = float32(float64(int32(backend.Mix64(key+uint64(i)))) / (1 << 31) * bound)
		}
	}
	// The As of one product are neighbours, so that a backend can treat them as one matrix.
	var as, bs []*graph.Param
	for _, p := range m.baseParams() {
		if p.Frozen = true; p.Adapter != nil {
			as, bs = append(as, p.Adapter.A), append(bs, p.Adapter.B)
		}
	}
	graph.NetworkOf(m).Params = slices.Concat(m.baseParams(), as, bs)
}

// Merge adds the adapter, if there is one, to the weights, which keep their type and are no longer frozen.
// Quantised ones become Q8_0, as fewer bits would lose the change. Call it before anything uses m.
func (m *Model) Merge() error {
	if m.checkMade() != nil || m.closed {
		return errors.New("cannot merge a model that is not open")
	}
	if m.adapter == nil {
		return nil
	}
	params := m.baseParams()
	for _, p := range params {
		*p = *merged(p, mergedType(p))
		p.Frozen = false
	}
	graph.NetworkOf(m).Params, m.adapter, m.source = params, nil, ""
	return nil
}

func mergedType(p *graph.Param) dtype.Type {
	if p.Adapter != nil && p.Type.Quantised() && p.Type.InFiles() {
		return dtype.Q8_0
	}
	return p.Type
}

// merged is a copy of p in this type with its adapter added, or p itself if it has none.
func merged(p *graph.Param, typ dtype.Type) *graph.Param {
	if p.Adapter == nil {
		return p
	}
	left, right := p.Adapter.B.Matrix(), p.Adapter.A.Matrix()
	if p.Transposed {
		left, right = transposed(right), transposed(left)
	}
	sum, source := *p, p.Matrix()
	sum.Adapter, sum.Type, sum.Data = nil, typ, make([]byte, typ.MatrixSize(source.Rows, source.Cols))
	rank, weights, terms := left.Cols, dtype.View[float32](left.Data), dtype.View[float32](right.Data)
	var workers errgroup.Group
	for threads, i := runtime.GOMAXPROCS(0), 0; i < threads; i++ {
		workers.Go(func() error {
			values := make([]float32, source.Cols)
			for row := i * source.Rows / threads; row < (i+1)*source.Rows/threads; row++ {
				source.Row(values, row)
				for k, weight := range weights[row*rank:][:rank] {
					weight *= p.Adapter.Scale
					for col, term := range terms[k*len(values):][:len(values)] {
						values[col] += weight * term
					}
				}
				sum.Matrix().SetRows(row, values)
			}
			return nil
		})
	}
	_ = workers.Wait() // none fails
	return &sum
}
