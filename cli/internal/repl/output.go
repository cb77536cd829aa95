package repl

import (
	"fmt"
	"io"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

// Output says where a Session writes, and how.
type Output struct {
	// Stdout gets replies and what commands show; Stderr gets all else.
	Stdout, Stderr io.Writer
	// JSON makes each result one object on a line.
	JSON bool
	// Terminal spells out the control characters in Stdout.
	Terminal bool
	Colour   bool
	// Width, if set, returns the columns that a tree may fill.
	Width func() int
}

const (
	faint  = "2"
	red    = "31"
	yellow = "33"
)

// printer remembers the first failure to write a result, which ends the session.
type printer struct {
	Output
	failure error
}

func (p *printer) Write(data []byte) (n int, err error) {
	if p.failure == nil {
		n, p.failure = p.Stdout.Write(data)
	}
	return n, p.failure
}

func (p *printer) paint(style, text string) string {
	if !p.Colour || style == "" || text == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

// text prints the words of a model or a user, unless results are JSON.
func (p *printer) text(style, text string) {
	if p.Terminal {
		text = human.Escape(text)
	}
	if !p.JSON && text != "" {
		fmt.Fprint(p, p.paint(style, text))
	}
}

// result prints value if results are JSON, and otherwise text.
func (p *printer) result(value any, text string) error {
	if p.text("", text); !p.JSON {
		return p.failure
	}
	return textfile.NewJSONEncoder(p).Encode(value)
}

func (p *printer) notef(format string, args ...any) { p.note(faint, format, args) }

func (p *printer) warnf(format string, args ...any) { p.note(yellow, "warning: "+format, args) }

func (p *printer) errorf(format string, args ...any) { p.note(red, "error: "+format, args) }

func (p *printer) note(style, format string, args []any) {
	fmt.Fprintln(p.Stderr, p.paint(style, human.EscapeLine(fmt.Sprintf(format, args...))))
}
