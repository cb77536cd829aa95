package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/server"
)

func init() { commands = append(commands, newServeCommand) }

const (
	apiKeyVariable = "MINIGPT_API_KEY"
	maxParallel    = 512
)

type serveOptions struct {
	computeFlags
	engine                    inference.EngineOptions
	draft                     draftFlag
	speculate                 inference.Speculation
	host, apiKey, cacheMemory string
	port                      int
	origins                   []string
	grace                     time.Duration
	changed                   func(name string) bool
}

func newServeCommand(s *streams) *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer OpenAI's API over HTTP",
		Long: `Serve a model at /v1/chat/completions and /v1/completions. Requests are batched together,
and share the cache of their common prefixes.`,
		Example: `  minigpt serve -m HuggingFaceTB/SmolLM2-135M-Instruct
  MINIGPT_API_KEY=secret minigpt serve -m model.gguf --host 0.0.0.0 --cache-memory 4GB`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runServe(cmd.Context(), s, &o) },
	}
	o.register(cmd)
	flags := cmd.Flags()
	o.changed = flags.Changed
	flags.StringVar(&o.host, "host", "127.0.0.1", "`address` to listen on; 0.0.0.0 is every interface")
	flags.IntVar(&o.port, "port", 8080, "port to listen on; 0 takes a free one")
	flags.StringVar(&o.apiKey, "api-key", "", "`key` that requests must bear (default: $"+apiKeyVariable+", or none)")
	flags.StringArrayVar(&o.origins, "allow-origin", nil, "`origin` of web pages that may call, as in http://localhost:3000, or * (repeatable)")
	flags.IntVar(&o.engine.Parallel, "parallel", 64, "sequences generated at once")
	flags.IntVar(&o.engine.MaxWaiting, "max-waiting", 512, "requests that may wait beyond those; the rest get 429")
	flags.StringVar(&o.cacheMemory, "cache-memory", "", "`size` of the KV cache at most, as in 512MB or 4GiB (default: a quarter of the device's memory)")
	flags.StringVar((*string)(&o.speculate), "speculate", "", "guess tokens ahead, for the same replies sooner: lookup, draft or off")
	o.draft.register(cmd)
	flags.DurationVar(&o.grace, "shutdown-timeout", 25*time.Second, "time that running replies get to finish after SIGTERM or Ctrl-C")
	return cmd
}

// check finds a bad flag before anything is loaded.
func (o *serveOptions) check() error {
	if !o.changed("api-key") {
		o.apiKey = os.Getenv(apiKeyVariable)
	}
	switch {
	case o.host == "":
		return usageErrorf("--host is empty; give an address, or 0.0.0.0 for every interface")
	case o.port < 0 || o.port > math.MaxUint16:
		return usageErrorf("--port must be from 0 to %d, not %d", math.MaxUint16, o.port)
	case o.engine.Parallel < 1 || o.engine.Parallel > maxParallel:
		return usageErrorf("--parallel must be from 1 to %d, not %d", maxParallel, o.engine.Parallel)
	case o.engine.MaxWaiting < 1:
		return usageErrorf("--max-waiting must be at least 1, not %d", o.engine.MaxWaiting)
	case o.grace < 0:
		return usageErrorf("--shutdown-timeout must be 0 or more, not %v", o.grace)
	case o.changed("api-key") && o.apiKey == "": // as from a script's unset variable
		return usageErrorf("--api-key is empty; give a key, or leave the flag out")
	case strings.ContainsFunc(o.apiKey, func(r rune) bool { return r <= ' ' || r > '~' }):
		return usageErrorf("the API key has a space or a character that a header cannot hold; use printable ASCII")
	}
	for _, origin := range o.origins {
		if err := server.CheckOrigin(origin); err != nil {
			return usageErrorf("--allow-origin %w", err)
		}
	}
	if o.changed("cache-memory") {
		size, err := humanize.ParseBytes(o.cacheMemory)
		// The parser drops commas, and so would read 1,5GB as 15 GB.
		if err != nil || size == 0 || size > math.MaxInt64 || strings.Contains(o.cacheMemory, ",") {
			return usageErrorf("--cache-memory must be a size such as 512MB or 4GiB, not %q", o.cacheMemory)
		}
		o.engine.CacheBytes = int64(size)
	}
	options := inference.DefaultOptions()
	options.Speculate = o.speculate
	return cmp.Or(asUsageError(options.Validate()), o.draft.check(o.speculate))
}

func runServe(ctx context.Context, s *streams, o *serveOptions) error {
	if err := o.check(); err != nil {
		return err
	}
	// A port that is taken should be found before a download.
	listener, err := net.Listen("tcp", net.JoinHostPort(strings.Trim(o.host, "[]"), strconv.Itoa(o.port)))
	if err != nil {
		return fmt.Errorf("%w; choose another --port or --host", err)
	}
	defer listener.Close()
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := inference.ModelOptions(m.Model).Validate(); err != nil {
		return fmt.Errorf("the generation_config.json of %s has a %w; correct it", m.name, err)
	}
	if err := o.draft.open(ctx, s, o.model, m); err != nil {
		return err
	}
	if m.draft != nil {
		o.engine.Draft, o.engine.DraftTokenizer = m.draft.Model, m.draft.tokenizer
	}
	engine, err := inference.NewEngine(m.Model, m.tokenizer, m.device, o.engine)
	if err != nil {
		return asUsageError(err)
	}
	defer engine.Close()

	logger := slog.New(slog.NewTextHandler(s.err, nil))
	handler := server.New(server.Config{
		Name: m.name, Model: m.Model, Tokenizer: m.tokenizer, Engine: engine, Speculate: o.speculate,
		APIKey: o.apiKey, AllowOrigins: o.origins, Logger: logger,
	})
	o.announce(s, m, engine, listener.Addr().(*net.TCPAddr))
	err = server.Serve(ctx, listener, handler, server.ServeOptions{Grace: o.grace, Logger: logger})
	// SIGTERM is how a service is meant to end, and supervisors take any other code than 0 for a failure.
	if err == nil && strings.Contains(context.Cause(ctx).Error(), os.Interrupt.String()) {
		return ctx.Err()
	}
	return err
}

// announce prints the address, and a command that tries it.
func (o *serveOptions) announce(s *streams, m *loadedModel, engine *inference.Engine, address *net.TCPAddr) {
	if !address.IP.IsLoopback() && o.apiKey == "" {
		s.warnf("anyone who can reach %s can use this server; set --api-key or %s", address, apiKeyVariable)
	}
	if full := m.Config().ContextLength; engine.ContextLength() < full {
		s.warnf("the cache holds %s of the model's %s tokens of context; raise --cache-memory for more", human.Count(engine.ContextLength()), human.Count(full))
	}
	route, body := "/v1/chat/completions", `{"messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 64}`
	if _, err := inference.NewChatTemplate(m.tokenizer); err != nil {
		if !errors.Is(err, inference.ErrNoChatTemplate) {
			s.warnf("chat will be refused: %v", err)
		}
		route, body = "/v1/completions", `{"prompt": "Hello", "max_tokens": 64}`
	}
	reachable := *address
	if address.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	url, key := "http://"+reachable.String(), ""
	if o.apiKey != "" { // which stays out of the log
		key = fmt.Sprintf(` -H "Authorization: Bearer $%s"`, apiKeyVariable)
	}
	hint := ""
	if o.changed("api-key") {
		hint = ", with the key in " + apiKeyVariable
	}
	s.notef("Serving %s on %s at %s/v1, with a context of %s tokens. Try%s:\n  curl %s%s -H 'Content-Type: application/json' -d '%s'",
		human.EscapeLine(m.name), m.device, url, human.Count(engine.ContextLength()),
		hint, shellQuote(url+route), key, body)
}
