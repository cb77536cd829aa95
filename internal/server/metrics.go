package server

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/minigpt-go/minigpt/inference"
)

// metrics have a registry of their own, so that a program may hold several handlers.
type metrics struct {
	handler    http.Handler
	requests   *prometheus.CounterVec
	duration   *prometheus.HistogramVec
	firstToken prometheus.Histogram
}

func newMetrics(engine *inference.Engine) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("minigpt_", registry))

	type stats = inference.EngineStats
	gauge := func(name, help string, value func(stats) int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value(engine.Stats())) })
	}
	counter := func(name, help string, value func(stats) int64) {
		factory.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(value(engine.Stats())) })
	}
	gauge("running", "Sequences being generated.", func(s stats) int64 { return int64(s.Running) })
	gauge("waiting", "Sequences that wait for their turn.", func(s stats) int64 { return int64(s.Waiting) })
	gauge("cache_bytes", "KV cache in use, with the prefixes kept for later.", func(s stats) int64 { return s.CacheBytes })
	gauge("cache_active_bytes", "Part of the KV cache that running sequences hold.", func(s stats) int64 { return s.ActiveCacheBytes })
	gauge("cache_limit_bytes", "Cap on the KV cache.", func(s stats) int64 { return s.CacheLimit })
	counter("prompt_tokens_total", "Tokens of prompts that were evaluated.", func(s stats) int64 { return s.PromptTokens })
	counter("cached_tokens_total", "Tokens of prompts that were found in the cache.", func(s stats) int64 { return s.CachedTokens })
	counter("generated_tokens_total", "Tokens generated.", func(s stats) int64 { return s.GeneratedTokens })
	counter("guesses_total", "Tokens guessed ahead.", func(s stats) int64 { return s.Guesses })
	counter("guesses_taken_total", "Guesses that were right.", func(s stats) int64 { return s.GuessesTaken })
	counter("preemptions_total", "Times that a sequence gave up its cache to others.", func(s stats) int64 { return s.Preemptions })

	seconds := prometheus.ExponentialBuckets(0.005, 2, 17)
	return &metrics{
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 16}),
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "requests_total", Help: "Requests that have ended; status 499 is a client that went away.",
		}, []string{"route", "status"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "request_duration_seconds", Help: "Time from a request's header to its end.", Buckets: seconds,
		}, []string{"route"}),
		firstToken: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "time_to_first_token_seconds", Help: "Time from a streamed request's header to its first chunk.", Buckets: seconds,
		}),
	}
}

func (m *metrics) observe(route string, status int, elapsed time.Duration) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.duration.WithLabelValues(route).Observe(elapsed.Seconds())
}

func (m *metrics) serve(x *exchange) error {
	x.armWrite()
	m.handler.ServeHTTP(x.w, x.r)
	return nil
}
