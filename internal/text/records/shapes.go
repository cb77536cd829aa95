package records

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat"
)

// ErrUnknownShape marks fields that make neither a document nor a conversation.
var ErrUnknownShape = errors.New("has no shape that is known")

// Shapes says how to choose where a record has more than one.
type Shapes struct {
	// TextField, if set, is the only field that is read.
	TextField string
	// "text" comes first, except that PreferMessages puts "messages" before it,
	// and PreferConversations every other shape.
	PreferMessages, PreferConversations bool
	// PlainMessages reads only the role and the content of each, and refuses tool calls.
	PlainMessages bool
}

// An Item is what a record holds: a document, a conversation or, if it is blank, neither.
type Item struct {
	Shape string
	Text  string
	chat.Conversation
	// Pair marks a prompt and its completion, which need no chat template.
	Pair bool
	// Unread are the keys of its messages that are left out, with repeats.
	Unread []string
}

// A shape is known by its needed fields. Each field has one or more names.
type shape struct {
	name           string
	needs, options [][]string
	read           func(o Shapes, r Record, s *shape) (Item, error)
}

var system, tools = []string{"system", "system_prompt"}, []string{"tools"}

var (
	textShape          = shape{"text", [][]string{{"text"}}, nil, readText}
	conversationShapes = []shape{
		{"messages", [][]string{{"messages"}}, [][]string{system, tools}, readMessages},
		{"ShareGPT", [][]string{{"conversations", "conversation"}}, [][]string{system, tools}, readMessages},
		{"Alpaca", [][]string{{"instruction"}, {"output", "response"}}, [][]string{system, {"input", "context"}, {"history"}, tools}, readAlpaca},
		{"prompt and completion", [][]string{{"prompt"}, {"completion", "response"}}, [][]string{system, tools}, readPair},
		{"question and answer", [][]string{{"question"}, {"answer", "response"}}, [][]string{system, tools}, readPair},
	}
)

func (s *shape) fits(r Record) bool {
	return !slices.ContainsFunc(s.needs, func(names []string) bool { return r.firstKey(names) == "" })
}

func (r Record) firstKey(names []string) string {
	for _, name := range names {
		if key, ok := r.key(name); ok {
			return key
		}
	}
	return ""
}

// keys are those of the record's fields that the shape reads.
func (s *shape) keys(r Record) (keys []string) {
	for _, names := range slices.Concat(s.needs, s.options) {
		if key := r.firstKey(names); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// choose returns nil if no shape fits.
func (o Shapes) choose(r Record) *shape {
	text := &textShape
	if o.TextField != "" {
		text = &shape{"text", [][]string{{o.TextField}}, nil, readText}
	}
	if !text.fits(r) {
		text = nil
	}
	if o.TextField != "" {
		return text
	}
	candidates, blank := conversationShapes, text
	if text != nil && text.filled(r) && !o.PreferConversations {
		candidates = candidates[:numberIf(o.PreferMessages, 1)]
	}
	// A table has every column in every row, so a shape of nulls gives way to what else there is.
	for i := range candidates {
		if s := &candidates[i]; s.fits(r) && s.filled(r) {
			return s
		} else if blank == nil && len(s.needs) > 1 && s.fits(r) {
			blank = s
		}
	}
	return blank
}

// filled reports whether a needed field has a value. An object is none: settings have such "messages".
func (s *shape) filled(r Record) bool {
	return slices.ContainsFunc(s.needs, func(names []string) bool {
		v := r[r.firstKey(names)]
		return v.given() && string(v.JSON) != `""` && (len(s.needs) > 1 || !bytes.HasPrefix(v.JSON, []byte("{")))
	})
}

// Read turns a record into a document or a conversation. Its errors go on from a record's place.
func (o Shapes) Read(r Record) (Item, error) {
	s := o.choose(r)
	if s == nil && o.Known(r.Names()) {
		return Item{}, unknownShape("has no messages; remove it")
	} else if s == nil {
		return Item{}, o.unknown(r.Names())
	}
	item, err := s.read(o, r, s)
	item.Shape = s.name
	return item, err
}

// Fields divides the names of a record that has a shape into those that Read uses and the rest.
func (o Shapes) Fields(r Record) (used, ignored []string) {
	used = o.choose(r).keys(r)
	return used, slices.DeleteFunc(r.Names(), func(name string) bool { return slices.Contains(used, name) })
}

// standIn is a record with these fields, none of them null.
func standIn(names []string) Record {
	r := Record{}
	for _, name := range names {
		r[name] = Value{cell: "?"}
	}
	return r
}

// Known reports whether columns of these names have a shape.
func (o Shapes) Known(names []string) bool { return o.choose(standIn(names)) != nil }

// Columns are those among names that Read may use.
func (o Shapes) Columns(names []string) []string {
	r := standIn(names)
	if s := o.choose(r); s != nil && s.name == textShape.name {
		if used, rest := o.Fields(r); !o.Known(rest) {
			return used
		}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !o.reads(name) })
}

func (o Shapes) reads(name string) bool {
	if o.TextField != "" {
		return sameName(name, o.TextField)
	}
	r := standIn([]string{name})
	return textShape.fits(r) || slices.ContainsFunc(conversationShapes, func(s shape) bool { return s.keys(r) != nil })
}

func (o Shapes) unknown(names []string) error {
	if o.TextField != "" {
		return unknownShape(fmt.Sprintf("has no %q, only the fields %s; name one with --text-field", o.TextField, ListNames(names)))
	}
	return unknownShape(fmt.Sprintf("has the fields %s, but the shapes known are text; messages or conversations; instruction and output; "+
		"prompt and completion; and question and answer: rename the fields, name one with --text-field, or learn the file as it stands with --raw", ListNames(names)))
}

type unknownShape string

func (e unknownShape) Error() string { return string(e) }
func (unknownShape) Unwrap() error   { return ErrUnknownShape }

func readText(_ Shapes, r Record, s *shape) (Item, error) {
	key := r.firstKey(s.needs[0])
	text, ok := r[key].Text()
	if !ok {
		return Item{}, fmt.Errorf("has a %q that is not a string; name a field of text with --text-field", key)
	}
	return Item{Text: Clean(text)}, nil
}

// scalar is the text of a field that may be absent. A number counts, as it would in a table.
func (r Record) scalar(names []string) (string, error) {
	key := r.firstKey(names)
	if key == "" {
		return "", nil
	}
	text, ok := r[key].Text()
	if raw := r[key].JSON; !ok && (raw[0] == '[' || raw[0] == '{') {
		return "", fmt.Errorf("has a %q that is not text; make it one string", key)
	} else if !ok {
		text = string(raw)
	}
	return Clean(text), nil
}

// conversation puts the record's system message, if it has one, before the turns, and adds its tools.
func (r Record) conversation(item Item) (Item, error) {
	text, err := r.scalar(system)
	if text != "" && len(item.Turns) > 0 && item.Turns[0].Role != chat.System {
		item.Turns = slices.Insert(item.Turns, 0, say(chat.System, text))
	}
	err = cmp.Or(err, item.addTools(r[r.firstKey(tools)]))
	return item, err
}

func itemOf(turns []chat.Turn) Item { return Item{Conversation: chat.Conversation{Turns: turns}} }

func say(role, content string) chat.Turn {
	return chat.Turn{Message: chat.Message{Role: role, Content: content}}
}

// exchange leaves out an empty answer, from which there is nothing to learn.
func exchange(question, answer string) []chat.Turn {
	switch {
	case answer != "":
		return []chat.Turn{say(chat.User, question), say(chat.Assistant, answer)}
	case question != "":
		return []chat.Turn{say(chat.User, question)}
	}
	return nil
}

func readMessages(o Shapes, r Record, s *shape) (Item, error) {
	var item Item
	if err := o.addTurns(&item, r[r.firstKey(s.needs[0])]); err != nil {
		return Item{}, err
	}
	return r.conversation(item)
}

func readAlpaca(_ Shapes, r Record, s *shape) (Item, error) {
	instruction, err1 := r.scalar(s.needs[0])
	output, err2 := r.scalar(s.needs[1])
	input, err3 := r.scalar(s.options[1])
	if err := cmp.Or(err1, err2, err3); err != nil {
		return Item{}, err
	}
	var history [][]string
	value, _ := r.Field("history")
	if list := value.list(); value.given() && len(list) > 0 &&
		(json.Unmarshal(list, &history) != nil || slices.ContainsFunc(history, func(pair []string) bool { return len(pair) != 2 })) {
		return Item{}, errors.New(`has a "history" that is not a list of pairs in JSON, such as [["Hello", "Hi"]]`)
	}
	var turns []chat.Turn
	for _, pair := range history {
		turns = append(turns, exchange(Clean(pair[0]), Clean(pair[1]))...)
	}
	if instruction != "" && input != "" {
		instruction += "\n\n"
	}
	return r.conversation(itemOf(append(turns, exchange(instruction+input, output)...)))
}

func readPair(o Shapes, r Record, s *shape) (Item, error) {
	// TRL also writes each half as a list of messages.
	if first, second := r[r.firstKey(s.needs[0])], r[r.firstKey(s.needs[1])]; seemsMessages(first) {
		var item Item
		if err := cmp.Or(o.addTurns(&item, first), o.addTurns(&item, second)); err != nil {
			return Item{}, err
		}
		return r.conversation(item)
	}
	prompt, err1 := r.scalar(s.needs[0])
	completion, err2 := r.scalar(s.needs[1])
	item, err3 := r.conversation(itemOf(exchange(prompt, completion)))
	item.Pair = len(item.Turns) > 0 && item.Turns[0].Role != chat.System && item.Tools == nil
	return item, cmp.Or(err1, err2, err3)
}

// messagesStart also matches a list as Python prints it, so that it is refused and not learnt.
var messagesStart = regexp.MustCompile(`^\[\s*\{\s*["'](role|content|from|value)["']\s*:`)

func seemsMessages(v Value) bool {
	return bytes.HasPrefix(v.JSON, []byte("[")) ||
		(bytes.HasPrefix(v.JSON, []byte(`"[`)) || strings.HasPrefix(v.cell, "[")) && messagesStart.Match(v.list())
}
