package bpe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxSettingBytes bounds any JSON value but the vocabulary and the two lists.
const maxSettingBytes = 256 << 10

// scanner walks the bulk of a JSON file without copying it, several times as
// fast as encoding/json, to which it leaves the small values. The first error
// sticks, and ends every loop.
type scanner struct {
	text string
	at   int
	err  error
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *scanner) failWanting(what string) {
	if s.at >= len(s.text) {
		s.fail(damaged("it is cut short"))
	}
	s.fail(damaged("%s is expected at byte %d", what, s.at))
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for i := s.at; i < len(s.text); i++ {
		if b := s.text[i]; b != ' ' && b != '\n' && b != '\r' && b != '\t' {
			s.at = i
			return b
		}
	}
	s.at = len(s.text)
	return 0
}

func (s *scanner) accept(b byte) bool {
	if s.peek() != b {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(b byte) {
	if !s.accept(b) {
		s.failWanting(strconv.QuoteRune(rune(b)))
	}
}

func (s *scanner) expectEnd() {
	if s.peek(); s.at < len(s.text) {
		s.failWanting("the end")
	}
}

// list calls item to read each item between the two brackets.
func (s *scanner) list(opening, closing byte, item func()) {
	s.expect(opening)
	if s.accept(closing) {
		return
	}
	for s.err == nil {
		if item(); !s.accept(',') {
			break
		}
	}
	s.expect(closing)
}

// object calls field to read the value of each key.
func (s *scanner) object(field func(key string)) {
	s.list('{', '}', func() {
		key := s.string()
		if s.expect(':'); s.err == nil {
			field(key)
		}
	})
}

// settings is object for one whose keys are few and must not repeat.
func (s *scanner) settings(field func(key string)) {
	seen := map[string]bool{}
	s.object(func(key string) {
		if seen[key] {
			s.fail(damaged("the key %.40q appears twice", key))
		}
		seen[key] = true
		field(key)
	})
}

func (s *scanner) string() string {
	s.expect('"')
	start, escaped := s.at, false
	for i := start; i < len(s.text) && s.err == nil; i++ {
		switch b := s.text[i]; {
		case b == '"':
			s.at = i + 1
			if escaped {
				return s.unescape(s.text[start-1 : s.at])
			}
			return s.text[start:i]
		case b == '\\':
			escaped = true
			i++
		case b < ' ':
			s.at = i
			s.failWanting("a closing quote")
		}
	}
	s.at = len(s.text)
	s.failWanting("a closing quote")
	return ""
}

func (s *scanner) unescape(quoted string) string {
	// Go reads the usual escapes as JSON does, and faster.
	if text, err := strconv.Unquote(quoted); err == nil && utf8.ValidString(text) {
		return text
	}
	var text string
	if json.Unmarshal([]byte(quoted), &text) != nil {
		s.fail(damaged("the string that ends at byte %d has a bad escape", s.at))
	}
	return text
}

func (s *scanner) id() int32 {
	s.peek()
	start, id := s.at, 0
	for ; s.at < len(s.text) && s.text[s.at]-'0' <= 9 && id < maxTokens; s.at++ {
		id = 10*id + int(s.text[s.at]-'0')
	}
	if s.at == start || id >= maxTokens {
		s.at = start
		s.failWanting(fmt.Sprintf("an id from 0 to %d", maxTokens-1))
	}
	return int32(id)
}

// decode reads one small value, called name in errors, into target.
func (s *scanner) decode(name string, target any) {
	rest := s.text[s.at:]
	decoder := json.NewDecoder(strings.NewReader(rest[:min(len(rest), maxSettingBytes)]))
	err := decoder.Decode(target)
	ranOut := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	switch {
	case err == nil:
		s.at += int(decoder.InputOffset())
	case ranOut && len(rest) > maxSettingBytes:
		s.fail(damaged("%.40q is over the limit of %d KiB", name, maxSettingBytes>>10))
	case ranOut:
		s.fail(damaged("it is cut short"))
	default:
		s.fail(damaged("%.40q at byte %d is not valid (%.200v)", name, s.at, err))
	}
}
