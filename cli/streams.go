package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strings"

	"golang.org/x/term"

	"github.com/minigpt-go/minigpt/cli/internal/repl"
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
	return s.readInputUpTo(ctx, math.MaxInt64)
}

func (s *streams) announceInput() {
	if isTerminal(s.in) {
		s.notef("Reading standard input; end it with Ctrl-D.")
	}
}

func (s *streams) readInputUpTo(ctx context.Context, limit int64) (string, error) {
	s.announceInput()
	return repl.Await(ctx, func() (string, error) {
		var text strings.Builder
		if _, err := io.Copy(&text, io.LimitReader(s.in, limit)); err != nil {
			return "", fmt.Errorf("cannot read standard input: %w", err)
		}
		return text.String(), nil
	})
}

// maxPromptBytes bounds a prompt from standard input or from a line of a file.
const maxPromptBytes = 64 << 20

// readPrompt returns a prompt argument, or standard input when it is "-".
func (s *streams) readPrompt(ctx context.Context, argument string) (string, error) {
	if argument != "-" {
		return argument, nil
	}
	prompt, err := s.readInputUpTo(ctx, maxPromptBytes+1)
	if len(prompt) > maxPromptBytes {
		return "", fmt.Errorf("the prompt on standard input has over %d MiB; shorten it", maxPromptBytes>>20)
	}
	return prompt, err
}

// hintOfUnreadInput speaks if standard input has something that the command will not read,
// and neither reads nor waits to find out. A silent pipe counts only without a prompt,
// since programs often hand one to whatever they start.
func (s *streams) hintOfUnreadInput(hasPrompt bool) {
	file, ok := s.in.(*os.File)
	if !ok {
		return
	}
	unread := false
	switch info, err := file.Stat(); {
	case err != nil:
	case info.Mode().IsRegular():
		at, _ := file.Seek(0, io.SeekCurrent)
		unread = at < info.Size()
	case info.Mode()&os.ModeNamedPipe != 0:
		waiting, closed := pollPipe(file)
		unread = waiting || !closed && !hasPrompt
	}
	if unread {
		s.notef("hint: standard input is not read; give - as the prompt to read it")
	}
}

// programName is how to run this program again, for commands that we suggest.
func programName() string {
	if strings.Contains(filepath.ToSlash(os.Args[0]), "/go-build") {
		if info, ok := debug.ReadBuildInfo(); ok && path.Base(info.Path) != "minigpt" {
			return "go run " + info.Path
		}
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
