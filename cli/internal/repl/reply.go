package repl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

const finishInterrupted inference.FinishReason = "interrupted"

// Report is a result in JSON, here and in "generate --json".
type Report struct {
	PromptTokenIDs []int32                `json:"prompt_token_ids"`
	TokenIDs       []int32                `json:"token_ids"`
	LogProbs       []float64              `json:"logprobs"`
	Text           string                 `json:"text"`
	FinishReason   inference.FinishReason `json:"finish_reason"`
	Seed           uint64                 `json:"seed"`
}

// NewReport makes empty lists print as [], not null.
func NewReport(r inference.Result) Report {
	return Report{r.PromptTokenIDs, append([]int32{}, r.TokenIDs...), append([]float64{}, r.LogProbs...), r.Text, r.FinishReason, r.Seed}
}

// request is an entry made ready for the model.
type request struct {
	turn
	ids []int32
	// healed is set if ids end in a healed word.
	healed *inference.Healed
}

func (s *Session) prepare(input string) (r request, err error) {
	r.Input = input
	if !s.history.isChat() {
		if r.ids, err = s.history.encodeOpen(s.history.openText(input)); err == nil {
			r.ids = s.history.textPrompt(r.ids)
		}
		return r, err
	}
	length := s.config.ContextLength
	limit := length - min(s.options.MaxTokens, length/4)
	if s.options.Overflow == inference.OverflowStop {
		limit = math.MaxInt
	}
	r.ids, r.skipped, err = s.history.chatPrompt(input, limit, length/2)
	return r, err
}

func (s *Session) prepareHealed(ctx context.Context, input string) (request, error) {
	stable, unstable, err := s.history.splitOpen(s.history.openText(input))
	if err != nil {
		return request{}, err
	}
	healed, err := s.config.Sampler.Heal(ctx, s.history.textPrompt(stable), unstable, inference.DefaultHealOptions())
	return request{turn{Input: input}, healed.PromptTokenIDs, &healed}, err
}

// send adds input and the model's reply to the conversation. Of several samples the
// last is kept, and of an interrupted one what it had written.
func (s *Session) send(ctx context.Context, input string) error {
	if !s.history.isChat() {
		s.history.settle()
	}
	r, err := s.prepare(input)
	if s.heal && input != "" {
		r, err = s.prepareHealed(ctx, input)
	}
	if err != nil {
		return err
	}
	if r.skipped > s.history.skipped() {
		s.out.warnf("the chat has outgrown the context of %s tokens, so the model now sees it from turn %d on",
			human.Count(s.config.ContextLength), r.skipped+1)
	}
	if !s.heal && !s.history.isChat() && strings.HasSuffix(input, " ") {
		s.out.notef("A prompt that ends in a space continues badly; drop the space, or /set heal on.")
	}
	var result inference.Result
	for sample := 0; sample < s.options.Samples && err == nil; sample++ {
		if sample > 0 {
			s.out.text(faint, "---\n")
		}
		result, err = s.generate(ctx, r)
	}
	if result.FinishReason == "" {
		return err
	}
	s.history.seen = slices.Concat(r.ids[len(s.history.settled.ids):], result.TokenIDs)
	if result.FinishReason == inference.FinishContext && len(result.TokenIDs) == 0 {
		return errors.New("the context is full; /undo, /reset, or /set overflow shift to go on")
	}
	r.Reply = result.Text
	s.history.turns = append(s.history.turns, r.turn)
	return err
}

// generate streams one reply. The result has no finish reason if there is none to keep.
func (s *Session) generate(ctx context.Context, r request) (inference.Result, error) {
	options := s.options
	options.Samples, options.Seeds, options.LogProbs = 1, nil, s.out.JSON
	options.IsReply = func(int) bool { return s.history.isChat() }
	if s.seed != nil {
		options.Seeds = []uint64{*s.seed}
		*s.seed++
	}
	options.Stream = func(chunk inference.Chunk) error {
		s.out.text("", chunk.Text)
		return s.out.failure
	}
	if !s.history.isChat() {
		s.out.text(faint, r.Input)
	}
	var results []inference.Result
	var err error
	if r.healed != nil {
		results, err = s.config.Sampler.GenerateHealed(ctx, []inference.Healed{*r.healed}, options)
	} else {
		results, err = s.config.Sampler.Generate(ctx, [][]int32{r.ids}, options)
	}
	s.out.text("", "\n")
	if len(results) == 0 || err != nil && !errors.Is(err, context.Canceled) {
		return inference.Result{}, err
	}
	result := results[0]
	if result.FinishReason == "" {
		result.FinishReason = finishInterrupted
	}
	if err := s.out.result(NewReport(result), ""); err != nil {
		return result, err
	}
	s.comment(result)
	return result, err
}

// comment says what the text of a reply does not show.
func (s *Session) comment(result inference.Result) {
	length, limit := len(result.PromptTokenIDs)+len(result.TokenIDs), s.config.ContextLength
	read := length - 1 // the model never reads the last token that it draws
	if result.FinishReason == inference.FinishEOS {
		read++
	}
	switch {
	case result.FinishReason == inference.FinishContext && len(result.TokenIDs) > 0:
		s.out.notef("Stopped at the end of the context; /set overflow shift goes on.")
	case read <= limit || s.options.Overflow == inference.OverflowStop:
	case s.history.system != nil:
		s.out.warnf("the text has %s tokens and the context holds %s, so the system message has slid out of it; /set overflow stop prevents that",
			human.Count(length), human.Count(limit))
	case s.history.isChat() || len(s.history.settled.ids)+len(s.history.seen) <= limit+1 && length > limit+1:
		s.out.warnf("the text has %s tokens and the context holds %s, so the model no longer sees its beginning", human.Count(length), human.Count(limit))
	}
	switch {
	case s.options.Schema != nil && result.FinishReason == inference.FinishLength:
		s.out.warnf("the JSON was cut at %s tokens; /set max-tokens allows more", human.Count(len(result.TokenIDs)))
	case !s.interactive():
	case result.FinishReason == inference.FinishLength && s.history.isChat():
		s.out.notef("Cut at %s tokens; /set max-tokens allows more.", human.Count(len(result.TokenIDs)))
	case result.FinishReason == inference.FinishEOS && !s.history.isChat():
		s.out.notef("The model ended the text; /reset starts another.")
	}
	usage := s.config.Sampler.Usage()
	s.lastStats = &stats{
		NewTokens: len(result.TokenIDs), Decode: human.PerSecond(usage.DecodeTokens, usage.DecodeTime),
		PrefillTokens: usage.PrefillTokens, Prefill: human.PerSecond(usage.PrefillTokens, usage.PrefillTime),
		Tokens: length, ContextLength: limit, Seed: result.Seed, Guesses: usage.Guesses, GuessesTaken: usage.GuessesTaken,
	}
	if s.stats {
		s.out.notef("%s", s.lastStats)
	}
}

type stats struct {
	NewTokens     int     `json:"new_tokens"`
	Decode        float64 `json:"decode_tokens_per_second"`
	PrefillTokens int     `json:"prefill_tokens"`
	Prefill       float64 `json:"prefill_tokens_per_second"`
	Tokens        int     `json:"tokens"`
	ContextLength int     `json:"context_length"`
	Seed          uint64  `json:"seed"`
	Guesses       int     `json:"guesses,omitempty"`
	GuessesTaken  int     `json:"guesses_taken,omitempty"`
}

func (s *stats) String() string {
	text := fmt.Sprintf("%s tokens at %.1f/s, %s read at %.0f/s, context %s/%s, seed %d",
		human.Count(s.NewTokens), s.Decode, human.Count(s.PrefillTokens), s.Prefill, human.Count(s.Tokens), human.Count(s.ContextLength), s.Seed)
	if s.Guesses > 0 {
		text += fmt.Sprintf(", %s of %s guesses taken", human.Count(s.GuessesTaken), human.Count(s.Guesses))
	}
	return text
}
