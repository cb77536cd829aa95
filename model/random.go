package model

import (
	"hash/fnv"
	"math"
	"sync"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// A new weight is one of 65,536 equally likely quantiles of its distribution.
// That makes a draw one table look-up in any storage type, and a function of the
// seed, the parameter's name and the element's index alone.
const (
	quantileCount = 1 << 16
	// quantileGrid is coarse enough to hide how machines differ in math.Erfinv.
	quantileGrid = 1 << 16
)

func exactQuantile(i int) float64 {
	return math.Sqrt2 * math.Erfinv(float64(2*i+1-quantileCount)/quantileCount)
}

var standardQuantiles = sync.OnceValue(func() []float64 {
	quantiles := make([]float64, quantileCount)
	for i := range quantiles {
		quantiles[i] = math.Round(exactQuantile(i)*quantileGrid) / quantileGrid
	}
	return quantiles
})

// distribution is the normal distribution that a new parameter is drawn from.
type distribution struct{ mean, deviation float64 }

func (c Config) initial(p *graph.Param) distribution {
	const deviation = 0.02
	switch {
	case p.Role == graph.Gain:
		return distribution{mean: float64(1 - c.family().gainOffset)}
	case p.Role == graph.Bias:
		return distribution{}
	case p.EndsSublayer: // so that the residual stream's variance does not grow with depth
		return distribution{deviation: deviation / math.Sqrt(float64(2*c.Layers))}
	}
	return distribution{deviation: deviation}
}

// table holds the quantiles of d as elements of typ.
func (d distribution) table(typ dtype.Type) []byte {
	values := make([]float32, quantileCount)
	for i, quantile := range standardQuantiles() {
		values[i] = float32(d.mean + float64(d.deviation*quantile)) // the conversion forbids fusing
	}
	table := make([]byte, quantileCount*typ.Size())
	typ.Encode(table, values)
	return table
}

// randomize allocates params as typ and draws their initial values.
func randomize(config Config, params []*graph.Param, typ dtype.Type, seed uint64) error {
	type source struct {
		table []byte
		key   uint64
	}
	drawn := typ
	if typ.Quantised() {
		drawn = dtype.F32
	}
	tables := map[distribution][]byte{}
	sources := map[*graph.Param]source{}
	for _, p := range params {
		initial := config.initial(p)
		if tables[initial] == nil {
			tables[initial] = initial.table(drawn)
		}
		name := fnv.New64a()
		_, _ = name.Write([]byte(p.Name)) // a hash never fails
		sources[p] = source{tables[initial], backend.Mix64(backend.Mix64(seed) ^ name.Sum64())}
		p.Type = config.typeFor(p, typ)
	}
	if err := allocate(params); err != nil {
		return err
	}
	defer finishQuantising(params)
	return fillChunks(params, func(c chunk, converter *converter) error {
		s := sources[c.Param]
		counter := s.key + uint64(c.start/4)
		return converter.fill(c, drawn, func(data []byte) error {
			if drawn == dtype.F32 {
				draw[uint32](data, s.table, counter)
			} else {
				draw[uint16](data, s.table, counter)
			}
			return nil
		})
	})
}

// draw takes four elements from the random word of each count.
func draw[T uint16 | uint32](data, table []byte, counter uint64) {
	values, quantiles := dtype.View[T](data), (*[quantileCount]T)(dtype.View[T](table))
	for ; len(values) >= 4; values, counter = values[4:], counter+1 {
		word := backend.Mix64(counter)
		values[0], values[1] = quantiles[uint16(word)], quantiles[uint16(word>>16)]
		values[2], values[3] = quantiles[uint16(word>>32)], quantiles[uint16(word>>48)]
	}
	for i := range values {
		values[i] = quantiles[uint16(backend.Mix64(counter)>>(16*i))]
	}
}
