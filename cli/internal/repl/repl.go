// Package repl is the interactive loop of "minigpt repl".
//
// A [Session] holds one conversation, or one growing text, on one Sampler, and takes
// its entries from an [Input]. It writes only to the streams that it is given, except
// that the line [Editor] works on the process's own terminal. An entry has up to 8 MiB.
package repl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// Config is what a Session starts from.
type Config struct {
	Sampler       *inference.Sampler
	Tokenizer     *tokenizer.Tokenizer
	ContextLength int
	// Template makes the session a chat. Without one it completes text.
	Template *inference.ChatTemplate
	// System, if not nil, is the chat's system message.
	System  *string
	Options inference.Options
	// Heal completes the last word of each entry before generating.
	Heal bool
	// HasDraft says that the Sampler has a draft model.
	HasDraft bool

	Output Output
	// Interrupts is set when a person is typing. Each signal on it stops the entry
	// at work, and failed entries do not fail the session.
	Interrupts <-chan os.Signal
}

// Input is a source of entries: messages and commands.
type Input interface {
	// Read returns the next entry, or io.EOF.
	Read(ctx context.Context) (string, error)
}

// Session is the state of a REPL. One goroutine uses it at a time.
type Session struct {
	config  Config
	out     *printer
	history conversation
	options inference.Options
	// seed, if not nil, is that of the next reply.
	seed        *uint64
	heal, stats bool
	// threshold is that of /tree.
	threshold float64
	// lastStats describes the latest reply.
	lastStats *stats
}

// New returns a Session with an empty conversation.
func New(config Config) *Session {
	s := &Session{
		config: config, out: &printer{Output: config.Output}, options: config.Options, heal: config.Heal,
		threshold: inference.DefaultTreeOptions().Threshold,
		history:   conversation{tokenizer: config.Tokenizer, template: config.Template, system: config.System},
	}
	if seeds := config.Options.Seeds; len(seeds) > 0 {
		s.seed = new(seeds[0])
	}
	return s
}

var errQuit = errors.New("quit")

// Run handles entries until the input ends. One that fails is reported and the
// session goes on; unless a person is typing, Run then ends with an error.
func (s *Session) Run(ctx context.Context, input Input) error {
	failures := 0
	for {
		entry, err := input.Read(ctx)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		err = s.handleInterruptibly(ctx, entry)
		if errors.Is(err, errQuit) {
			break
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case s.out.failure != nil:
			return s.out.failure
		case errors.Is(err, context.Canceled):
			s.out.notef("Stopped.")
		case err != nil:
			failures++
			s.out.errorf("%v", err)
		}
		if s.interactive() && (entry != "" || !s.history.isChat()) {
			fmt.Fprintln(s.out.Stderr)
		}
	}
	if failures > 0 && !s.interactive() {
		return fmt.Errorf("%s of the entries failed; see the errors above", human.Count(failures))
	}
	return nil
}

func (s *Session) interactive() bool { return s.config.Interrupts != nil }

func (s *Session) handleInterruptibly(ctx context.Context, entry string) error {
	// A Ctrl-C from before the entry was not meant for it.
	for len(s.config.Interrupts) > 0 {
		<-s.config.Interrupts
	}
	ctx, cancel := context.WithCancel(ctx)
	watching, interrupts := make(chan struct{}), s.config.Interrupts // a command may replace the config
	go func() {
		defer close(watching)
		select {
		case <-interrupts:
			cancel()
		case <-ctx.Done():
		}
	}()
	err := s.handle(ctx, entry)
	cancel()
	<-watching
	return err
}

func (s *Session) handle(ctx context.Context, entry string) error {
	switch {
	case len(entry) > maxEntryBytes:
		return errLongEntry
	case !isText(entry):
		return errors.New("the entry is not UTF-8 text; convert it to UTF-8")
	case isCommand(entry):
		return s.runCommand(ctx, entry)
	case strings.TrimSpace(entry) != "":
		return s.send(ctx, messageOf(entry))
	case s.interactive() && !s.history.isChat():
		return s.more(ctx, "")
	}
	return nil
}
