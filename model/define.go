package model

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model/nn"
)

const headLayer, headName = "lm_head", "lm_head.weight"

// define lays out the model that c describes. c is valid, and has its defaults filled in.
func define(c Config) *graph.Network {
	n, _ := tryDefine(c)
	return n
}

// tryDefine also finds the mistakes of a registered family.
func tryDefine(c Config) (*graph.Network, error) {
	f := c.family()
	d := graph.NewDeclarations(graph.Layout{
		Vocabulary: c.VocabularySize, Context: c.ContextLength, Width: c.Width, TiedEmbeddings: c.TiedEmbeddings,
		Epsilon: float32(c.normEpsilon), GainOffset: f.gainOffset, Transposed: f.transposed,
	})
	var forward nn.Forward
	var refusal error
	if f.registered != nil {
		forward, refusal = f.registered.define((*nn.Params)(d), c)
	} else {
		forward = f.define((*nn.Params)(d), c)
	}
	params, err := d.Finish()
	n := &graph.Network{Params: params, Family: c.modelType, Vocabulary: c.VocabularySize, Context: c.ContextLength}
	n.Forward = func(b *graph.Builder) *gorgonia.Node {
		return b.Result(graph.Handle(forward(nn.Tokens(b.Handle(nil)))))
	}
	if err = cmp.Or(refusal, err); err != nil {
		return n, err
	}
	if f.registered != nil {
		return n, n.Trace()
	}
	// The config tells as much as a trace would, and sooner.
	n.Pages = backend.PageShape{KVHeads: c.KVHeads, HeadDim: c.HeadDim}
	n.WindowPages = n.Pages
	for layer := range c.Layers {
		window := c.heads(layer).Window
		group := backend.ByWindow(window, &n.Pages, &n.WindowPages)
		group.Layers, group.Window = group.Layers+1, window
	}
	if f.annotate != nil {
		for _, p := range params {
			f.annotate(c, p)
		}
	}
	return n, nil
}

// A sublayer gives what is added to the residual stream.
type sublayer = func(nn.Tensor) nn.Tensor

func residualStack(embedding nn.Embedding, sublayers []sublayer, norm nn.Norm, head nn.Head) nn.Forward {
	return func(tokens nn.Tokens) nn.Logits {
		x := nn.Dropout(embedding.Apply(tokens))
		for _, apply := range sublayers {
			x = nn.Add(x, nn.Dropout(apply(x)))
		}
		return head.Apply(norm.Apply(x))
	}
}
