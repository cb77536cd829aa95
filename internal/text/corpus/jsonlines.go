package corpus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

const conversationAdvice = `each line should be like {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]}`

// sniffRecords returns the start of a file, and whether it is JSON Lines. It goes by
// the name, or else by the first line, since data sets also come as .json files and
// through pipes.
func (s *scanner) sniffRecords(path string, blocks *blockReader) (start string, records bool, err error) {
	start, err = blocks.next()
	switch ext := extension(path); {
	case ext == ".jsonl", ext == ".ndjson":
		return start, true, err
	case ext != ".json" && ext != "", !strings.HasPrefix(strings.TrimSpace(start), "{"):
		return start, false, err
	}
	parts := []string{start}
	for last := strings.TrimLeft(start, " \t\r\n"); !strings.Contains(last, "\n") && len(parts) < MaxUncut/pieceBytes; parts = append(parts, last) {
		if last, err = blocks.next(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", false, err
		}
	}
	start = strings.Join(parts, "")
	first, _, _ := strings.Cut(strings.TrimSpace(start), "\n")
	var record map[string]json.RawMessage
	isObject := json.Unmarshal([]byte(first), &record) == nil
	return start, isObject && (s.text.options.TextField != "" || record["text"] != nil || record["messages"] != nil), nil
}

// A lineReader feeds a JSON decoder, and keeps what is needed to number its lines.
type lineReader struct {
	blocks      *blockReader
	unread      string
	atLineStart bool
	err         error

	fed    []byte // from the end of the last record
	offset int64  // of fed
	line   int    // likewise
}

var errLongRecord = fmt.Errorf("is longer than the %d MiB that a record may have; put so long a text in a file of its own", MaxUncut>>20)

// take drops the byte order marks that joined files have each brought.
func (r *lineReader) take(text string) {
	if r.atLineStart {
		text = strings.TrimPrefix(text, byteOrderMark)
	}
	r.unread, r.atLineStart = strings.ReplaceAll(text, "\n"+byteOrderMark, "\n"), strings.HasSuffix(text, "\n")
}

func (r *lineReader) Read(p []byte) (int, error) {
	if len(r.fed) > MaxUncut {
		return 0, errLongRecord
	}
	for r.unread == "" {
		var text string
		if text, r.err = r.blocks.next(); r.err != nil {
			return 0, r.err
		}
		r.take(text)
	}
	n := copy(p, r.unread)
	r.fed, r.unread = append(r.fed, p[:n]...), r.unread[n:]
	return n, nil
}

// advance returns the first line of the record that ends at offset.
func (r *lineReader) advance(offset int64) int {
	blank := len(r.fed) - len(bytes.TrimLeft(r.fed, " \t\r\n"))
	first := r.line + bytes.Count(r.fed[:blank], []byte("\n"))
	n := offset - r.offset
	r.line, r.fed, r.offset = r.line+bytes.Count(r.fed[:n], []byte("\n")), r.fed[n:], offset
	return first
}

// addRecords adds the text or the conversation of each record.
func (s *scanner) addRecords(path, start string, rest *blockReader) error {
	lines := &lineReader{blocks: rest, line: 1}
	lines.take(start)
	for records := json.NewDecoder(lines); ; {
		var record map[string]json.RawMessage
		err := records.Decode(&record)
		source := Source{Path: path, Line: lines.advance(records.InputOffset())}
		_, wrongType := errors.AsType[*json.UnmarshalTypeError](err)
		switch {
		case err == nil:
			err = s.addRecord(record, source)
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, lines.err):
			return err
		case wrongType:
			err = fmt.Errorf("is not a JSON object; %s", s.advice())
		case !errors.Is(err, errLongRecord):
			err = fmt.Errorf("is not valid JSON (%w); %s", err, s.advice())
		}
		if err != nil {
			return fmt.Errorf("line %d %w", source.Line, err)
		}
	}
}

func (s *scanner) textField() string { return cmp.Or(s.text.options.TextField, "text") }

func (s *scanner) takesConversations() bool {
	return s.text.options.Conversations && s.text.options.TextField == ""
}

func (s *scanner) textAdvice() string {
	return fmt.Sprintf(`each line should be like {%q: "..."}`, s.textField())
}

// advice shows a record of the kind that the scanner expects.
func (s *scanner) advice() string {
	switch {
	case len(s.Conversations) > 0:
		return conversationAdvice
	case s.takesConversations() && s.Bytes == 0:
		return conversationAdvice + ` or {"text": "..."}`
	}
	return s.textAdvice()
}

func (s *scanner) addRecord(record map[string]json.RawMessage, source Source) error {
	field, hasText := record[s.textField()]
	hasMessages := given(record["messages"])
	switch {
	case hasMessages && s.takesConversations():
		conversation, err := parseConversation(record["messages"])
		if err != nil {
			return fmt.Errorf("%w; %s", err, conversationAdvice)
		}
		return s.addConversation(conversation, source)
	case !hasText && s.text.options.TextField != "":
		return fmt.Errorf("has no %q, only the fields %s; name one with --text-field", s.textField(), listFields(slices.Sorted(maps.Keys(record))))
	case !hasText && hasMessages:
		return errors.New("is a conversation, which needs a model's chat template; fine-tune a chat model with --init")
	case !hasText:
		return fmt.Errorf(`has no "text" or "messages", only the fields %s; name one with --text-field, or %s`,
			listFields(slices.Sorted(maps.Keys(record))), s.advice())
	}
	var text string // null stands for an empty text
	if json.Unmarshal(field, &text) != nil {
		return fmt.Errorf("has a %q that is not a string; %s", s.textField(), s.textAdvice())
	}
	return s.addText(clean(text), true, source)
}

func listFields(names []string) string {
	const most = 32
	if len(names) > most {
		return fmt.Sprintf("%.40q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.40q", names)
}
