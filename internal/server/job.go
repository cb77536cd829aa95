package server

import (
	"crypto/rand"
	"time"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/chat/reply"
)

// job is a checked request to generate.
type job struct {
	prompts             [][]int32
	options             inference.Options
	hasMaxTokens        bool
	stream, streamUsage bool
	// echo has, if the prompts are to come back, how many of the first bytes of each the
	// tokenizer added. echoBytes is the size of them all.
	echo      []int
	echoBytes int64
	format    format
	// layout is that of a chat's replies.
	layout *reply.Layout
	// grammarBytes estimates what its schemas take once compiled.
	grammarBytes int64
}

// format is how completions and chat differ in their responses.
type format struct {
	idPrefix, object, chunkObject string
	// choice makes an item of "choices", of a whole response or of a chunk.
	choice func(p progress, streamed bool) any
	// opensEmpty keeps log probabilities out of a choice's first chunk, where Python's client counts them twice.
	opensEmpty bool
}

type response struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []any  `json:"choices"`
	Usage   *usage `json:"usage,omitempty"`
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// About what each thing costs in the engine's results and in a response.
const tokenBytes, logProbBytes, biasBytes = 32, 256, 32

// bytes estimates the most memory that the job holds, were each choice to get newTokens.
func (j *job) bytes(newTokens int) int64 {
	o := &j.options
	var promptTokens int64
	for _, prompt := range j.prompts {
		promptTokens += int64(len(prompt))
	}
	replyTokens := int64(len(j.prompts)) * int64(newTokens)
	sample := (promptTokens+replyTokens)*tokenBytes + 4*j.echoBytes
	if o.LogProbs {
		scored := replyTokens
		if j.echo != nil {
			scored += promptTokens
		}
		sample += scored * int64(1+o.TopLogProbs) * logProbBytes
	}
	return int64(o.Samples)*sample + j.grammarBytes + int64(len(o.LogitBias)*biasBytes+len(o.Stop)*maxStopBytes)
}

// unaskedBytes is the most that a choice reserves without max_tokens, so that a full batch of them fits.
const unaskedBytes = 12 << 20

// fit checks a job against the context and the limits, and returns the memory that it needs.
// param is the field that held its prompts.
func (s *server) fit(j *job, param string) (int64, error) {
	context, room := s.Engine.ContextLength(), 0
	for i, prompt := range j.prompts {
		if len(prompt) > context {
			return 0, badField("context_length_exceeded", param, "prompt %d has %d tokens, but the maximum context length is %d; shorten it", i+1, len(prompt), context)
		}
		if len(prompt) == 0 && len(s.starts) == 0 {
			return 0, badValue(param, "the model has no token to start an empty prompt from; give it some text")
		}
		if err := s.checkIDs(param, prompt); err != nil {
			return 0, err
		}
		room = max(room, context-len(prompt)+1)
	}
	if len(j.prompts)*j.options.Samples > maxChoices {
		return 0, badValue("n", "%d prompts with n of %d make over %d choices; split them up", len(j.prompts), j.options.Samples, maxChoices)
	}
	o := &j.options
	o.MaxTokens = min(o.MaxTokens, room) // the context would end it there anyway
	if !j.hasMaxTokens {
		affordable := min(maxRequestBytes-j.bytes(0), unaskedBytes*int64(len(j.prompts)*o.Samples)) / (j.bytes(1) - j.bytes(0))
		o.MaxTokens = int(min(int64(o.MaxTokens), max(affordable, 1)))
	}
	needed := j.bytes(o.MaxTokens)
	if needed > maxRequestBytes {
		return 0, badField("response_too_large", "max_tokens", "the response could take %s, and the limit is %s; ask for fewer tokens, choices or log probabilities",
			human.Bytes(needed), human.Bytes(maxRequestBytes))
	}
	return needed, nil
}

func (s *server) checkIDs(param string, ids []int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= s.vocabulary {
			return badValue(param, "%s has the token id %d, but the model's are from 0 to %d; use the model's own tokenizer", param, id, s.vocabulary-1)
		}
	}
	return nil
}

// generate answers a request that read turns into a job. Its prompts are in the field param.
func (s *server) generate(x *exchange, param string, read func(*fields) *job) error {
	var j *job
	err := s.admission.admit(x, func(f *fields) (int64, error) {
		if j = read(f); *f.err != nil {
			return 0, *f.err
		}
		return s.fit(j, param)
	})
	if err != nil {
		return err
	}
	out := response{ID: j.format.idPrefix + rand.Text(), Object: j.format.object, Created: x.began.Unix(), Model: s.Name}
	x.details = append(x.details, "id", out.ID)
	choices := make([]choice, len(j.prompts)*j.options.Samples)
	for i := range choices {
		choices[i] = choice{server: s, job: j, index: i}
	}
	if j.stream {
		out.Object = j.format.chunkObject
		j.options.Stream = func(chunk inference.Chunk) error {
			if !x.streaming {
				s.metrics.firstToken.Observe(time.Since(x.began).Seconds())
			}
			p := choices[chunk.Index].advance(chunk.Result)
			if p.first && p.tokens != nil && j.format.opensEmpty {
				out.Choices = []any{j.format.choice(progress{index: p.index, first: true, mayCall: p.mayCall}, true)}
				if err := x.event(out); err != nil {
					return err
				}
				p.first = false
			}
			if p.isEmpty() {
				return nil
			}
			out.Choices = []any{j.format.choice(p, true)}
			return x.event(out)
		}
	}
	results, err := s.Engine.Generate(x.r.Context(), j.prompts, j.options)
	used := countUsage(results, j.options.Samples)
	x.details = append(x.details, "prompt_tokens", used.Prompt, "cached_tokens", used.Details.Cached, "completion_tokens", used.Completion)
	if err != nil {
		return err
	}
	out.Choices, out.Usage = []any{}, used
	if !j.stream {
		for i := range results {
			out.Choices = append(out.Choices, j.format.choice(choices[i].advance(&results[i]), false))
		}
		return x.send(out)
	}
	if j.streamUsage {
		if err := x.event(out); err != nil {
			return err
		}
	}
	return x.rawEvent([]byte("[DONE]"))
}

// countUsage counts a prompt once, however many samples it has.
func countUsage(results []inference.Result, samples int) *usage {
	var u usage
	for i, result := range results {
		if u.Completion += len(result.TokenIDs); i%samples == 0 {
			u.Prompt += len(result.PromptTokenIDs)
			u.Details.Cached += result.CachedTokens
		}
	}
	u.Total = u.Prompt + u.Completion
	return &u
}
