package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

// sniffBytes is how much of a file decides whether it holds records.
const sniffBytes = 1 << 20

var errNotUTF8 = errors.New("is not UTF-8 text; save it as UTF-8")

// prompt is a text, or else a conversation.
type prompt struct {
	text     string
	messages []inference.Message
	id       json.RawMessage
	// line is 0 for a prompt that is not from a file.
	line int
}

func (p prompt) bytes() int {
	size := len(p.text) + len(p.id)
	for _, message := range p.messages {
		size += len(message.Role) + len(message.Content)
	}
	return size
}

// promptFile streams the prompts of --prompts: a line or a JSON record each.
type promptFile struct {
	*streams
	name string
	in   io.Reader
	// start is where each reading begins, and negative for input that can be read only once.
	start int64
	// warned says that what is odd about the file has been said.
	warned bool
}

func newPromptFile(s *streams, name string, in io.Reader) *promptFile {
	f := &promptFile{streams: s, name: name, in: in, start: -1}
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			if at, err := file.Seek(0, io.SeekCurrent); err == nil {
				f.start = at
			}
		}
	}
	return f
}

func (f *promptFile) rereadable() bool { return f.start >= 0 }

func (f *promptFile) warnOnce(format string, args ...any) {
	if !f.warned {
		f.warnf(format, args...)
	}
	f.warned = true
}

// each visits the prompts in order, and returns visit's error as it is.
func (f *promptFile) each(ctx context.Context, visit func(prompt) error) error {
	in := f.in
	if f.rereadable() {
		if _, err := in.(io.Seeker).Seek(f.start, io.SeekStart); err != nil {
			return err
		}
	} else {
		var stop func()
		in, stop = interruptible(ctx, in)
		defer stop()
	}
	count := 0
	var visitErr error
	err := f.read(bufio.NewReaderSize(in, sniffBytes), func(p prompt) error {
		if count, visitErr = count+1, ctx.Err(); visitErr == nil {
			visitErr = visit(p)
		}
		return visitErr
	})
	switch {
	case visitErr != nil:
		return visitErr
	case err != nil:
		return fmt.Errorf("%s: %w", f.name, err)
	case count == 0:
		return fmt.Errorf("%s has no prompts; write one a line", f.name)
	}
	return nil
}

// interruptible returns a reader that ends with ctx, though in may stay blocked.
func interruptible(ctx context.Context, in io.Reader) (_ io.Reader, stop func()) {
	reader, writer := io.Pipe()
	go func() {
		_, err := io.Copy(writer, in)
		writer.CloseWithError(err)
	}()
	forget := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	return reader, func() { forget(); reader.Close() }
}

// hasExtension looks at all of a name's extensions, in any letter case.
func hasExtension(path string, extensions ...string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(filepath.Base(path)), ".")[1:], func(extension string) bool {
		return slices.Contains(extensions, extension)
	})
}

func namedAsJSON(path string) bool { return hasExtension(path, "json", "jsonl", "ndjson") }

func (f *promptFile) read(in *bufio.Reader, visit func(prompt) error) error {
	head, err := in.Peek(sniffBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	isJSON, hasPrompt := sniffRecords(head)
	switch nameless := f.in == f.streams.in || !f.rereadable(); {
	case hasExtension(f.name, "gz", "zst", "xz", "bz2", "zip") && !utf8.Valid(head):
		return errors.New("it is compressed; unpack it, or pipe it unpacked to --prompts -")
	case namedAsJSON(f.name), nameless && hasPrompt:
		return records.ReadJSON(textfile.NewReader(in, textfile.Unchecked), func(r records.Record, line int) error {
			p, err := f.parseRecord(r, line)
			if err != nil {
				return records.AtLine(line, err)
			}
			return visit(p)
		})
	case isJSON:
		f.warnOnce(`%s looks like JSON, but each line is continued as text; records need "prompt" or "messages", in a pipe or a file named .jsonl`, f.name)
	case hasExtension(f.name, "csv", "tsv"):
		f.warnOnce(`%s is named as a table, but each whole line is continued as text; for one column, write JSON Lines with "prompt"`, f.name)
	}
	return readPromptLines(in, visit)
}

var (
	jsonOpening = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)
	promptKey   = regexp.MustCompile(`(?i)"(prompt|messages)"\s*:`)
)

// sniffRecords reports whether head starts with a JSON record, and whether that is a prompt's.
func sniffRecords(head []byte) (isJSON, hasPrompt bool) {
	text, _ := textfile.Decode(head, textfile.Unchecked)
	if !jsonOpening.Match(text) {
		return false, false
	}
	var first json.RawMessage
	err := json.NewDecoder(bytes.NewReader(text[bytes.IndexByte(text, '{'):])).Decode(&first)
	if err != nil { // it is broken, or longer than head
		hasPrompt = promptKey.Match(text)
		return hasPrompt || len(head) == sniffBytes && errors.Is(err, io.ErrUnexpectedEOF), hasPrompt
	}
	return true, promptKey.Match(first)
}

// parseRecord's errors go on from the record's place.
func (f *promptFile) parseRecord(r records.Record, line int) (prompt, error) {
	// A table that is written as JSON has null for what a row lacks.
	given := func(name string) (records.Value, bool) {
		value, ok := r.Field(name)
		return value, ok && string(value.JSON) != "null"
	}
	text, hasText := given("prompt")
	list, hasMessages := given("messages")
	id, _ := r.Field("id")
	p := prompt{id: id.JSON, line: line}
	switch {
	case !utf8.Valid(text.JSON) || !utf8.Valid(list.JSON) || !utf8.Valid(id.JSON):
		return p, errNotUTF8
	case hasText && hasMessages:
		return p, errors.New(`has both "prompt" and "messages"; keep one`)
	case hasText:
		var ok bool
		if p.text, ok = text.Text(); !ok {
			return p, errors.New(`has a "prompt" that is not a string; give one string, or a conversation as "messages"`)
		}
	case hasMessages:
		messages, err := records.Messages(list)
		if err != nil {
			return p, err
		}
		if messages[len(messages)-1].Role == chat.Assistant {
			return p, errors.New("ends with the assistant's message, which leaves nothing to answer; remove that message")
		}
		for _, message := range messages {
			p.messages = append(p.messages, inference.Message(message))
		}
	default:
		return p, fmt.Errorf(`has no "prompt" or "messages", only the fields %s; rename one`, records.ListNames(r.Names()))
	}
	if !f.warned {
		ignored := slices.DeleteFunc(r.Names(), func(name string) bool {
			return slices.Contains([]string{"id", "prompt", "messages"}, strings.ToLower(strings.TrimSpace(name)))
		})
		if len(ignored) > 0 {
			f.warnOnce("%s: line %d has the fields %s, which are ignored, like any but id, prompt and messages", f.name, line, records.ListNames(ignored))
		}
	}
	return p, nil
}

// readPromptLines visits the lines that are not blank, whatever the line ends.
func readPromptLines(in io.Reader, visit func(prompt) error) error {
	scanner := bufio.NewScanner(textfile.NewReader(in, textfile.Unchecked))
	scanner.Buffer(nil, maxPromptBytes+len("\r\n"))
	scanner.Split(splitAtAnyLineEnd())
	line := 1
	for ; scanner.Scan(); line++ {
		switch text := scanner.Text(); {
		case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
			return records.AtLine(line, errNotUTF8)
		case strings.TrimSpace(text) != "":
			if err := visit(prompt{text: text, line: line}); err != nil {
				return err
			}
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return records.AtLine(line, fmt.Errorf("is longer than the %d MiB that a prompt may have; write one prompt a line", maxPromptBytes>>20))
	}
	return scanner.Err()
}

// splitAtAnyLineEnd remembers how far it has looked, or a long line would cost its square.
func splitAtAnyLineEnd() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		end := len(data)
		if at := bytes.IndexAny(data[searched:], "\r\n"); at >= 0 {
			end = searched + at
		}
		ending := string(data[end:min(end+2, len(data))])
		if len(data) == 0 || !atEOF && (ending == "" || ending == "\r") {
			searched = end
			return 0, nil, nil
		}
		if ending != "\r\n" {
			ending = ending[:min(len(ending), 1)]
		}
		searched = 0
		return end + len(ending), data[:end], nil
	}
}
