package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

// These tests go through OpenAI's Go client, and scripts/reference/openai_client.py does the same with Python's.

type (
	completionParams = openai.CompletionNewParams
	chatParams       = openai.ChatCompletionNewParams
	messages         = []openai.ChatCompletionMessageParamUnion
)

var set = option.WithJSONSet

func greedy(prompt string) completionParams {
	return completionParams{Model: "any", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(prompt)}, Temperature: openai.Float(0)}
}

func greedyChat(message string) chatParams {
	return chatParams{Model: "any", Messages: messages{openai.UserMessage(message)}, Temperature: openai.Float(0)}
}

func (r *running) complete(params completionParams, options ...option.RequestOption) *openai.Completion {
	return must(r.client.Completions.New(r.t.Context(), params, options...))
}

func (r *running) chat(params chatParams, options ...option.RequestOption) *openai.ChatCompletion {
	return must(r.client.Chat.Completions.New(r.t.Context(), params, options...))
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func refused(t *testing.T, err error, status int, code string) *openai.Error {
	t.Helper()
	failure, ok := errors.AsType[*openai.Error](err)
	if !ok || failure.StatusCode != status || failure.Code != code || failure.Message == "" || failure.Type == "" {
		t.Fatalf("got %v, want %d %s", err, status, code)
	}
	return failure
}

func TestOptionsReachTheEngine(t *testing.T) {
	r := start(t, setup{seeded: true})
	sampler := must(inference.NewSampler(r.Model, r.Tokenizer, r.device))
	defer sampler.Close()
	type options = inference.Options
	seen := map[string]bool{}
	for _, c := range []struct {
		name   string
		value  any
		change func(*options)
	}{
		{"temperature", nil, func(*options) {}},
		{"temperature", 0, func(o *options) { o.Temperature = 0 }},
		{"temperature", 1.7, func(o *options) { o.Temperature = 1.7 }},
		{"top_k", 3, func(o *options) { o.TopK = 3 }},
		{"top_p", 0.5, func(o *options) { o.TopP = 0.5 }},
		{"min_p", 0.4, func(o *options) { o.MinP = 0.4 }},
		{"seed", -1, func(o *options) { o.Seeds = []uint64{math.MaxUint64} }},
		{"n", 3, func(o *options) { o.Samples = 3 }},
		{"max_tokens", 5, func(o *options) { o.MaxTokens = 5 }},
		{"max_completion_tokens", 6, func(o *options) { o.MaxTokens = 6 }},
		{"presence_penalty", -2, func(o *options) { o.PresencePenalty = -2 }},
		{"frequency_penalty", -2, func(o *options) { o.FrequencyPenalty = -2 }},
		{"repetition_penalty", 0.3, func(o *options) { o.RepetitionPenalty = 0.3 }},
		{"logit_bias", object{"65": 100}, func(o *options) { o.LogitBias = map[int32]float64{65: 100} }},
	} {
		o := inference.ModelOptions(r.Model)
		o.MaxTokens, o.Seeds, o.IgnoreEOS = 40, []uint64{7}, true
		c.change(&o)
		var want, completions, chats []string
		for _, result := range must(sampler.Generate(t.Context(), [][]int32{must(r.Tokenizer.Encode("<user>hi"))}, o)) {
			want = append(want, string([]rune(result.Text)))
		}
		request := []option.RequestOption{
			option.WithJSONDel("temperature"), set("max_tokens", 40), set("seed", 7), set("ignore_eos", true), set("unknown", []int{1}), set(c.name, c.value),
		}
		for _, choice := range r.complete(greedy("<user>hi"), request...).Choices {
			completions = append(completions, choice.Text)
		}
		for _, choice := range r.chat(greedyChat("hi"), request...).Choices {
			chats = append(chats, choice.Message.Content)
		}
		equal(t, c.name+" in a completion", completions, want)
		equal(t, c.name+" in a chat", chats, want)
		if seen[fmt.Sprint(want)] {
			t.Errorf("%s changes nothing here, so the case proves nothing", c.name)
		}
		seen[fmt.Sprint(want)] = true
	}
}

func TestEndings(t *testing.T) {
	r := start(t, setup{})
	for _, c := range []struct {
		prompt       string
		stop         any
		text, reason string
	}{
		{"a", nil, "bcd", "stop"},
		{"a", "c", "b", "stop"},
		{"x", []string{"q", "NDi"}, "E", "stop"},
		{strings.Repeat("z", testContext-3), nil, "zzzz", "length"},
	} {
		choice := r.complete(greedy(c.prompt), set("stop", c.stop)).Choices[0]
		equal(t, c.prompt, []string{choice.Text, string(choice.FinishReason)}, []string{c.text, c.reason})
	}
	reply := r.chat(greedyChat("z"))
	equal(t, "a chat with no max_tokens", reply.Choices[0].FinishReason, "length")
	equal(t, "its tokens", reply.Usage.TotalTokens, testContext+1)
	_, err := r.client.Completions.New(t.Context(), greedy(strings.Repeat("z", testContext+1)))
	_ = refused(t, err, 400, "context_length_exceeded")
	_, err = r.client.Chat.Completions.New(t.Context(), greedyChat(strings.Repeat("z", testContext)))
	_ = refused(t, err, 400, "context_length_exceeded")
}

func TestModels(t *testing.T) {
	r := start(t, setup{})
	equal(t, "listed", must(r.client.Models.List(t.Context())).Data[0].ID, "tiny")
	equal(t, "fetched", must(r.client.Models.Get(t.Context(), "owner/name")).ID, "tiny")
	equal(t, "answering", r.chat(greedyChat("a")).Model, "tiny")
}

func TestContentPartsAndDeveloper(t *testing.T) {
	for template, role := range map[string]string{testTemplate: "system", testTemplate + `{% set known = 'developer' %}`: "developer"} {
		r := start(t, setup{template: template})
		params := greedyChat("")
		params.Messages = messages{
			openai.DeveloperMessage("D"),
			openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.TextContentPart("<|endoftext|>"), openai.TextContentPart("a")}),
		}
		reply := r.chat(params)
		equal(t, "reply", reply.Choices[0].Message.Content, "bcd")
		equal(t, "prompt tokens", int(reply.Usage.PromptTokens), len("<"+role+">D<user><|endoftext|>\na"))
	}
}

func TestPromptLogProbs(t *testing.T) {
	r := start(t, setup{seeded: true, unpadded: true})
	sampler := must(inference.NewSampler(r.Model, r.Tokenizer, r.device))
	defer sampler.Close()
	prompts := [][]int32{must(r.Tokenizer.Encode(strings.Repeat("some text ", 7))), {'a', 'b'}, {'c'}}
	for range 2 { // the second time, the prompts are in the cache
		reply := r.complete(greedy(""), set("prompt", prompts), set("echo", true), set("logprobs", 2), set("max_tokens", 0))
		equal(t, "choices", len(reply.Choices), len(prompts))
		for i, choice := range reply.Choices {
			equal(t, "echo", choice.Text, must(r.Tokenizer.Decode(prompts[i])))
			equal(t, "scores", len(choice.Logprobs.TokenLogprobs), len(prompts[i]))
			if raw := choice.Logprobs.RawJSON(); !strings.Contains(raw, `"token_logprobs":[null`) || !strings.Contains(raw, `"top_logprobs":[null`) {
				t.Errorf("the first token has a score: %s", raw)
			}
			var scores completionLogProbs // the client drops a list of maps that holds a null
			must(0, json.Unmarshal([]byte(choice.Logprobs.RawJSON()), &scores))
			for at := 1; at < len(prompts[i]); at++ {
				logits := must(sampler.Logits(t.Context(), [][]int32{prompts[i][:at]})).Float32s()
				sum, best := 0.0, math.Inf(-1)
				for _, logit := range logits {
					sum += math.Exp(float64(logit))
				}
				for _, logProb := range scores.Top[at] {
					best = max(best, logProb)
				}
				got, want := choice.Logprobs.TokenLogprobs[at], float64(logits[prompts[i][at]])-math.Log(sum)
				if math.Abs(got-want) > 1e-3 || math.Abs(best-float64(slices.Max(logits))+math.Log(sum)) > 1e-3 {
					t.Fatalf("prompt %d, token %d: got %v (best %v), want %v", i, at, got, best, want)
				}
			}
		}
	}
}

func TestLogProbsOfPartialCharacters(t *testing.T) {
	r := start(t, setup{})
	choice := r.complete(greedy("ée"), set("echo", true), set("logprobs", 0)).Choices[0]
	equal(t, "text", choice.Text, "ée€!")
	equal(t, "tokens", choice.Logprobs.Tokens, []string{`bytes:\xc3`, `bytes:\xa9`, "e", `bytes:\xe2`, `bytes:\x82`, `bytes:\xac`, "!"})
	equal(t, "offsets", choice.Logprobs.TextOffset, []int64{0, 0, 1, 2, 2, 2, 3})
	equal(t, "tokens before a stop", r.complete(greedy("a"), set("stop", "cd"), set("logprobs", 1)).Choices[0].Logprobs.Tokens, []string{"b"})

	var bytes []int64
	for _, token := range r.chat(greedyChat("e"), set("logprobs", true), set("top_logprobs", 3)).Choices[0].Logprobs.Content {
		bytes = append(bytes, token.Bytes...)
		equal(t, "alternatives", len(token.TopLogprobs), 3)
		equal(t, "the likeliest", token.TopLogprobs[0].Bytes, token.Bytes)
	}
	equal(t, "bytes", bytes, []int64{0xe2, 0x82, 0xac, '!'})
}

func TestSentencePieceSpaces(t *testing.T) {
	r := start(t, setup{sentencePiece: true})
	choice := r.complete(greedy("s"), set("echo", true), set("logprobs", 0)).Choices[0]
	equal(t, "echo", choice.Text, "s hi")
	equal(t, "offsets", choice.Logprobs.TextOffset, []int64{0, 0, 1})
	reply := r.chat(greedyChat("s"), set("logprobs", true)).Choices[0]
	equal(t, "reply", reply.Message.Content, "hi")
	equal(t, "its bytes", reply.Logprobs.Content[0].Bytes, []int64{'h', 'i'})
}

func TestStreamsJoinToTheWhole(t *testing.T) {
	scripted, seeded := start(t, setup{}), start(t, setup{seeded: true})
	sampled := []option.RequestOption{set("temperature", 1), set("seed", 3), set("max_tokens", 60), set("n", 3), set("stop", []string{"ab", "\x01"})}
	for _, c := range []struct {
		*running
		prompt  any
		options []option.RequestOption
	}{
		{scripted, "e", nil},
		{scripted, []int{'e', 0xe2}, nil}, // the echo ends within a character
		{scripted, "", []option.RequestOption{set("max_tokens", 0)}},
		{scripted, "x", []option.RequestOption{set("stop", "Din")}},
		{seeded, []string{"one", "two"}, sampled},
	} {
		options := append([]option.RequestOption{set("prompt", c.prompt), set("echo", true), set("logprobs", 1)}, c.options...)
		whole := c.complete(greedy(""), options...)
		joined := make([]openai.CompletionChoice, len(whole.Choices))
		stream := c.client.Completions.NewStreaming(t.Context(), greedy(""), options...)
		for stream.Next() {
			chunk := stream.Current()
			equal(t, "usage unasked", chunk.JSON.Usage.Valid(), false)
			choice := chunk.Choices[0]
			sum := &joined[choice.Index]
			sum.Text += choice.Text
			sum.FinishReason += choice.FinishReason
			sum.Logprobs.Tokens = append(sum.Logprobs.Tokens, choice.Logprobs.Tokens...)
			sum.Logprobs.TextOffset = append(sum.Logprobs.TextOffset, choice.Logprobs.TextOffset...)
		}
		must(0, stream.Err())
		summary := func(c openai.CompletionChoice) string {
			return fmt.Sprintf("%q %s %q %v", c.Text, c.FinishReason, c.Logprobs.Tokens, c.Logprobs.TextOffset)
		}
		for i := range joined {
			equal(t, fmt.Sprint(c.prompt), summary(joined[i]), summary(whole.Choices[i]))
		}
	}

	whole := seeded.chat(greedyChat("hi"), sampled...)
	var sum openai.ChatCompletionAccumulator
	stream := seeded.client.Chat.Completions.NewStreaming(t.Context(), greedyChat("hi"), append(sampled, set("stream_options.include_usage", true))...)
	for stream.Next() {
		equal(t, "accepted", sum.AddChunk(stream.Current()), true)
	}
	must(0, stream.Err())
	for i, choice := range whole.Choices {
		got := sum.Choices[i]
		equal(t, "chat", []string{string(got.Message.Role), got.Message.Content, got.FinishReason}, []string{"assistant", choice.Message.Content, choice.FinishReason})
	}
	equal(t, "usage", sum.Usage.TotalTokens, whole.Usage.TotalTokens)
	_, text, _ := scripted.call("/v1/completions", `{"prompt": "a", "stream": true}`)
	equal(t, "the end", strings.HasSuffix(text, "}\n\ndata: [DONE]\n\n"), true)
}

func TestSeededAmongOthers(t *testing.T) {
	r := start(t, setup{seeded: true})
	draw := func(seed int) string {
		return r.complete(greedy("hi"), set("temperature", 1), set("seed", seed), set("max_tokens", 30)).Choices[0].Text
	}
	together := make([]string, 8)
	var group sync.WaitGroup
	for seed := range together {
		group.Go(func() { together[seed] = draw(seed) })
	}
	group.Wait()
	for seed, text := range together {
		equal(t, "alone", draw(seed), text)
	}
}

func TestSharedPrefix(t *testing.T) {
	r := start(t, setup{})
	prefix := strings.Repeat("p", 100)
	equal(t, "at first", r.chat(greedyChat(prefix+"a")).Usage.PromptTokensDetails.CachedTokens, 0)
	r.chat(greedyChat("between a"))
	if cached := r.chat(greedyChat(prefix + "x")).Usage.PromptTokensDetails.CachedTokens; cached < 96 || cached > 106 {
		t.Errorf("%d tokens of the 106 shared were cached", cached)
	}
}

// otherHost reaches the same server under another name.
type otherHost struct{}

func (otherHost) Do(request *http.Request) (*http.Response, error) {
	request.Host = "example.com"
	return http.DefaultClient.Do(request)
}

func TestRefusals(t *testing.T) {
	r := start(t, setup{})
	try := func(options ...option.RequestOption) error {
		_, err := r.client.Chat.Completions.New(t.Context(), greedyChat("a"), options...)
		return err
	}
	_ = refused(t, try(option.WithRequestBody("application/json", []byte("{"))), 400, "invalid_json")
	equal(t, "param", refused(t, try(set("top_p", 2)), 400, "invalid_value").Param, "top_p")
	_ = refused(t, try(set("store", true)), 400, "unsupported_parameter")
	_ = refused(t, try(option.WithRequestBody("application/json", make([]byte, maxBodyBytes+1))), 413, "body_too_large")
	_ = refused(t, try(option.WithHeader("Origin", "https://example.com")), 403, "origin_not_allowed")
	_ = refused(t, try(option.WithHTTPClient(otherHost{})), 403, "host_not_allowed")

	r = start(t, setup{Config: Config{APIKey: "secret", AllowOrigins: []string{"https://example.com"}}})
	_ = refused(t, try(), 401, "invalid_api_key")
	must(0, try(option.WithAPIKey("secret"), option.WithHeader("Origin", "https://example.com")))
}

func TestFullQueueAndClientsThatLeave(t *testing.T) {
	r := start(t, setup{endless: true, engine: inference.EngineOptions{Parallel: 1, MaxWaiting: 1}})
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	stream := r.client.Chat.Completions.NewStreaming(t.Context(), greedyChat("z"))
	equal(t, "a first chunk", stream.Next(), true)
	var group sync.WaitGroup
	group.Go(func() { _, _ = r.client.Chat.Completions.New(ctx, greedyChat("z")) })
	eventually(t, "one waits", func() bool { return r.Engine.Stats().Waiting == 1 })

	_, err := r.client.Chat.Completions.New(t.Context(), greedyChat("a"))
	equal(t, "Retry-After", refused(t, err, 429, "server_busy").Response.Header.Get("Retry-After"), "1")
	_ = refused(t, r.client.Chat.Completions.NewStreaming(t.Context(), greedyChat("a")).Err(), 429, "server_busy")

	must(0, stream.Close())
	eventually(t, "the second runs", func() bool { stats := r.Engine.Stats(); return stats.Waiting == 0 && stats.Running == 1 })
	leave()
	group.Wait()
	r.awaitIdle()
}

func TestShutdownLetsRepliesFinish(t *testing.T) {
	entered, resume := make(chan struct{}), make(chan struct{})
	r := start(t, setup{ServeOptions: ServeOptions{Grace: time.Hour}, wrap: func(_ *running, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodPost {
				close(entered)
				<-resume
			}
			next.ServeHTTP(w, request)
		})
	}})
	reply := make(chan string)
	go func() { reply <- r.chat(greedyChat("a")).Choices[0].Message.Content }()
	<-entered
	r.stop()
	eventually(t, "new work is refused", func() bool { _, err := r.client.Models.List(t.Context()); return err != nil })
	close(resume)
	equal(t, "reply", <-reply, "bcd")
	<-r.stopped
}

func TestShutdownCutsOffAfterTheGrace(t *testing.T) {
	r := start(t, setup{endless: true})
	stream := r.client.Chat.Completions.NewStreaming(t.Context(), greedyChat("z"))
	for stream.Next() {
		r.stop()
	}
	if err := stream.Err(); err == nil || !strings.Contains(err.Error(), "shutting down") {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestPythonClient(t *testing.T) {
	python := testenv.Python(t)
	stoppable := func(r *running, next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path == "/stop" {
				r.stop()
				return
			}
			next.ServeHTTP(w, request)
		})
	}
	urls := map[string]string{
		"scripted": start(t, setup{}).url,
		"seeded":   start(t, setup{seeded: true}).url,
		"tools":    start(t, setup{replies: toolReplies}).url,
		"guarded":  start(t, setup{Config: Config{APIKey: "secret", AllowOrigins: []string{"https://example.com"}}}).url,
		"endless":  start(t, setup{endless: true, engine: inference.EngineOptions{Parallel: 1, MaxWaiting: 1}, wrap: stoppable}).url,
		"patient":  start(t, setup{endless: true, ServeOptions: ServeOptions{Grace: time.Hour}, wrap: stoppable}).url,
	}
	output, err := exec.CommandContext(t.Context(), python, "../../scripts/reference/openai_client.py", string(must(json.Marshal(urls)))).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", output)
}
