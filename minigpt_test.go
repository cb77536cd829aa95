package minigpt_test

import (
	"bytes"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/minigpt-go/minigpt"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
)

var config = testmodel.Config(model.Llama, 264, 64)

func save(t *testing.T, m *model.Model) string {
	const template = `{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}`
	dir := t.TempDir()
	if err := errors.Join(m.Save(dir), testmodel.WriteTokenizer(dir, "ab"),
		os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o644)); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "tokenizer.json") // in which "a" and "b" should join
	must(0, os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte(`[]`), []byte(`["a b"]`), 1), 0o644))
	return dir
}

func open(t *testing.T, dir string, options minigpt.Options) *minigpt.Model {
	options.Device, options.Threads = "cpu", 1
	m, err := minigpt.Open(t.Context(), dir, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestOneModelServesEveryKindOfCallAtOnce(t *testing.T) {
	dir := save(t, must(testmodel.Scripted(config, []int32{':', 'h', 'i', '!', testmodel.EOS}, []int32{'1', '2', '3', testmodel.EOS})))
	m := open(t, dir, minigpt.Options{Draft: dir})
	question, handler := inference.Message{Role: "user", Content: "Hello"}, m.Handler("key")
	post := func(key string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://localhost/v1/completions", strings.NewReader(`{"prompt": "2"}`))
		r.Header.Set("Authorization", "Bearer "+key)
		handler.ServeHTTP(w, r)
		return w
	}
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			got := []string{
				must(m.Generate(t.Context(), "1", m.Defaults())).Text,
				must(m.Chat(t.Context(), []inference.Message{question}, m.Defaults())).Text,
				must(m.Chat(t.Context(), []inference.Message{question, {Role: "assistant", Content: "Oh"}}, m.Defaults())).Text,
			}
			if !slices.Equal(got, []string{"23", "hi!", "i!"}) {
				t.Errorf("got %q", got)
			}
			if body := post("key").Body.String(); !strings.Contains(body, `"text":"3"`) || post("other").Code != http.StatusUnauthorized {
				t.Errorf("the handler gave %s, or took the wrong key", body)
			}
		})
	}
	group.Wait()
}

func TestScoresAreSumsOfLogProbabilities(t *testing.T) {
	weights := must(testmodel.Seeded(config, 1))
	m, device := open(t, save(t, weights), minigpt.Options{}), must(kernels.Open(kernels.Options{Name: "cpu", Threads: 1}))
	defer device.Close()
	sampler := must(inference.NewSampler(weights, nil, device))
	defer sampler.Close()
	logProb := func(ids ...int32) float64 {
		logits, total := must(sampler.Logits(t.Context(), [][]int32{ids[:len(ids)-1]})).Float32s(), 0.0
		for _, logit := range logits {
			total += math.Exp(float64(logit))
		}
		return float64(logits[ids[len(ids)-1]]) - math.Log(total)
	}
	want := []float64{logProb('x', 'a', 'y') + logProb('x', 'a', 'y', 'z'), 0, logProb('x', testmodel.FirstPiece)}
	got := must(m.Score(t.Context(), "xa", "yz", "", "b"))
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-3 }) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	dir := save(t, must(testmodel.Seeded(config, 1)))
	m, closed := open(t, dir, minigpt.Options{}), open(t, dir, minigpt.Options{})
	must(0, closed.Close())
	failure := func(_ any, err error) error { return err }
	several := m.Defaults()
	several.Samples = 2
	held, health := m.Defaults(), httptest.NewRecorder()
	held.Schema = must(inference.NewSchema([]byte(`{"type": "object"}`)))
	if closed.Handler("").ServeHTTP(health, httptest.NewRequest(http.MethodGet, "http://localhost/health", nil)); health.Code != http.StatusServiceUnavailable {
		t.Errorf("a closed model's health is %d", health.Code)
	}
	for want, err := range map[string]error{
		"no such file":  failure(minigpt.Open(t.Context(), filepath.Join(dir, "missing"), minigpt.Options{})),
		"int3":          failure(minigpt.Open(t.Context(), dir, minigpt.Options{Weights: "int3"})),
		"context's 64":  failure(m.Generate(t.Context(), strings.Repeat("x", 65), m.Defaults())),
		"has begun":     failure(m.Chat(t.Context(), []inference.Message{{Role: "user", Content: "x"}, {Role: "assistant", Content: "{"}}, held)),
		"one sample":    failure(m.Generate(t.Context(), "x", several)),
		"longer prompt": failure(m.Score(t.Context(), "a", "b")),
		"closed":        failure(closed.Generate(t.Context(), "x", m.Defaults())),
		"one from Open": failure(new(minigpt.Model).Score(t.Context(), "x", "y")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}
