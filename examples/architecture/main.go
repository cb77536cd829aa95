// This program is minigpt with one more architecture: gated attention (Qiu et al., 2025) and a
// squared-ReLU MLP (So et al., 2021). "go run ." trains it briefly; with arguments, it is the whole command line.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/minigpt-go/minigpt/cli"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/model/nn"
)

// settings are the architecture's own config keys, as in --set rope_theta=500.
type settings struct {
	RoPETheta float64 `json:"rope_theta"`
	Gated     bool    `json:"gated"`
}

func define(p *nn.Params, c model.Config, s settings) (nn.Forward, error) {
	if s.RoPETheta <= 1 {
		return nil, errors.New("rope_theta must be above 1")
	}
	embedding := p.Embedding("embedding")
	var sublayers []func(nn.Tensor) nn.Tensor
	for i := range c.Layers {
		name := fmt.Sprint("layers.", i)
		sublayers = append(sublayers, attention(p, c, s, name+".attention"), mlp(p, c, name+".mlp"))
	}
	norm, head := p.RMSNorm("norm", c.Width), p.Head("head")

	return func(tokens nn.Tokens) nn.Logits {
		x := embedding.Apply(tokens)
		for _, sublayer := range sublayers {
			x = nn.Add(x, nn.Dropout(sublayer(x)))
		}
		return head.Apply(norm.Apply(x))
	}, nil
}

// attention lets each token decide, element by element, how much of what it attended to goes on.
func attention(p *nn.Params, c model.Config, s settings, name string) func(nn.Tensor) nn.Tensor {
	heads := nn.Heads{Heads: c.Heads, KVHeads: c.KVHeads, HeadDim: c.HeadDim}
	rotation := nn.NewRotation(c.HeadDim, s.RoPETheta)
	attend := func(qkv nn.Tensor) nn.Tensor { return nn.Attention(nn.RoPE(qkv, heads, rotation), heads) }
	queries, qkvWidth := c.Heads*c.HeadDim, (c.Heads+2*c.KVHeads)*c.HeadDim

	norm := p.RMSNorm(name+".norm", c.Width)
	qkv := p.Dense(name+".qkv", c.Width, qkvWidth, c.Bias)
	var gate nn.Dense
	if s.Gated {
		gate = p.Dense(name+".gate", c.Width, queries, c.Bias)
	}
	out := p.Output(name+".out", queries, c.Bias)

	return func(x nn.Tensor) nn.Tensor {
		if !s.Gated {
			return nn.Linear(attend(nn.Linear(norm.Apply(x), qkv)), out)
		}
		both := nn.Linear(norm.Apply(x), qkv, gate) // one product, side by side
		open := nn.Activation(nn.Slice(both, qkvWidth, qkvWidth+queries), nn.Sigmoid)
		// Doubled, a new gate lets about everything through.
		return nn.Linear(nn.Mul(attend(nn.Slice(both, 0, qkvWidth)), nn.Scale(open, 2)), out)
	}
}

func mlp(p *nn.Params, c model.Config, name string) func(nn.Tensor) nn.Tensor {
	norm := p.RMSNorm(name+".norm", c.Width)
	up := p.Dense(name+".up", c.Width, c.MLPWidth, c.Bias)
	down := p.Output(name+".down", c.MLPWidth, c.Bias)

	return func(x nn.Tensor) nn.Tensor {
		hidden := nn.Activation(nn.Linear(norm.Apply(x), up), nn.ReLU)
		return nn.Linear(nn.Mul(hidden, hidden), down)
	}
}

func register() error {
	return model.Register("gated", settings{RoPETheta: 10000, Gated: true}, define)
}

func main() {
	if err := register(); err != nil {
		log.Fatal(err)
	}
	args := os.Args[1:]
	if len(args) == 0 { // with no --data, it learns the source of your Go installation
		args = []string{"train", "--set", "architecture=gated", "--steps", "400"}
	}
	os.Exit(cli.Main(args))
}
