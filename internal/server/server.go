// Package server answers OpenAI's completion and chat API from an [inference.Engine].
//
// [New] returns the handler, which bounds the memory and time of each request by itself.
// [Serve] adds what belongs to connections: their number, slow headers and shutdown.
package server

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// Config is what a handler serves. Its owner closes the model and the engine afterwards.
type Config struct {
	// Name is the model's in responses. A request may give any.
	Name      string
	Model     *model.Model
	Tokenizer *tokenizer.Tokenizer
	Engine    *inference.Engine
	// Speculate applies to every request.
	Speculate inference.Speculation
	// APIKey, if set, is needed on all but /health.
	APIKey string
	// AllowOrigins are the web pages that may call, such as "https://example.com", or "*".
	// [CheckOrigin] finds one that could never match.
	AllowOrigins []string
	// Logger, if set, gets a line for each request, and never its text.
	Logger *slog.Logger
	// Timeout is how long a client has to send a body, and may keep a response waiting in all; 0 means 30 seconds.
	Timeout time.Duration
}

const defaultTimeout = 30 * time.Second

type server struct {
	Config
	routes    map[string]route
	defaults  inference.Options
	template  chatTemplate
	schemas   schemaCache
	admission *admission
	metrics   *metrics
	started   time.Time
	// vocabulary is the number of ids, and starts are those that stand for an empty prompt.
	vocabulary int
	starts     []int32
}

type route struct {
	method string
	handle func(*exchange) error
}

const modelRoute = "/v1/models/{model}"

// New returns the handler of every route.
func New(config Config) http.Handler {
	s := &server{
		Config: config, defaults: inference.ModelOptions(config.Model), template: openChatTemplate(config.Tokenizer),
		admission: newAdmission(), metrics: newMetrics(config.Engine), started: time.Now(),
		vocabulary: config.Model.Config().VocabularySize, starts: startTokens(config.Model.Config(), config.Tokenizer),
	}
	s.Name, s.Timeout = cmp.Or(s.Name, "minigpt"), cmp.Or(s.Timeout, defaultTimeout)
	s.Logger = cmp.Or(s.Logger, slog.New(slog.DiscardHandler))
	s.defaults.Overflow, s.defaults.Speculate = inference.OverflowStop, s.Speculate
	s.routes = map[string]route{
		"/v1/completions":      {http.MethodPost, s.complete},
		"/v1/chat/completions": {http.MethodPost, s.chat},
		"/v1/models":           {http.MethodGet, func(x *exchange) error { return x.send(object{"object": "list", "data": []object{s.describeModel()}}) }},
		modelRoute:             {http.MethodGet, func(x *exchange) error { return x.send(s.describeModel()) }},
		"/tokenize":            {http.MethodPost, s.tokenize},
		"/detokenize":          {http.MethodPost, s.detokenize},
		"/health":              {http.MethodGet, func(x *exchange) error { return x.send(object{"status": "ok"}) }},
		"/metrics":             {http.MethodGet, s.metrics.serve},
	}
	return s
}

type object = map[string]any

func (s *server) describeModel() object {
	return object{"id": s.Name, "object": "model", "created": s.started.Unix(), "owned_by": "minigpt", "max_model_len": s.Engine.ContextLength()}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := newExchange(w, r, s.Timeout)
	defer x.close()
	// Logs and metrics name only our own routes, since a path is the client's text.
	name := r.URL.Path
	if strings.HasPrefix(name, "/v1/models/") {
		name = modelRoute
	} else if _, known := s.routes[name]; !known {
		name = "other"
	}
	level, details := slog.LevelInfo, []any{"route", name}
	if err := s.dispatch(x, name); err != nil {
		failure := classify(r.Context(), err)
		x.fail(failure)
		details = append(details, "code", failure.Code)
		if failure.status == http.StatusInternalServerError {
			level, details = slog.LevelError, append(details, "error", err)
		}
	} else if r.Method != http.MethodPost {
		level = slog.LevelDebug
	}
	elapsed := time.Since(x.began)
	s.metrics.observe(name, x.status, elapsed)
	details = append(details, "status", x.status, "duration", elapsed.Round(time.Microsecond))
	s.Logger.Log(context.WithoutCancel(r.Context()), level, "request", append(details, x.details...)...)
}

func (s *server) dispatch(x *exchange, name string) error {
	if err := s.checkSite(x); err != nil {
		return err
	}
	if x.r.Method == http.MethodOptions {
		answerPreflight(x)
		return nil
	}
	if name != "/health" {
		if err := s.checkKey(x); err != nil {
			return err
		}
	}
	route, known := s.routes[name]
	switch {
	case !known:
		return newError(http.StatusNotFound, "not_found", "there is no such route; use /v1/chat/completions, /v1/completions or /v1/models")
	case x.r.Method != route.method && (x.r.Method != http.MethodHead || route.method != http.MethodGet):
		x.w.Header().Set("Allow", route.method)
		return newError(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes another method; use %s", name, route.method)
	}
	return route.handle(x)
}

func startTokens(config model.Config, tok *tokenizer.Tokenizer) []int32 {
	ids := slices.Concat(config.BOS, config.EOS)
	for _, special := range []func() (int32, bool){tok.BOS, tok.EOS} {
		if id, ok := special(); ok {
			ids = append(ids, id)
		}
	}
	return slices.DeleteFunc(ids, func(id int32) bool { return id < 0 || int(id) >= config.VocabularySize })
}
