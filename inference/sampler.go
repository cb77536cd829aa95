package inference

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"gorgonia.org/tensor"

	"github.com/minigpt-go/minigpt/inference/internal/kvcache"
	"github.com/minigpt-go/minigpt/inference/internal/scheduler"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	// fallbackCacheBudget serves a device that does not know its memory.
	fallbackCacheBudget = 2 << 30
	// keptBytes is how far a Sampler's cache grows for the sake of earlier sequences.
	keptBytes = 256 << 20
)

var errZeroSampler = errors.New("the Sampler is empty; get one from NewSampler")

// Sampler generates from one model on one device. It keeps the cache of earlier
// sequences, within 256 MiB or the most that it has needed at once, so a prompt that
// shares a prefix with one of them pays only for the rest. One goroutine uses it at a
// time, and the model's weights must not change while it is open.
type Sampler struct {
	device     *kernels.Device
	decoder    *engine.Decoder
	cache      *kvcache.Cache
	vocabulary *vocabulary
	chooser    chooser
	context    int
	scheduler  *scheduler.Scheduler
	// healIndex is built by the first call that heals.
	healIndex prefixIndex

	// draft may be nil, and bets are the rows that may guess in the next step.
	draft *draft
	bets  []bet
	cost  stepCost

	streamSeed, streamPosition    uint64
	usage                         Usage
	cachedTokens, generatedTokens int64 // over all calls
	running, closed               bool
}

// Usage is the work of one call, and the time that it took outside Options.Stream.
type Usage struct {
	// PrefillTokens were evaluated to give each sequence its first token. Those
	// found in the cache do not count.
	PrefillTokens int
	PrefillTime   time.Duration
	// DecodeTokens were drawn after that.
	DecodeTokens int
	DecodeTime   time.Duration
	// Guesses were checked under Options.Speculate, and GuessesTaken of them saved a step.
	Guesses, GuessesTaken int
}

// NewSampler returns a Sampler, which must be closed before m and device are.
// With a nil tokenizer there is no text, and no stop at an end-of-text token.
func NewSampler(m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device) (*Sampler, error) {
	if m == nil || m.Config().Layers == 0 || device == nil || *device == (kernels.Device{}) {
		return nil, errors.New("a Sampler needs a model and a device; open them with model.Open and kernels.Open")
	}
	if tok != nil && tok.Size() == 0 {
		return nil, errors.New("the Tokenizer is empty; get one from tokenizer.Open, or pass nil")
	}
	network := graph.NetworkOf(m)
	decoder, err := engine.NewDecoder(backend.Of(device), network)
	if err != nil {
		return nil, err
	}
	s := &Sampler{
		device:     device,
		decoder:    decoder,
		cost:       estimateCost(network, decoder.Chooser() != nil),
		cache:      kvcache.New(decoder, network.Vocabulary, network.Context),
		vocabulary: newVocabulary(m.Config(), tok),
		context:    network.Context,
		streamSeed: rand.Uint64(),
	}
	s.chooser.vocabulary = s.vocabulary
	s.cache.Mask(s.vocabulary.unused)
	s.scheduler = scheduler.New(s.cache, decoder.Chooser(), scheduler.Limits{
		Parallel: engine.MaxLogitRows, Chunk: engine.MaxRows,
		KeepBytes: keptBytes, CacheBytes: cmp.Or(backend.Of(device).Info().MemoryBytes/4, fallbackCacheBudget),
	})
	return s, nil
}

// Seed restarts the stream from which prompts get their seeds when the options
// give none. A new Sampler's stream starts at random.
func (s *Sampler) Seed(seed uint64) { s.streamSeed, s.streamPosition = seed, 0 }

// nextSeed has 48 bits, which any reader of JSON keeps exact.
func (s *Sampler) nextSeed() uint64 {
	s.streamPosition++
	return sampling.Random(s.streamSeed, s.streamPosition) >> 16
}

// Generate continues each prompt. Result i*options.Samples+j is sample j of
// prompt i. An empty prompt starts from BOS, or from EOS where there is none.
//
// If the work is cut short, by ctx or otherwise, the error comes with the results
// so far, and the Sampler stays usable.
func (s *Sampler) Generate(ctx context.Context, prompts [][]int32, options Options) ([]Result, error) {
	return s.generate(ctx, prompts, nil, options)
}

// generate starts each result's text with its prompt's completion, if there are any.
func (s *Sampler) generate(ctx context.Context, prompts [][]int32, completions []string, options Options) ([]Result, error) {
	if err := s.begin(); err != nil {
		return nil, err
	}
	defer s.end()
	if options.Schema != nil && completions != nil {
		return nil, badOption("healing writes text that a schema does not check; drop one of them")
	}
	c, err := s.newCall(prompts, &options)
	if err != nil {
		return nil, err
	}
	defer c.fail(nil) // a callback may panic
	c.completions = completions
	for calls := []*call{c}; !c.finished(); {
		s.step(ctx, calls)
	}
	return c.results, c.err
}

// Sample is Generate for callers that want only ids: it returns each prompt
// followed by its new tokens. Only Generate reports how much of a prompt lay
// outside the context.
func (s *Sampler) Sample(ctx context.Context, prompts [][]int32, options Options) ([][]int32, error) {
	results, err := s.Generate(ctx, prompts, options)
	rows := make([][]int32, len(results))
	for i, result := range results {
		rows[i] = slices.Concat(result.PromptTokenIDs, result.TokenIDs)
	}
	return rows, err
}

// Logits returns the float32 logits for the token after each prompt, as a
// [prompts, vocabulary] matrix with -Inf for ids that have no token. Each prompt
// must fit in the context.
func (s *Sampler) Logits(ctx context.Context, prompts [][]int32) (*tensor.Dense, error) {
	if len(prompts) == 0 {
		return nil, errors.New("there are no prompts to compute logits for; give at least one")
	}
	if s.vocabulary == nil {
		return nil, errZeroSampler
	}
	for i, prompt := range prompts {
		if len(prompt) > s.context {
			return nil, fmt.Errorf("prompt %d has %d tokens; shorten it to the context's %d", i+1, len(prompt), s.context)
		}
	}
	size := s.vocabulary.size
	logits := make([]float32, len(prompts)*size)
	options := DefaultOptions()
	options.MaxTokens, options.Temperature, options.Seeds = 1, 0, []uint64{0}
	options.Adjust = func(step Step) error {
		copy(logits[step.Index*size:], step.Logits.Float32s())
		return nil
	}
	if _, err := s.Generate(ctx, prompts, options); err != nil {
		return nil, err
	}
	return tensor.New(tensor.WithShape(len(prompts), size), tensor.WithBacking(logits)), nil
}

// Usage describes the latest call.
func (s *Sampler) Usage() Usage { return s.usage }

// Close frees the cache and the device's working memory. Called from a callback,
// it takes effect when the running call returns.
func (s *Sampler) Close() {
	s.closed = true
	if !s.running && s.decoder != nil {
		s.draft.close()
		s.decoder.Close()
		s.decoder = nil
	}
}

func (s *Sampler) begin() error {
	if s.closed {
		return errors.New("the Sampler is closed; make a new one")
	}
	if s.decoder == nil {
		return errZeroSampler
	}
	if s.running {
		return errors.New("the Sampler is in the middle of a call; use a second one")
	}
	s.running, s.usage = true, Usage{}
	return nil
}

func (s *Sampler) end() {
	s.running = false
	if s.closed {
		s.Close()
	}
}

// emptyResults checks a request and gives each of its sequences a prompt and a seed.
func (s *Sampler) emptyResults(prompts [][]int32, o Options) ([]Result, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	switch {
	case len(prompts) > sampling.MaxSequences/o.Samples:
		return nil, badOption("%d prompts with %d samples each make over %d sequences; split them up", len(prompts), o.Samples, sampling.MaxSequences)
	case len(o.Seeds) > 1 && len(o.Seeds) != len(prompts):
		return nil, badOption("there are %d seeds for %d prompts; give one for all or one for each", len(o.Seeds), len(prompts))
	case o.Speculate == SpeculateDraft && s.draft == nil:
		return nil, badOption("there is no draft model to speculate with; give one, or use lookup")
	case (len(o.Stop) > 0 || o.Schema != nil) && s.vocabulary.tokenizer == nil:
		return nil, badOption("stop strings and schemas need a Sampler with a tokenizer")
	}
	prompts, err := s.vocabulary.prepare(prompts)
	if err != nil {
		return nil, err
	}
	for id := range o.LogitBias {
		if !s.vocabulary.contains(id) {
			return nil, badOption("there is a logit bias for the id %d, but the model's are from 0 to %d", id, s.vocabulary.size-1)
		}
	}
	results := make([]Result, 0, len(prompts)*o.Samples)
	for i, prompt := range prompts {
		if o.PromptLogProbs > 0 && len(prompt) > s.context {
			return nil, badOption("prompt %d has %d tokens, and to be scored must fit the context's %d", i+1, len(prompt), s.context)
		}
		result := Result{PromptTokenIDs: prompt, PromptTokensCut: o.Overflow.windowStart(len(prompt), s.context)}
		if len(o.Seeds) > 0 {
			result.Seed = o.Seeds[i%len(o.Seeds)]
		} else {
			result.Seed = s.nextSeed()
		}
		for range o.Samples {
			results = append(results, result)
			result.Seed++
		}
	}
	return results, nil
}

// resume starts a search, which takes its pages without the scheduler.
func (s *Sampler) resume(tokens []int32) *kvcache.Sequence {
	sequence := s.scheduler.Resume(tokens)
	s.scheduler.Trim(s.scheduler.KeepBytes, 1)
	return sequence
}
