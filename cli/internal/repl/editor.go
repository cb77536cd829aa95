package repl

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/reeflective/readline"
	"github.com/reeflective/readline/inputrc"
	"golang.org/x/term"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

const (
	prompt = ">>> "
	// The library stops loading its history at a line of 64 KiB, and JSON may write
	// six bytes for one.
	maxHistoryEntryBytes = 10_000
	bracketedPasteOff    = "\x1b[?2004l"
)

// Editor is an Input with line editing, history and completion, on the terminal that
// is the process's standard input and output. The terminal is raw only during Read.
type Editor struct{ shell *readline.Shell }

// NewEditor returns an Editor whose history lasts for this run.
func NewEditor() *Editor {
	shell := readline.NewShell(inputrc.WithApp("minigpt"))
	for name, value := range map[string]bool{
		"enable-bracketed-paste": true, "menu-complete-display-prefix": true,
		// Not every terminal answers the probe, and the editor would wait for ever.
		"cursor-position-probe": false,
		// Bytes above 127 are UTF-8, not keys pressed with Alt.
		"convert-meta": false, "input-meta": true, "output-meta": true,
	} {
		_ = shell.Config.Set(name, value) // it has no way to fail
	}
	shell.Prompt.Primary(func() string { return prompt })
	shell.PasteTransformer = human.Escape
	shell.Completer = func(line []rune, cursor int) readline.Completions {
		words := complete(string(line[:cursor]))
		if len(words) == 1 && !strings.HasSuffix(words[0], "/") {
			words[0] += " "
		}
		return readline.CompleteValues(words...)
	}
	shell.AcceptMultiline = func(line []rune) bool {
		entry := string(line)
		if inBlock(entry) || !strings.HasSuffix(entry, `\`) {
			return !inBlock(entry)
		}
		shell.Line().Set(line[:len(line)-1]...)
		shell.Cursor().Set(len(line) - 1)
		return false
	}
	shell.Keymap.Register(map[string]func(){
		"insert-newline": func() { shell.Cursor().InsertAt('\n') },
		// The library's own moves the cursor by columns, and so skips a character after a wide one.
		"self-insert": func() {
			shell.History.SkipSave()
			if keys := shell.Keys.Caller(); len(keys) > 0 && !unicode.IsControl(keys[0]) {
				shell.Cursor().InsertAt(keys[0])
			}
		},
	})
	for _, altEnter := range []string{"\x1b\r", "\x1b\n", string(inputrc.Enmeta('\r')), string(inputrc.Enmeta('\n'))} {
		_ = shell.Config.Bind("emacs", altEnter, "insert-newline", false)
	}
	return &Editor{shell}
}

// KeepHistory loads the history in the file at path, and adds each entry to it.
func (e *Editor) KeepHistory(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	source, err := readline.NewHistoryFromFile(path)
	if _, missing := os.Stat(path); err != nil && !errors.Is(missing, fs.ErrNotExist) {
		return err
	}
	e.shell.History.Add("history", boundedHistory{source})
	return nil
}

type boundedHistory struct{ readline.History }

func (h boundedHistory) Write(entry string) (int, error) {
	if len(entry) > maxHistoryEntryBytes {
		return h.Len(), nil
	}
	return h.History.Write(entry)
}

// Read implements [Input]. Ctrl-C discards what has been typed and starts again.
func (e *Editor) Read(ctx context.Context) (string, error) {
	terminal := int(os.Stdin.Fd())
	state, err := term.GetState(terminal)
	if err != nil {
		return "", fmt.Errorf("cannot use the terminal: %w", err)
	}
	for {
		entry, err := Await(ctx, e.shell.Readline)
		if ctx.Err() != nil {
			// The abandoned Readline cannot tidy up after itself.
			_ = term.Restore(terminal, state)
			fmt.Fprintln(os.Stdout, bracketedPasteOff)
		}
		if !errors.Is(err, readline.ErrInterrupt) {
			return entry, err
		}
	}
}
