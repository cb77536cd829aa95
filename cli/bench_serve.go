package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

const maxBenchRequests, maxBenchTokens = 1_000_000, 1_000_000

func newBenchServeCommand(s *streams) *cobra.Command {
	var load bench.Load
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Measure an OpenAI-compatible server",
		Long: `Send streamed completions to a server, and measure its tokens a second and its delays.
Each prompt is new random words, so a prefix cache does not help.`,
		Example: `  minigpt bench serve --concurrency 8
  minigpt bench serve --url http://127.0.0.1:8081/v1 --concurrency 32 --requests 64 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("requests") {
				load.Requests = 4 * load.Concurrency
			}
			return runBenchServe(cmd.Context(), s, load, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&load.URL, "url", "http://127.0.0.1:8080", "the server's address, with or without /v1")
	flags.StringVar(&load.Model, "model", "", "`name` to ask for (default: the first that the server lists)")
	flags.StringVar(&load.APIKey, "api-key", "", "`key` to send (default: $"+apiKeyVariable+")")
	flags.IntVar(&load.Concurrency, "concurrency", 1, "clients at once")
	flags.IntVar(&load.Requests, "requests", 0, "requests in all (default: 4 for each client)")
	flags.IntVar(&load.PromptTokens, "prompt-tokens", 128, "words in each prompt, which are a token each in most vocabularies")
	flags.IntVarP(&load.NewTokens, "max-tokens", "n", 128, "tokens in each reply")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func runBenchServe(ctx context.Context, s *streams, load bench.Load, asJSON bool) error {
	address, err := url.Parse(load.URL)
	switch {
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return usageErrorf("--url must be an address such as http://127.0.0.1:8080, not %q", load.URL)
	case load.Concurrency < 1 || load.Concurrency > maxBenchBatch:
		return usageErrorf("--concurrency must be from 1 to %d, not %d", maxBenchBatch, load.Concurrency)
	case load.Requests < load.Concurrency || load.Requests > maxBenchRequests:
		return usageErrorf("--requests must be from --concurrency (%d) to %d, not %d", load.Concurrency, maxBenchRequests, load.Requests)
	case min(load.PromptTokens, load.NewTokens) < 1 || max(load.PromptTokens, load.NewTokens) > maxBenchTokens:
		return usageErrorf("--prompt-tokens and --max-tokens must be from 1 to %d, not %d and %d", maxBenchTokens, load.PromptTokens, load.NewTokens)
	}
	address.Path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(address.Path, "/"), "/completions"), "/chat")
	address.Path = cmp.Or(address.Path, "/v1")
	load.URL, load.APIKey = address.String(), cmp.Or(load.APIKey, os.Getenv(apiKeyVariable))

	s.notef("Sending %s from %s to %s.", human.Plural(load.Requests, "request"), human.Plural(load.Concurrency, "client"), address.Redacted())
	speed, err := load.Measure(ctx)
	if err != nil {
		return err
	}
	if asked := load.Requests * load.NewTokens; speed.NewTokens < asked {
		s.warnf("the server sent %s of the %s tokens asked for; it may lack ignore_eos, or the context for them", human.Count(speed.NewTokens), human.Count(asked))
	}
	if speed.PromptTokens == 0 {
		s.warnf("the server reports no usage, so each chunk was counted as one token")
	}
	return s.printReport(asJSON, speed, fmt.Sprintf(`throughput   %.1f tokens/s (%s new tokens after %s of prompts, %s of them cached, in %.2f s)
first token  %.1f ms median, %.1f ms 99th percentile
gaps         %.1f ms median, %.1f ms 99th percentile
`, speed.Rate, human.Count(speed.NewTokens), human.Count(speed.PromptTokens), human.Count(speed.CachedTokens), speed.Seconds,
		speed.FirstMedian, speed.FirstP99, speed.GapMedian, speed.GapP99))
}
