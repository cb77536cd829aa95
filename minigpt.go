// Package minigpt puts a language model inside a Go program. The central type is [Model], which
// [Open] makes from a folder, an adapter's folder, a GGUF file or a Hugging Face id. Goroutines may share it, and
// their calls are then batched together.
//
// The packages below this one train models, and give finer control over generation.
package minigpt

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/server"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// Options say how to open a model. The zero value serves.
type Options struct {
	// Device is "cpu", "cuda" or "cuda:N"; empty takes a GPU if there is one. Threads 0 means every core.
	Device  string
	Threads int
	// Weights is as in [model.Options].
	Weights string
	// Draft, if set, names a smaller model with the same tokenizer, which guesses tokens ahead.
	Draft  string
	Engine inference.EngineOptions
}

// A Model is weights, their tokenizer and chat template, and a device that runs them.
type Model struct {
	name         string
	model, draft *model.Model
	tokenizer    *tokenizer.Tokenizer
	template     func() (*chat.Template, error)
	device       *kernels.Device
	engine       *inference.Engine
	close        func() error
	closed       atomic.Bool
}

// Open takes a path or, if there is no such path, an id that [model.Fetch] downloads. Close the result.
func Open(ctx context.Context, name string, options Options) (_ *Model, err error) {
	m := &Model{name: name}
	m.close = sync.OnceValue(m.release)
	defer func() {
		if err != nil {
			_ = m.Close()
		}
	}()
	if m.device, err = kernels.Open(kernels.Options{Name: options.Device, Threads: options.Threads}); err != nil {
		return nil, err
	}
	if m.model, m.tokenizer, err = open(ctx, name, options.Weights); err != nil {
		return nil, err
	}
	if options.Draft != "" {
		if m.draft, options.Engine.DraftTokenizer, err = open(ctx, options.Draft, options.Weights); err != nil {
			return nil, err
		}
		options.Engine.Draft = m.draft
	}
	m.template = sync.OnceValues(func() (*chat.Template, error) { return chat.Open((*bpe.Tokenizer)(m.tokenizer)) })
	if m.engine, err = inference.NewEngine(m.model, m.tokenizer, m.device, options.Engine); err != nil {
		return nil, err
	}
	return m, nil
}

func open(ctx context.Context, path, weights string) (_ *model.Model, _ *tokenizer.Tokenizer, err error) {
	if _, missing := os.Stat(path); missing != nil {
		if path, err = model.Fetch(ctx, path, model.FetchOptions{}); err != nil {
			return nil, nil, fmt.Errorf("%w, and %w", missing, err)
		}
	} else if err := model.FetchBase(ctx, path, model.FetchOptions{}); err != nil {
		return nil, nil, err
	}
	tok, err := tokenizer.Open(path)
	if err != nil {
		return nil, nil, err
	}
	m, err := model.Open(path, model.Options{Weights: weights})
	return m, tok, err
}

// Close fails the calls under way, and frees everything.
func (m *Model) Close() error {
	if m.close == nil {
		return errZero
	}
	return m.close()
}

func (m *Model) release() (err error) {
	m.closed.Store(true)
	if m.engine != nil {
		m.engine.Close()
	}
	for _, opened := range []*model.Model{m.model, m.draft} {
		if opened != nil {
			err = errors.Join(err, opened.Close())
		}
	}
	if m.device != nil {
		err = errors.Join(err, m.device.Close())
	}
	return err
}

var errZero = errors.New("the Model is empty; get one from Open")

// Defaults are the options to start from: the model's own, as [inference.ModelOptions] gives them,
// except that a text ends when it fills the context.
func (m *Model) Defaults() inference.Options {
	options := inference.ModelOptions(m.model)
	options.Overflow = inference.OverflowStop
	return options
}

// Generate continues a prompt, in which the text of a special token is that token.
func (m *Model) Generate(ctx context.Context, prompt string, options inference.Options) (inference.Result, error) {
	if m.engine == nil {
		return inference.Result{}, errZero
	}
	ids, err := m.tokenizer.EncodePrompt(prompt)
	if err != nil {
		return inference.Result{}, err
	}
	return m.generate(ctx, ids, options)
}

// Chat writes the assistant's next message. If the last one is the assistant's, it goes on from
// there, and the result is what follows. The error may match [inference.ErrNoChatTemplate].
func (m *Model) Chat(ctx context.Context, messages []inference.Message, options inference.Options) (inference.Result, error) {
	if m.engine == nil {
		return inference.Result{}, errZero
	}
	template, err := m.template()
	if err != nil {
		return inference.Result{}, err
	}
	turns, begun := make([]chat.Message, len(messages)), false
	for i, message := range messages {
		turns[i], begun = chat.Message{Role: message.Role, Content: message.Content}, message.Role == chat.Assistant
	}
	if begun && turns[len(turns)-1].Content != "" && options.Schema != nil {
		return inference.Result{}, fmt.Errorf("%w: a schema holds a whole reply, so it cannot go on from one that has begun", inference.ErrBadOption)
	}
	ids, err := template.PromptWith(turns, chat.PromptOptions{Continue: begun})
	if err != nil {
		return inference.Result{}, err
	}
	options.IsReply = func(int) bool { return !begun || turns[len(turns)-1].Content == "" }
	return m.generate(ctx, ids, options)
}

func (m *Model) generate(ctx context.Context, prompt []int32, options inference.Options) (inference.Result, error) {
	switch limit := m.engine.ContextLength(); {
	case options.Samples > 1:
		return inference.Result{}, fmt.Errorf("%w: a call gives one sample; make several at once, which share their prompt", inference.ErrBadOption)
	case len(prompt) > limit && options.Overflow == inference.OverflowStop:
		return inference.Result{}, fmt.Errorf("the prompt has %d tokens; shorten it to the context's %d", len(prompt), limit)
	}
	results, err := m.engine.Generate(ctx, [][]int32{prompt}, options)
	if len(results) == 0 {
		return inference.Result{}, err
	}
	return results[0], err
}

// Score gives the natural log probability of each continuation after the prompt. Start a
// continuation with its space: where it joins the prompt's last token, that is scored too.
func (m *Model) Score(ctx context.Context, prompt string, continuations ...string) ([]float64, error) {
	if m.engine == nil {
		return nil, errZero
	}
	start, err := m.tokenizer.EncodePrompt(prompt)
	if err != nil {
		return nil, err
	}
	options := m.Defaults()
	options.MaxTokens = 0
	texts, counts := make([][]int32, len(continuations)), make([]int, len(continuations))
	for i, continuation := range continuations {
		if texts[i], err = m.tokenizer.EncodePrompt(prompt + continuation); err != nil {
			return nil, err
		}
		shared := 0
		for shared < min(len(start), len(texts[i])) && start[shared] == texts[i][shared] {
			shared++
		}
		if counts[i] = len(texts[i]) - shared; shared == 0 && counts[i] > 0 {
			return nil, fmt.Errorf("continuation %d has no token of the prompt before it; give a longer prompt", i+1)
		}
		options.PromptLogProbs = max(options.PromptLogProbs, counts[i])
	}
	results, err := m.engine.Generate(ctx, texts, options)
	if err != nil {
		return nil, err
	}
	scores := make([]float64, len(results))
	for i, result := range results {
		for _, logProb := range result.PromptLogProbs[len(result.PromptLogProbs)-counts[i]:] {
			scores[i] += logProb
		}
	}
	return scores, nil
}

// Handler answers OpenAI's API as "minigpt serve" does, batched with the Model's other calls.
// Unless apiKey is empty, requests must bear it. The [http.Server] should have a ReadHeaderTimeout.
func (m *Model) Handler(apiKey string) http.Handler {
	var api http.Handler
	if m.engine != nil {
		api = server.New(server.Config{Name: m.name, Model: m.model, Tokenizer: m.tokenizer, Engine: m.engine, APIKey: apiKey})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if api == nil || m.closed.Load() {
			http.Error(w, "the model is not open", http.StatusServiceUnavailable)
			return
		}
		api.ServeHTTP(w, r)
	})
}
