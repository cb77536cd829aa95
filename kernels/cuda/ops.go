//go:build gpu

package cuda

import "github.com/minigpt-go/minigpt/internal/compute/backend"

// launchers start the kernels of each kind that the device has.
var launchers = map[backend.Kind]func(*pass, *backend.Step){
	backend.Embedding:             (*pass).embedding,
	backend.EmbeddingBackward:     (*pass).embeddingBackward,
	backend.Linear:                (*pass).linear,
	backend.LinearBackwardInput:   (*pass).linearBackwardInput,
	backend.LinearBackwardWeights: (*pass).linearBackwardWeights,
	backend.LayerNorm:             (*pass).norm,
	backend.LayerNormBackward:     (*pass).normBackward,
	backend.RMSNorm:               (*pass).norm,
	backend.RMSNormBackward:       (*pass).normBackward,
	backend.RoPE:                  (*pass).rope,
	backend.RoPEBackward:          (*pass).rope,
	backend.NormedRoPE:            (*pass).normedRoPE,
	backend.NormedRoPEBackward:    (*pass).normedRoPEBackward,
	backend.Attention:             (*pass).attention,
	backend.AttentionBackward:     (*pass).attention,
	backend.CachedAttention:       (*pass).cachedAttention,
	backend.CrossEntropy:          (*pass).crossEntropy,
	backend.AdamW:                 (*pass).adamW,
	backend.Muon:                  (*pass).muon,

	backend.GELU: func(p *pass, s *backend.Step) { p.elementwise(s, "gelu", flag(s.Exact), at(s.In[0])) },
	backend.GELUBackward: func(p *pass, s *backend.Step) {
		p.elementwise(s, "geluBackward", flag(s.Exact), at(s.In[0]), at(s.In[1]))
	},
	backend.SwiGLU:         func(p *pass, s *backend.Step) { p.elementwise(s, "swiglu", at(s.In[0])) },
	backend.SwiGLUBackward: func(p *pass, s *backend.Step) { p.elementwise(s, "swigluBackward", at(s.In[0]), at(s.In[1])) },
	backend.GeGLU:          func(p *pass, s *backend.Step) { p.elementwise(s, "geglu", at(s.In[0])) },
	backend.GeGLUBackward:  func(p *pass, s *backend.Step) { p.elementwise(s, "gegluBackward", at(s.In[0]), at(s.In[1])) },
	backend.GatherRows:     func(p *pass, s *backend.Step) { p.elementwise(s, "gatherRows", p.inCall(p.LogitRowList), at(s.In[0])) },
	backend.Add:            func(p *pass, s *backend.Step) { p.add(p.inUse(s.Out[0]), at(s.In[0]), at(s.In[1]), s.In[1].Cols) },
	backend.Scale:          func(p *pass, s *backend.Step) { p.elementwise(s, "scale", float(s.Factor()), at(s.In[0])) },
	backend.Mul:            func(p *pass, s *backend.Step) { p.elementwise(s, "mul", at(s.In[0]), at(s.In[1])) },
	backend.Activation: func(p *pass, s *backend.Step) {
		p.elementwise(s, "activation", flag(s.Function == backend.Sigmoid), at(s.In[0]))
	},
	backend.ActivationBackward: func(p *pass, s *backend.Step) {
		p.elementwise(s, "activationBackward", flag(s.Function == backend.Sigmoid), at(s.In[0]), at(s.In[1]))
	},
	backend.Slice: (*pass).slice,
	backend.Dropout: func(p *pass, s *backend.Step) {
		p.elementwise(s, "dropout", p.block, uint64(s.Stream), float(s.Rate), p.ifPacked(p.PaddedRows), at(s.In[0]), at(s.Residual))
	},
}
