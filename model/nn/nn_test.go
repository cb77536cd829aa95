package nn_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/testkit/definition"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/model/nn"
)

const width = 8

type body = func(nn.Tensor) nn.Tensor

var registered int

func configOf(t *testing.T, define func(*nn.Params) (nn.Forward, error)) model.Config {
	registered++
	name := model.Architecture(fmt.Sprint("test", registered))
	if err := model.Register(name, struct{}{}, func(p *nn.Params, _ model.Config, _ struct{}) (nn.Forward, error) { return define(p) }); err != nil {
		t.Fatal(err)
	}
	return model.Config{Architecture: name, VocabularySize: 9, ContextLength: 4, Width: width, Layers: 1, Heads: 2}
}

// around puts a body between an embedding and a head.
func around(declare func(*nn.Params) body) func(*nn.Params) (nn.Forward, error) {
	return func(p *nn.Params) (nn.Forward, error) {
		embedding, apply, head := p.Embedding("tokens"), declare(p), p.Head("head")
		return func(tokens nn.Tokens) nn.Logits { return head.Apply(apply(embedding.Apply(tokens))) }, nil
	}
}

// randomBody applies ops to any earlier results, so that some are used twice, even by one op, and some never.
func randomBody(p *nn.Params, seed uint64) body {
	random := rand.New(rand.NewPCG(seed, 0))
	shared, norm := p.Dense("shared", width, width, true), p.LayerNorm("norm", width, true)
	var ops []func(a, b nn.Tensor) nn.Tensor
	var picks [][2]int
	for i := range 10 {
		cut, factor, function := 1+random.IntN(width-1), float32(random.IntN(4))-1.5, []nn.Function{nn.GELU, nn.ExactGELU, nn.Sigmoid}[random.IntN(3)]
		all := []func(a, b nn.Tensor) nn.Tensor{
			nn.Add, nn.Mul,
			func(a, _ nn.Tensor) nn.Tensor { return nn.Scale(a, factor) },
			func(a, _ nn.Tensor) nn.Tensor { return nn.Activation(a, function) },
			func(a, b nn.Tensor) nn.Tensor { return nn.Concat(nn.Slice(a, cut, width), nn.Slice(b, 0, cut)) },
			func(a, b nn.Tensor) nn.Tensor { return nn.SwiGLU(nn.Concat(a, b)) },
			func(a, b nn.Tensor) nn.Tensor {
				heads := nn.Heads{Heads: 2, KVHeads: 2, HeadDim: width / 2, Window: i % 2 * 5}
				a = norm.Apply(a) // large scores would be too sharp for finite differences
				return nn.Attention(nn.RoPE(nn.Concat(a, a, b), heads, nn.NewRotation(heads.HeadDim, 100)), heads)
			},
		}
		ops, picks = append(ops, all[random.IntN(len(all))]), append(picks, [2]int{i - random.IntN(min(i+1, 3)), i - random.IntN(min(i+1, 3))})
	}
	return func(x nn.Tensor) nn.Tensor {
		values := []nn.Tensor{nn.Linear(norm.Apply(x), shared)}
		for i, op := range ops {
			values = append(values, op(values[picks[i][0]], values[picks[i][1]]))
		}
		return nn.Linear(nn.Activation(nn.Add(values[len(ops)], values[len(ops)-1]), nn.Sigmoid), shared)
	}
}

func TestRandomArchitectures(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := configOf(t, around(func(p *nn.Params) body { return randomBody(p, seed) }))
			c.TiedEmbeddings = seed%2 == 0
			definition.Check(t, c)
		})
	}
}

func TestMistakesAreErrorsThatSayWhere(t *testing.T) {
	heads := nn.Heads{Heads: 2, KVHeads: 1, HeadDim: 2}
	plain := func(apply body) func(*nn.Params) body { return func(*nn.Params) body { return apply } }
	afterDense := func(inputs, outputs int, apply func(x, y nn.Tensor) nn.Tensor) func(*nn.Params) body {
		return func(p *nn.Params) body {
			d := p.Dense("up", inputs, outputs, false)
			return func(x nn.Tensor) nn.Tensor { return apply(x, nn.Linear(x, d)) }
		}
	}
	second := func(_, y nn.Tensor) nn.Tensor { return y }
	declaring := func(declare func(*nn.Params)) func(*nn.Params) body {
		return func(p *nn.Params) body { declare(p); return nn.Dropout }
	}
	var earlier nn.Tensor
	var foreign nn.Norm
	for _, c := range []struct {
		want    string
		declare func(*nn.Params) body
	}{
		{"up.weight takes [tokens, 5], but gets [tokens, 8] from tokens.weight", afterDense(5, width, second)},
		{"head.weight takes [tokens, 8], but gets [tokens, 3] from up.weight", afterDense(width, 3, second)},
		{"Add needs equal shapes, but gets [tokens, 8] from tokens.weight and [tokens, 3] from up.weight", afterDense(width, 3, nn.Add)},
		{"Mul needs equal shapes", afterDense(width, 3, nn.Mul)},
		{"halves of equal width, but gets [tokens, 3] from up.weight", afterDense(width, 3, func(_, y nn.Tensor) nn.Tensor { return nn.GeGLU(y) })},
		{"takes [tokens, 8], but gets [tokens, 3] from up.weight", afterDense(width, 3, func(_, y nn.Tensor) nn.Tensor { return nn.Attention(y, heads) })},
		{"up.weight cannot have the shape [-1 8]", afterDense(width, -1, second)},
		{"up.weight is declared, but has no effect", afterDense(width, width, func(x, _ nn.Tensor) nn.Tensor { return x })},
		{"norm.weight takes [tokens, 4], but gets [tokens, 8]", func(p *nn.Params) body { return p.RMSNorm("norm", 4).Apply }},
		{"columns 3:9 of [tokens, 8]", plain(func(x nn.Tensor) nn.Tensor { return nn.Slice(x, 3, 9) })},
		{"factor other than 0", plain(func(x nn.Tensor) nn.Tensor { return nn.Scale(x, 0) })},
		{"an Activation needs", plain(func(x nn.Tensor) nn.Tensor { return nn.Activation(x, 0) })},
		{"cannot share", plain(func(x nn.Tensor) nn.Tensor { return nn.Attention(x, nn.Heads{}) })},
		{"0 frequencies", plain(func(x nn.Tensor) nn.Tensor { return nn.RoPE(x, heads, nn.Rotation{}) })},
		{"not finite", plain(func(x nn.Tensor) nn.Tensor { return nn.RoPE(x, nn.Heads{HeadDim: 4}, nn.NewRotation(4, 0)) })},
		{"an earlier layer has 1 of 2", plain(func(x nn.Tensor) nn.Tensor {
			return nn.Concat(nn.Attention(x, heads), nn.Attention(x, nn.Heads{Heads: 4, KVHeads: 2, HeadDim: 1}))
		})},
		{"empty Dense", plain(func(x nn.Tensor) nn.Tensor { return nn.Linear(x, nn.Dense{}) })},
		{"empty Norm", plain(nn.Norm{}.Apply)},
		{"no layer made", plain(func(x nn.Tensor) nn.Tensor { return nn.Add(nn.Tensor{}, x) })},
		{"no layer made", plain(func(nn.Tensor) nn.Tensor { return nn.Concat() })},
		{"twice", func(p *nn.Params) body {
			head := p.Head("other")
			return func(x nn.Tensor) nn.Tensor { earlier = x; head.Apply(x); return x }
		}},
		{"no layer made", plain(func(x nn.Tensor) nn.Tensor { return nn.Add(x, earlier) })},
		{"head.weight is declared twice", declaring(func(p *nn.Params) { foreign = p.RMSNorm("head", width) })},
		{"for another model", plain(func(x nn.Tensor) nn.Tensor { return foreign.Apply(x) })},
		{"declared too late", func(p *nn.Params) body {
			return func(x nn.Tensor) nn.Tensor { return p.RMSNorm("late", width).Apply(x) }
		}},
		{"letters, digits", declaring(func(p *nn.Params) { p.RMSNorm("\xff", width) })},
		{"finite Window and Scale", plain(func(x nn.Tensor) nn.Tensor {
			return nn.Attention(x, nn.Heads{Heads: 2, KVHeads: 1, HeadDim: 2, Scale: float32(math.Inf(1))})
		})},
		{"second embedding", declaring(func(p *nn.Params) { p.Embedding("more") })},
		{"one name in a model's file", func(p *nn.Params) body { return p.RMSNorm("model.head", width).Apply }},
	} {
		if _, err := model.New(configOf(t, around(c.declare)), 1); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	for want, define := range map[string]func(*nn.Params) (nn.Forward, error){
		"too shy":    func(*nn.Params) (nn.Forward, error) { return nil, errors.New("too shy") },
		"no Forward": func(*nn.Params) (nn.Forward, error) { return nil, nil },
		"no layers":  func(*nn.Params) (nn.Forward, error) { return func(nn.Tokens) nn.Logits { return nn.Logits{} }, nil },
		"first": func(p *nn.Params) (nn.Forward, error) {
			p.Head("early")
			return around(plain(nn.Dropout))(p)
		},
		"head did not make": func(p *nn.Params) (nn.Forward, error) {
			embedding := p.Embedding("tokens")
			return func(tokens nn.Tokens) nn.Logits { return nn.Logits(embedding.Apply(tokens)) }, nil
		},
	} {
		if _, err := model.New(configOf(t, define), 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
