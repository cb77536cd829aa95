package training

import (
	"cmp"
	"math"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model"
)

// The optimisers and the initialisations.
const (
	adamW = "adamw"
	muon  = "muon"

	normal      = "normal"
	zeroOutputs = "zero_outputs"
)

// explicit fills in the keys of the recipe whose zero value stands for a default.
func (c Config) explicit() Config {
	c.Optimizer, c.Schedule, c.Initialization = cmp.Or(c.Optimizer, adamW), cmp.Or(c.Schedule, cosine), cmp.Or(c.Initialization, normal)
	c.MuonRateFactor, c.EmbeddingRateFactor = cmp.Or(c.MuonRateFactor, 5), cmp.Or(c.EmbeddingRateFactor, 1)
	c.MuonMomentum, c.AdamEpsilon, c.DecayShare = cmp.Or(c.MuonMomentum, 0.95), cmp.Or(c.AdamEpsilon, 1e-8), cmp.Or(c.DecayShare, 0.6)
	c.LoRAAlpha = cmp.Or(c.LoRAAlpha, defaultLoRAAlpha)
	return c
}

func (c Config) optimizer() engine.Optimizer {
	c = c.explicit()
	o := engine.Optimizer{RateFactors: map[graph.Role]float32{}}
	if !c.TiedEmbeddings { // or they are the head, which such a rate would wreck
		o.RateFactors[graph.Embedding] = float32(c.EmbeddingRateFactor)
	}
	if c.Optimizer == muon {
		o.MuonMomentum, o.RateFactors[graph.Hidden] = float32(c.MuonMomentum), float32(c.MuonRateFactor)
	}
	return o
}

// newModel draws the weights as the config's Initialization says.
func (c Config) newModel(shape model.Config) (*model.Model, error) {
	const drawn = 0.02 // model.New's deviation
	m, err := model.New(shape, c.Seed)
	if err != nil || c.Initialization != zeroOutputs {
		return m, err
	}
	for _, p := range graph.NetworkOf(m).Params {
		values, deviation := dtype.View[float32](p.Data), drawn
		switch {
		case p.EndsSublayer:
			clear(values)
		case p.Role == graph.Hidden: // as torch.nn.Linear has it
			deviation = 1 / math.Sqrt(float64(3*shape.Width))
		case p.Role == graph.Head:
			deviation = 1e-3
		case p.Role == graph.Embedding && !shape.TiedEmbeddings:
			deviation = 1
		}
		for i := range values {
			values[i] *= float32(deviation / drawn)
		}
	}
	return m, nil
}
