package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/term"

	"github.com/minigpt-go/minigpt/cmd/minigpt/internal/repl"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

// streams are a command's input and outputs. Results go to out; progress, timings
// and warnings to err.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// notef prints a line on the error stream.
func (s *streams) notef(format string, args ...any) {
	fmt.Fprintf(s.err, format+"\n", args...)
}

func (s *streams) warnf(format string, args ...any) {
	s.notef("warning: %s", human.Escape(fmt.Sprintf(format, args...)))
}

// printText prints text from a model or a user: byte for byte to a file or a
// pipe, and with control characters spelled out to a terminal.
func (s *streams) printText(text string) error {
	if isTerminal(s.out) {
		text = human.Escape(text)
	}
	_, err := io.WriteString(s.out, text)
	return err
}

// printJSON prints one object on a line.
func (s *streams) printJSON(value any) error {
	return textfile.NewJSONEncoder(s.out).Encode(value)
}

// printReport prints a result in one of its two forms.
func (s *streams) printReport(asJSON bool, value any, text string) error {
	if asJSON {
		return s.printJSON(value)
	}
	return s.printText(text)
}

// readInput reads standard input to its end, unless Ctrl-C comes first.
func (s *streams) readInput(ctx context.Context) (string, error) {
	if isTerminal(s.in) {
		s.notef("Reading standard input; end it with Ctrl-D.")
	}
	return repl.Await(ctx, func() (string, error) {
		var text strings.Builder
		if _, err := io.Copy(&text, s.in); err != nil {
			return "", fmt.Errorf("cannot read standard input: %w", err)
		}
		return text.String(), nil
	})
}

// readPrompt returns a prompt argument, or standard input when it is "-".
func (s *streams) readPrompt(ctx context.Context, argument string) (string, error) {
	if argument == "-" {
		return s.readInput(ctx)
	}
	return argument, nil
}

// programName is how to run this program again, for commands that we suggest.
func programName() string {
	if strings.Contains(filepath.ToSlash(os.Args[0]), "/go-build") {
		return "go run ./cmd/minigpt"
	}
	return shellQuote(os.Args[0])
}

var plainWord = regexp.MustCompile(`^[\w./:@=+,-]+$`)

// shellQuote makes text one word of a command that we suggest.
func shellQuote(text string) string {
	if plainWord.MatchString(filepath.ToSlash(text)) {
		return text
	}
	return "'" + strings.ReplaceAll(human.EscapeLine(text), "'", `'\''`) + "'"
}
