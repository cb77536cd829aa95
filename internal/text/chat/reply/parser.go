// Package reply knows the layout of a chat model's reply: reasoning, then content and tool calls.
//
// A [Parser] takes a reply apart as it comes, and [Layout.Grammar] holds a model to that layout.
package reply

import (
	"bytes"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

// Layout is what a reply may hold.
type Layout struct {
	Thinking chat.Thinking
	Form     chat.CallForm
	// Tools may be called. Without any, a call is content.
	Tools []Tool
	// OneCall says that calls after the first are not wanted.
	OneCall bool
}

// A Tool is a function that the model may call.
type Tool struct {
	// Name needs no escape in JSON.
	Name string
	// Arguments is nil unless the reply is held to a grammar.
	Arguments *grammar.Grammar
}

// Parts are what some of a reply's text has added. A call comes whole, and has no ID.
type Parts struct {
	Reasoning, Content string
	Calls              []chat.Call
}

// Parser gives the same parts however the text is cut, in time that grows with its length.
type Parser struct {
	Layout
	// Calls counts those that have been given.
	Calls int

	// step reads on from the start of unread, and reports false if it needs more text for that.
	step   func(*Parser) bool
	unread []byte
	ended  bool
	out    Parts
	// reasoning and content gather the next parts.
	reasoning, content trimmer
	// lead is white space that may yet turn out to come before reasoning or a call.
	lead []byte
	call callScanner
}

// NewParser returns one that is at the start of a reply.
func NewParser(layout Layout) *Parser {
	p := &Parser{Layout: layout, step: (*Parser).readStart}
	if layout.Thinking == chat.MustThink {
		p.startReasoning()
	}
	return p
}

// Add takes more text, in whole characters. It holds back what may be the start of a marker
// or of a call, until last says that no more follows.
func (p *Parser) Add(text string, last bool) Parts {
	p.unread, p.ended, p.out = append(p.unread, text...), last, Parts{}
	for p.step(p) {
	}
	if len(p.Tools) == 0 || last && p.Calls == 0 {
		p.content.keepSpace()
	}
	p.out.Reasoning, p.out.Content = p.reasoning.take(), p.content.take()
	return p.out
}

const space = " \t\r\n"

func (p *Parser) consume(n int) []byte {
	taken := p.unread[:n]
	p.unread = p.unread[n:]
	return taken
}

func (p *Parser) consumeSpace() []byte {
	return p.consume(len(p.unread) - len(bytes.TrimLeft(p.unread, space)))
}

// undecided reports whether more text could make marker of text.
func (p *Parser) undecided(text []byte, marker string) bool {
	return !p.ended && len(text) < len(marker) && marker[:len(text)] == string(text)
}

// consumeUntil takes the text before marker, or before what may become it.
func (p *Parser) consumeUntil(marker string) (text []byte, found bool) {
	at := bytes.Index(p.unread, []byte(marker))
	if at >= 0 {
		return p.consume(at), true
	}
	for at = max(0, len(p.unread)-len(marker)); at < len(p.unread) && !p.undecided(p.unread[at:], marker); {
		at++
	}
	return p.consume(at), false
}

// readStart looks for reasoning, which only the start of a reply can open.
func (p *Parser) readStart() bool {
	p.lead = append(p.lead, p.consumeSpace()...)
	switch {
	case p.undecided(p.unread, chat.ThinkOpen):
		return false
	case bytes.HasPrefix(p.unread, []byte(chat.ThinkOpen)):
		p.consume(len(chat.ThinkOpen))
		p.startReasoning()
	default:
		p.content.add(p.lead)
		p.step = (*Parser).readAnswer
	}
	return true
}

func (p *Parser) startReasoning() {
	p.step, p.reasoning.skipsSpace, p.content.skipsSpace = (*Parser).readReasoning, true, true
}

func (p *Parser) readReasoning() bool {
	text, closed := p.consumeUntil(chat.ThinkClose)
	if p.reasoning.add(text); closed {
		p.consume(len(chat.ThinkClose))
		p.step = (*Parser).readAnswer
	}
	return closed
}

// pythonTag comes before some of Llama 3.1's calls.
const pythonTag = "<|python_tag|>"

// readAnswer is at the start of the answer or after a call, the only places for one of Llama's.
func (p *Parser) readAnswer() bool {
	if p.Form != chat.Llama || len(p.Tools) == 0 {
		p.step = (*Parser).readContent
		return true
	}
	for p.content.add(p.consumeSpace()); p.Calls > 0 && bytes.HasPrefix(p.unread, []byte(";")); p.consumeSpace() {
		p.consume(1)
	}
	switch {
	case p.undecided(p.unread, pythonTag):
		return false
	case bytes.HasPrefix(p.unread, []byte(pythonTag)):
		p.startCall(pythonTag)
	default:
		p.startCall("")
	}
	return true
}

func (p *Parser) readContent() bool {
	if p.Form != chat.Hermes || len(p.Tools) == 0 {
		p.content.add(p.consume(len(p.unread)))
		return false
	}
	text, opens := p.consumeUntil(chat.CallOpen)
	if p.content.add(text); opens {
		p.startCall(chat.CallOpen)
	}
	return opens
}

func (p *Parser) startCall(marker string) {
	p.step, p.call = (*Parser).readCall, callScanner{start: len(marker), at: len(marker)}
}

func (p *Parser) readCall() bool {
	s := &p.call
	whole := s.scan(p.unread)
	length := s.end
	switch rest := p.unread[s.at:]; {
	case !whole && !s.broken && !p.ended, whole && p.Form == chat.Hermes && p.undecided(rest, chat.CallClose):
		return false
	case whole && p.Form == chat.Hermes:
		// The end of the reply may stand for the marker, or cut it.
		length = s.at + min(len(rest), len(chat.CallClose))
		whole = strings.HasPrefix(chat.CallClose, string(p.unread[s.at:length]))
	}
	var call chat.Call
	if whole {
		call, whole = p.decodeCall(p.unread[s.start:s.end])
	}
	if !whole {
		p.content.add(p.consume(s.start))
		p.step = (*Parser).readContent
		return true
	}
	if p.consume(length); p.Calls == 0 || !p.OneCall {
		p.Calls, p.out.Calls = p.Calls+1, append(p.out.Calls, call)
	}
	p.step = (*Parser).readAnswer
	p.content.skipLaterSpace()
	return true
}

// trimmer gathers text, and holds back the white space at its end.
type trimmer struct {
	text, held []byte
	begun      bool
	// skipsSpace drops white space up to the next other text.
	skipsSpace bool
}

func (t *trimmer) add(text []byte) {
	if t.skipsSpace {
		text = bytes.TrimLeft(text, space)
	}
	solid := len(bytes.TrimRight(text, space))
	if solid > 0 {
		t.keepSpace()
		t.text, t.begun, t.skipsSpace = append(t.text, text[:solid]...), true, false
	}
	t.held = append(t.held, text[solid:]...)
}

func (t *trimmer) keepSpace() { t.text, t.held = append(t.text, t.held...), t.held[:0] }

// skipLaterSpace leaves only the white space before a call to part the texts around it.
func (t *trimmer) skipLaterSpace() {
	if !t.begun {
		t.held = nil
	}
	t.skipsSpace = !t.begun || len(t.held) > 0
}

func (t *trimmer) take() string {
	text := string(t.text)
	t.text = t.text[:0]
	return text
}
