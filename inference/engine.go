package inference

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sort"
	"sync"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// ErrBusy says that an [Engine] has as many calls waiting as it takes.
var ErrBusy = errors.New("too many requests are waiting; try again shortly")

var errEngineClosed = errors.New("the Engine is closed, or did not come from NewEngine")

// hostChunk is how many tokens of prompts a CPU evaluates between two tokens of a running sequence.
const hostChunk = 128

// EngineOptions bound an [Engine]. Zero means the default.
type EngineOptions struct {
	// Parallel is the most sequences that run at once: 64 by default, and at most 512.
	Parallel int
	// CacheBytes caps the KV cache, which is a quarter of the device's memory by default.
	CacheBytes int64
	// MaxWaiting is how many calls may wait beyond Parallel; by default any number.
	MaxWaiting int
	// Draft and DraftTokenizer, if set, go to [Sampler.UseDraft]. The draft's cache is beside CacheBytes.
	Draft          *model.Model
	DraftTokenizer *tokenizer.Tokenizer
}

// EngineStats is the state of an [Engine], and its work so far.
type EngineStats struct {
	// Running and Waiting count sequences.
	Running, Waiting int
	// CacheBytes are in use, prefixes kept for later included, and ActiveCacheBytes by the running sequences.
	CacheBytes, ActiveCacheBytes, CacheLimit int64
	// PromptTokens were evaluated, and CachedTokens did not have to be.
	PromptTokens, CachedTokens, GeneratedTokens int64
	// Preemptions counts the times that a sequence gave up its cache to older ones.
	Preemptions int64
	// Guesses and GuessesTaken are as in [Usage].
	Guesses, GuessesTaken int64
}

// An Engine is a [Sampler] that many goroutines share. Their sequences join and leave one
// batch at every step, and any of them reuses another's prefix.
type Engine struct {
	sampler  *Sampler
	mostOpen int
	wake     chan struct{}
	stopped  chan struct{}

	mutex   sync.Mutex
	arrived []*request
	open    int
	closed  bool
	stats   EngineStats
}

// A request is a call with the queue between the engine's goroutine and its caller's.
type request struct {
	*call
	ctx           context.Context
	changed, done chan struct{}

	mutex  sync.Mutex
	chunks []Chunk
}

// NewEngine returns an Engine, which must be closed before m and device are.
func NewEngine(m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device, o EngineOptions) (*Engine, error) {
	if o.Parallel < 0 || o.Parallel > engine.MaxRows || o.CacheBytes < 0 || o.MaxWaiting < 0 {
		return nil, badOption("from 1 to %d sequences can run in parallel, and no limit can be negative", engine.MaxRows)
	}
	s, err := NewSampler(m, tok, device)
	if err != nil {
		return nil, err
	}
	if o.Draft != nil {
		if err := s.UseDraft(o.Draft, o.DraftTokenizer); err != nil {
			s.Close()
			return nil, err
		}
	}
	limits := &s.scheduler.Limits
	limits.Parallel, limits.CacheBytes = cmp.Or(o.Parallel, limits.Parallel), cmp.Or(o.CacheBytes, limits.CacheBytes)
	if limits.KeepBytes = limits.CacheBytes; s.scheduler.Chooser == nil {
		limits.Chunk = hostChunk
	}
	if s.context = sort.Search(s.context, func(n int) bool { return s.cache.Bytes(n+1) > limits.CacheBytes }); s.context == 0 {
		s.Close()
		return nil, badOption("a cache of %s holds no token; give it at least %s", human.Bytes(limits.CacheBytes), human.Bytes(s.cache.Bytes(1)))
	}
	e := &Engine{sampler: s, mostOpen: math.MaxInt, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	if e.stats.CacheLimit = limits.CacheBytes; o.MaxWaiting > 0 {
		e.mostOpen = limits.Parallel + min(o.MaxWaiting, math.MaxInt32)
	}
	go e.run()
	return e, nil
}

// ContextLength is the model's, or what the cache holds if that is less.
func (e *Engine) ContextLength() int {
	if e.sampler == nil {
		return 0
	}
	return e.sampler.context
}

// Stats is as of the last step.
func (e *Engine) Stats() EngineStats {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.stats
}

// Generate is [Sampler.Generate], for any number of goroutines. Options.Stream runs on the
// caller's, so a slow one delays no other call. Adjust and Choose run on the Engine's, and must be quick.
// One call takes at most three quarters of the places in the batch.
func (e *Engine) Generate(ctx context.Context, prompts [][]int32, options Options) ([]Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var panicked any
	options.catchPanics(&panicked)
	r, err := e.submit(ctx, prompts, &options)
	if err != nil {
		return nil, err
	}
	for done := false; !done; {
		select {
		case <-r.changed:
		case <-r.done:
			done = true
		}
		for _, chunk := range r.take() {
			if err := options.Stream(chunk); err != nil {
				cancel()
				<-r.done
				return r.results, err
			}
		}
	}
	if panicked != nil {
		panic(panicked)
	}
	return r.results, r.err
}

// catchPanics keeps a callback from taking down the Engine's goroutine, where its caller could not recover.
func (o *Options) catchPanics(value *any) {
	catch := func(err *error) {
		if p := recover(); p != nil {
			*value, *err = p, errors.New("a callback panicked")
		}
	}
	if adjust := o.Adjust; adjust != nil {
		o.Adjust = func(step Step) (err error) {
			defer catch(&err)
			return adjust(step)
		}
	}
	if choose := o.Choose; choose != nil {
		o.Choose = func(step Step) (_ int32, err error) {
			defer catch(&err)
			return choose(step)
		}
	}
}

func (e *Engine) submit(ctx context.Context, prompts [][]int32, options *Options) (*request, error) {
	if e.sampler == nil {
		return nil, errEngineClosed
	}
	if len(options.Seeds) == 0 { // the Sampler's stream is for one goroutine
		options.Seeds = make([]uint64, len(prompts))
		for i := range options.Seeds {
			options.Seeds[i] = rand.Uint64() >> 16
		}
	}
	c, err := e.sampler.newCall(prompts, options)
	if err != nil {
		return nil, err
	}
	r := &request{call: c, ctx: ctx, changed: make(chan struct{}, 1), done: make(chan struct{})}
	if c.mostRows -= c.mostRows / 4; c.stream != nil {
		c.stream = r.put
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch {
	case e.closed:
		return nil, errEngineClosed
	case e.open >= e.mostOpen:
		return nil, ErrBusy
	}
	e.arrived, e.open = append(e.arrived, r), e.open+1
	signal(e.wake)
	return r, nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put never waits. The queue is bounded by the tokens that were asked for.
func (r *request) put(chunk Chunk) error {
	chunk.Result = new(*chunk.Result) // its slices are only ever added to
	r.mutex.Lock()
	r.chunks = append(r.chunks, chunk)
	r.mutex.Unlock()
	signal(r.changed)
	return nil
}

func (r *request) take() (chunks []Chunk) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	chunks, r.chunks = r.chunks, nil
	return chunks
}

func (e *Engine) run() {
	defer close(e.stopped)
	defer e.sampler.Close()
	var requests []*request
	var calls []*call
	for closed := false; !closed; {
		if requests, closed = e.exchange(requests); len(requests) == 0 && !closed {
			<-e.wake
			continue
		}
		for _, r := range requests {
			calls = append(calls, r.call)
		}
		e.sampler.step(context.Background(), calls)
		if e.sampler.scheduler.Chooser == nil {
			// Every core is computing, so callers take their tokens now rather than interrupt the next step.
			runtime.Gosched()
		}
		clear(calls)
		calls = calls[:0]
	}
}

// exchange takes in the new requests, and lets go of those that have ended or been abandoned.
func (e *Engine) exchange(requests []*request) (_ []*request, closed bool) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	requests, e.arrived = append(requests, e.arrived...), nil
	s, unstarted := e.sampler, 0
	requests = slices.DeleteFunc(requests, func(r *request) bool {
		switch {
		case r.finished():
		case e.closed:
			r.fail(errEngineClosed)
		case r.ctx.Err() != nil:
			r.fail(r.ctx.Err())
		default:
			unstarted += len(r.results) - r.next
			return false
		}
		close(r.done)
		return true
	})
	running, waiting := s.scheduler.Counts()
	e.open, e.stats = len(requests), EngineStats{
		Running: running, Waiting: waiting + unstarted,
		CacheBytes: s.cache.BytesInUse(), ActiveCacheBytes: s.scheduler.ActiveBytes(), CacheLimit: s.scheduler.CacheBytes,
		PromptTokens: int64(s.usage.PrefillTokens), CachedTokens: s.cachedTokens, GeneratedTokens: s.generatedTokens, Preemptions: s.scheduler.Preemptions,
		Guesses: int64(s.usage.Guesses), GuessesTaken: int64(s.usage.GuessesTaken),
	}
	return requests, e.closed
}

// Close fails the calls under way, and frees the cache. It may be called more than once.
func (e *Engine) Close() {
	if e.sampler == nil {
		return
	}
	e.mutex.Lock()
	e.closed = true
	e.mutex.Unlock()
	signal(e.wake)
	<-e.stopped
}
