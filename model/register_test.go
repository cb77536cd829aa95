package model

import (
	"maps"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/model/nn"
)

type bigramSettings struct {
	Scale float64 `json:"scale"`
	Note  string  `json:"note"`
	Count int     `json:"count"`
}

func defineBigram[S any](p *nn.Params, c Config, settings S) (nn.Forward, error) {
	embedding, dense, head := p.Embedding("tokens"), p.Dense(headLayer, c.Width, c.Width, false), p.Head("head")
	if s, ok := any(settings).(bigramSettings); ok {
		embedding.Scale = float32(s.Scale)
	}
	return func(tokens nn.Tokens) nn.Logits { return head.Apply(nn.Linear(embedding.Apply(tokens), dense)) }, nil
}

func registerBigram(t *testing.T) {
	check(t, Register("bigram", bigramSettings{Scale: 2, Count: 3}, defineBigram))
	t.Cleanup(func() { registry.families = nil })
}

func TestRegisterRefusals(t *testing.T) {
	registerBigram(t)
	for _, name := range []Architecture{"bigram", Llama, "qwen2", "gemma3_text"} {
		wantError(t, Register(name, struct{}{}, defineBigram), "already", string(name))
	}
	wantError(t, Register("Capital", struct{}{}, defineBigram), "small letters")
	wantError(t, Register[struct{}]("absent", struct{}{}, nil), "needs a function")
	wantError(t, Register("endless", bigramSettings{Scale: math.Inf(1)}, defineBigram), "the settings of endless")
	wantError(t, Register("number", 3, defineBigram), "must be a struct")
	wantError(t, Register("untagged", struct{ A int }{}, defineBigram), "A must", "json tag")
	wantError(t, Register("shadowing", struct {
		A int `json:"hidden_size"`
	}{}, defineBigram), "does not use already")
	wantError(t, Register("listed", struct {
		A []int `json:"a"`
	}{}, defineBigram), "not []int")
}

func TestRegisteredSettingsAreSavedAndChecked(t *testing.T) {
	registerBigram(t)
	c, dir := tinyLlama, t.TempDir()
	c.Settings = map[string]any{"scale": 5, "note": "Hi"}
	wantError(t, c.Validate(), "has no Settings")
	c.Architecture, c.TiedEmbeddings = "bigram", true
	m := newModel(t, c, 1)
	check(t, m.Save(dir))
	opened := open(t, dir, Options{})
	if got := opened.Config().Settings; !maps.Equal(got, map[string]any{"scale": 5.0, "note": "Hi", "count": 3}) {
		t.Errorf("the settings became %v", got)
	}
	want := logitsOf(t, m, someTokens, nil)
	wantClose(t, "logits", logitsOf(t, opened, someTokens, nil), want, 0)
	check(t, opened.Adapt(Adapter{Rank: 2, Alpha: 2}, 1))
	adapter := t.TempDir()
	check(t, opened.SaveAdapter(adapter))
	wantClose(t, "adapted logits", logitsOf(t, open(t, adapter, Options{}), someTokens, nil), want, 1e-6)

	editKeys(t, filepath.Join(dir, configFile), `{"scale": null}`)
	changed := open(t, dir, Options{})
	if slices.Equal(logitsOf(t, changed, someTokens, nil), want) || len(changed.Warnings()) != 1 || len(opened.Warnings()) != 0 {
		t.Errorf("the default scale changes nothing, or the warnings are %q and before that %q", changed.Warnings(), opened.Warnings())
	}
	if got := define(m.config).Fingerprint; got != "4ae51a0f" {
		t.Errorf("the fingerprint became %s, so folders that are already saved would get a warning", got)
	}

	c.Settings = map[string]any{"scael": 1}
	wantError(t, c.Validate(), "scael")
	editKeys(t, filepath.Join(dir, configFile), `{"count": 1.5}`)
	_, err := Open(dir, Options{})
	wantError(t, err, "count must be of the type int")
	registry.families = nil
	_, err = Open(dir, Options{})
	wantError(t, err, `"bigram"`, "registers this name")
}
