package repl

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

const (
	maxEntryBytes = 8 << 20
	blockQuote    = `"""`
)

var errLongEntry = fmt.Errorf("an entry has over %d MiB; shorten it", maxEntryBytes>>20)

func isText(entry string) bool { return utf8.ValidString(entry) && !strings.ContainsRune(entry, 0) }

// isCommand wants a letter after the slash, so that "// a comment" is a prompt.
func isCommand(entry string) bool {
	name, slashed := strings.CutPrefix(entry, "/")
	first, _ := utf8.DecodeRuneInString(name)
	return slashed && (unicode.IsLetter(first) || strings.TrimSpace(name) == "?")
}

// inBlock reports whether entry has opened a block and not yet closed it.
func inBlock(entry string) bool {
	body, opened := strings.CutPrefix(entry, blockQuote)
	return opened && !strings.HasSuffix(body, blockQuote)
}

// messageOf removes an entry's quoting.
func messageOf(entry string) string {
	if body, opened := strings.CutPrefix(entry, blockQuote); opened {
		return strings.TrimSuffix(strings.TrimPrefix(strings.TrimSuffix(body, blockQuote), "\n"), "\n")
	}
	if strings.HasPrefix(entry, `\/`) {
		return entry[1:]
	}
	return entry
}

// Lines is an Input with no editing, for pipes, files and dumb terminals.
type Lines struct {
	scanner *bufio.Scanner
	prompts io.Writer
}

// NewLines reads UTF-8, or UTF-16 with a byte order mark, with LF or CRLF line
// ends. It writes a prompt for each entry to prompts.
func NewLines(r io.Reader, prompts io.Writer) *Lines {
	scanner := bufio.NewScanner(textfile.NewReader(r, textfile.Unchecked)) // a bad entry must not end the rest
	scanner.Buffer(nil, maxEntryBytes)
	return &Lines{scanner, prompts}
}

// Read implements [Input].
func (l *Lines) Read(ctx context.Context) (string, error) {
	fmt.Fprint(l.prompts, prompt)
	return Await(ctx, l.next)
}

func (l *Lines) next() (string, error) {
	var entry strings.Builder
	for entry.Len() <= maxEntryBytes && l.scanner.Scan() {
		line := l.scanner.Text()
		switch soFar := entry.String(); {
		case strings.HasPrefix(soFar, blockQuote):
			if strings.HasSuffix(line, blockQuote) {
				return soFar + line, nil
			}
		case soFar == "" && inBlock(line):
		case strings.HasSuffix(line, `\`):
			line = line[:len(line)-1]
		default:
			return soFar + line, nil
		}
		entry.WriteString(line + "\n")
	}
	switch err := l.scanner.Err(); {
	case entry.Len() > maxEntryBytes || errors.Is(err, bufio.ErrTooLong):
		return "", errLongEntry
	case err != nil:
		return "", fmt.Errorf("cannot read the input: %w", err)
	case inBlock(entry.String()):
		return "", fmt.Errorf("the input ends inside a block; close it with %s", blockQuote)
	case entry.Len() > 0:
		return entry.String(), nil
	}
	return "", io.EOF
}

// Await returns what read does, unless ctx ends first. A blocked read cannot be
// cancelled, so its source is then of no further use.
func Await(ctx context.Context, read func() (string, error)) (string, error) {
	var entry string
	done := make(chan error, 1)
	go func() {
		var err error
		entry, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		return entry, err
	}
}
