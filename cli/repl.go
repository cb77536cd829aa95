package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/minigpt-go/minigpt/cli/internal/repl"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

func init() { commands = append(commands, newREPLCommand) }

type replOptions generateOptions

func newREPLCommand(s *streams) *cobra.Command {
	var o replOptions
	cmd := &cobra.Command{
		Use:        "repl",
		SuggestFor: []string{"chat"},
		Short:      "Chat with a model, or write a text with it",
		Long: `Chat with a model that has a chat template, or write a text in turns with any other.

/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves. From a pipe,
each line is a message or a command, and the exit code is 1 if any failed.`,
		Example: `  minigpt repl
  minigpt repl -m HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer briefly."
  printf 'Once upon a time\n/probs\n' | minigpt repl -n 20 --json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("repl takes no prompt; type it once repl has started, or use generate")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return runREPL(cmd.Context(), s, &o) },
	}
	o.register(cmd)
	o.sampling.register(cmd)
	o.draft.register(cmd)
	o.chat.register(cmd)
	o.escape.register(cmd, "--stop and --system")
	flags := cmd.Flags()
	flags.Lookup("chat").Usage = "insist on a chat; --chat=false completes plain text (default: chat if the model has a template)"
	flags.Lookup("seed").Usage = "seed of the first reply; each later one adds 1 (default: random)"
	flags.Lookup("samples").Usage = "replies to each entry, of which the last is kept"
	flags.StringVar(&o.promptsFile, "prompts", "-", "`file` of messages and commands, or - for standard input")
	flags.BoolVar(&o.heal, "heal", false, "finish the last word of each entry first; implies --chat=false")
	flags.BoolVar(&o.json, "json", false, "print one JSON object for each reply, and for each command that shows something")
	return cmd
}

func runREPL(ctx context.Context, s *streams, o *replOptions) error {
	if err := o.escape.apply(s, o.sampling.values.Stop, &o.chat.system, nil); err != nil {
		return err
	}
	if err := cmp.Or(o.sampling.check(), o.draft.check(o.sampling.values.Speculate), o.chat.check()); err != nil {
		return err
	}
	if o.heal && o.chat.enabled() {
		return usageErrorf("--heal is for plain text; drop it, or --chat and --system")
	}
	in := s.in
	if o.promptsFile != "-" {
		file, err := os.Open(o.promptsFile)
		if err != nil {
			return fmt.Errorf("%w; give --prompts a text file with one entry a line", err)
		}
		defer file.Close()
		in = file
		if namedAsJSON(o.promptsFile) {
			s.warnf("%s is named as JSON, but repl sends each line as text; generate --prompts reads records", o.promptsFile)
		}
	}
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	if err := o.draft.open(ctx, s, o.model, m); err != nil {
		return err
	}
	config := repl.Config{Tokenizer: m.tokenizer, ContextLength: m.Config().ContextLength, Heal: o.heal, HasDraft: m.draft != nil, Output: replOutput(s, o.json)}
	if config.Options, err = o.sampling.options(m); err != nil {
		return err
	}
	if config.Template, err = o.template(m); err != nil {
		return err
	}
	if o.chat.changed("system") {
		config.System = &o.chat.system
	}
	if config.Sampler, err = m.newSampler(); err != nil {
		return err
	}
	defer config.Sampler.Close()
	if !isTerminal(in) {
		return repl.New(config).Run(ctx, repl.NewLines(in, io.Discard))
	}
	return converse(ctx, s, config, m.name)
}

// template is nil for plain completion.
func (o *replOptions) template(m *loadedModel) (*inference.ChatTemplate, error) {
	if o.chat.enabled() {
		return o.chat.template(m)
	}
	if o.heal || o.chat.changed("chat") {
		return nil, nil
	}
	template, err := inference.NewChatTemplate(m.tokenizer)
	if err != nil && !errors.Is(err, inference.ErrNoChatTemplate) {
		return nil, fmt.Errorf("%s: %w; --chat=false does without it", m.name, err)
	}
	return template, nil
}

func replOutput(s *streams, json bool) repl.Output {
	output := repl.Output{Stdout: s.out, Stderr: s.err, JSON: json, Terminal: isTerminal(s.out)}
	if output.Terminal {
		output.Colour = isTerminal(s.err) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		output.Width = func() int {
			width, _, _ := term.GetSize(int(os.Stdout.Fd()))
			return width
		}
	}
	return output
}

// converse runs a session for a person at a terminal, whose Ctrl-C must not end it.
func converse(loading context.Context, s *streams, config repl.Config, name string) error {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	config.Interrupts = interrupts
	ctx, stop := signal.NotifyContext(context.WithoutCancel(loading), syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	if err := loading.Err(); err != nil {
		return err
	}

	if config.Template != nil {
		s.notef("Chatting with %s.", human.EscapeLine(name))
	} else {
		s.notef("Writing with %s.\nEach line adds to one text; an empty one lets it go on.", human.EscapeLine(name))
	}
	s.notef("/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.\n")
	if !config.Output.Terminal || os.Getenv("TERM") == "dumb" {
		return repl.New(config).Run(ctx, repl.NewLines(s.in, s.err))
	}
	editor := repl.NewEditor()
	if err := keepHistory(editor); err != nil {
		s.warnf("the history will not be kept (%v); set MINIGPT_HISTORY to a file", err)
	}
	return repl.New(config).Run(ctx, editor)
}

func keepHistory(editor *repl.Editor) error {
	path, set := os.LookupEnv("MINIGPT_HISTORY")
	if !set {
		dir, err := os.UserConfigDir()
		if err != nil {
			return err
		}
		path = filepath.Join(dir, "minigpt", "history")
	}
	if path == "" {
		return nil
	}
	return editor.KeepHistory(path)
}
