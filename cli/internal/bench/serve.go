package bench

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// Load is streamed completions for an OpenAI-compatible server.
type Load struct {
	// URL is what comes before /completions. An empty Model is the first that the server lists.
	URL, Model, APIKey                             string
	Concurrency, Requests, PromptTokens, NewTokens int
}

// ServingSpeed is what a Load measured. Its tokens are totals, by the server's own count.
type ServingSpeed struct {
	Rate         float64 `json:"tokens_per_second"`
	FirstMedian  float64 `json:"first_token_median_milliseconds"`
	FirstP99     float64 `json:"first_token_p99_milliseconds"`
	GapMedian    float64 `json:"gap_median_milliseconds"`
	GapP99       float64 `json:"gap_p99_milliseconds"`
	Seconds      float64 `json:"seconds"`
	Concurrency  int     `json:"concurrency"`
	Requests     int     `json:"requests"`
	PromptTokens int     `json:"prompt_tokens"`
	CachedTokens int     `json:"cached_tokens"`
	NewTokens    int     `json:"new_tokens"`
}

// Measure sends one short request to warm the server up, and then times the load.
func (l Load) Measure(ctx context.Context) (ServingSpeed, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = l.Concurrency, l.Concurrency
	defer transport.CloseIdleConnections()
	c := &completionClient{Load: l, http: &http.Client{Transport: transport}, ignoreEOS: true}
	if c.Model == "" {
		c.Model = c.firstModel(ctx)
	}
	_, err := c.complete(ctx, randomPrompt(l.PromptTokens), 2)
	if refusal, ok := errors.AsType[*statusError](err); ok && (refusal.status == http.StatusBadRequest || refusal.status == http.StatusUnprocessableEntity) {
		c.ignoreEOS = false // some servers refuse a field that they do not know
		_, err = c.complete(ctx, randomPrompt(l.PromptTokens), 2)
	}
	speed := ServingSpeed{Concurrency: l.Concurrency, Requests: l.Requests}
	if err != nil {
		return speed, err
	}

	var mutex sync.Mutex
	var firsts, gaps []time.Duration
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(l.Concurrency)
	began := time.Now()
	for i := 0; i < l.Requests && running.Err() == nil; i++ {
		group.Go(func() error {
			r, err := c.complete(running, randomPrompt(l.PromptTokens), l.NewTokens)
			mutex.Lock()
			defer mutex.Unlock()
			if len(r.waits) > 0 {
				firsts, gaps = append(firsts, r.waits[0]), append(gaps, r.waits[1:]...)
			}
			speed.PromptTokens += r.Prompt
			speed.CachedTokens += r.Details.Cached
			speed.NewTokens += r.Completion
			return err
		})
	}
	if err := group.Wait(); ctx.Err() != nil {
		return speed, ctx.Err()
	} else if err != nil {
		return speed, err
	}
	elapsed := time.Since(began)
	speed.Seconds, speed.Rate = elapsed.Seconds(), human.PerSecond(speed.NewTokens, elapsed)
	speed.FirstMedian, speed.FirstP99 = percentile(firsts, 50), percentile(firsts, 99)
	speed.GapMedian, speed.GapP99 = percentile(gaps, 50), percentile(gaps, 99)
	return speed, nil
}

// percentile is the nearest rank, in milliseconds. It sorts times.
func percentile(times []time.Duration, percent int) float64 {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return float64(times[int(math.Ceil(float64(len(times)*percent)/100))-1]) / float64(time.Millisecond)
}

// After a space, each of these is one token in the usual vocabularies.
var promptWords = strings.Fields(`time year people way day man thing woman life child world school state family student
	group country problem hand part place case week company system program question work night point home water room
	mother area money story fact month lot right study book eye job word business issue side kind head house service
	friend father power hour game line end member law car city name team minute idea body back parent face level office
	door health person art war history party result change morning reason girl moment air teacher force foot boy age`)

// randomPrompt is unseeded, or a second run would find the first one's prompts in the server's cache.
func randomPrompt(words int) string {
	var prompt strings.Builder
	for range words {
		prompt.WriteString(" " + promptWords[rand.IntN(len(promptWords))])
	}
	return prompt.String()
}
