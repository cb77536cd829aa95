package repl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

type command struct {
	name, arguments, help string
	run                   func(s *Session, ctx context.Context, argument string) error
}

func commands() []command {
	return []command{
		{"retry", "", "draw the last reply again", (*Session).retry},
		{"undo", "", "take back the last entry and its reply", (*Session).undo},
		{"reset", "", "start again, with the same options and system message", (*Session).reset},
		{"more", "", "let the text go on (completion only)", (*Session).more},
		{"show", "", "print the conversation", (*Session).show},
		{"system", "[TEXT]", "show or change the system message; \"default\" drops yours", (*Session).system},
		{"set", "[NAME [VALUE]]", "show or change options; /NAME VALUE works too", (*Session).set},
		{"probs", "[TEXT]", "the likeliest next tokens, here or after TEXT", (*Session).probs},
		{"tree", "[TEXT]", "every likely continuation, here or after TEXT", (*Session).tree},
		{"heal", "[TEXT]", "finish a word that was cut short", (*Session).healText},
		{"stats", "[on|off]", "tokens/s of the last reply, or after each one", (*Session).showStats},
		{"save", "FILE", "write the transcript", (*Session).save},
		{"load", "FILE", "replace the conversation with a transcript", (*Session).load},
		{"help", "", "this list", (*Session).help},
		{"quit", "", "leave, like Ctrl-D", func(*Session, context.Context, string) error { return errQuit }},
	}
}

var aliases = map[string]string{"?": "help", "exit": "quit", "bye": "quit", "clear": "reset"}

func commandNames() (names []string) {
	for _, c := range commands() {
		names = append(names, c.name)
	}
	return names
}

// cutWord splits text at its first white space. The rest keeps any further space, which
// matters in a prompt.
func cutWord(text string) (word, rest string) {
	if at := strings.IndexAny(text, " \t\n"); at >= 0 {
		return text[:at], text[at+1:]
	}
	return text, ""
}

func (s *Session) runCommand(ctx context.Context, entry string) error {
	name, argument := cutWord(entry[1:])
	if strings.TrimSpace(argument) == "" {
		argument = ""
	}
	for _, c := range commands() {
		switch {
		case c.name != name && c.name != aliases[name]:
		case c.arguments == "" && argument != "":
			return fmt.Errorf("/%s takes nothing after it", c.name)
		default:
			return c.run(s, ctx, argument)
		}
	}
	if slices.Contains(s.settingNames(), name) {
		return s.set(ctx, entry[1:])
	}
	if near := nearest(name, append(commandNames(), s.settingNames()...)); near != "" {
		return fmt.Errorf("there is no command /%s; did you mean /%s?", name, near)
	}
	return fmt.Errorf(`there is no command /%.40s; see /help, or start the line with \/ to send it as text`, name)
}

func nearest(name string, names []string) (best string) {
	least := 3
	for _, candidate := range names {
		if len(name) > 2*len(candidate) {
			continue
		}
		distance := levenshtein.ComputeDistance(name, candidate)
		if strings.HasPrefix(candidate, name) {
			distance = 1
		}
		if distance < least {
			best, least = candidate, distance
		}
	}
	return best
}

// complete returns what the last word of line could become.
func complete(line string) (words []string) {
	fields := strings.Split(line, " ")
	last, settings := fields[len(fields)-1], new(Session).settingNames()
	switch before := strings.Join(fields[:len(fields)-1], " "); before {
	case "":
		for _, name := range append(commandNames(), settings...) {
			words = append(words, "/"+name)
		}
	case "/set":
		words = settings
	case "/set overflow", "/overflow":
		words = []string{"shift", "slide", "stop"}
	case "/stats":
		words = []string{"on", "off"}
	case "/save", "/load":
		dir, _ := filepath.Split(last)
		entries, _ := os.ReadDir(filepath.Clean(expandHome(dir)))
		for _, entry := range entries {
			name := dir + human.EscapeLine(entry.Name())
			if entry.IsDir() {
				name += "/"
			}
			words = append(words, name)
		}
	default:
		for _, option := range new(Session).settings() {
			// /heal is a command, not short for /set heal.
			if _, ok := option.value.(*bool); ok && (before == "/set "+option.name || before == "/"+option.name && before != "/heal") {
				words = []string{"on", "off"}
			}
		}
	}
	words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, last) })
	slices.Sort(words)
	return slices.Compact(words)
}

const keysHelp = `
Ctrl-C stops a reply or clears the line, Tab completes, and Ctrl-R searches.
For several lines: paste them, press Alt-Enter, end a line with \, or put them
between """ and """. To send a line that starts with a slash, write \/.
`

func (s *Session) help(context.Context, string) error {
	var text strings.Builder
	for _, c := range commands() {
		fmt.Fprintf(&text, "%-21s%s\n", "/"+c.name+" "+c.arguments, c.help)
	}
	return s.out.result(map[string]any{"commands": commandNames()}, text.String()+keysHelp)
}

// withoutLastTurn calls do with the last turn taken off the conversation. The turn
// comes back unless do has put another in its place.
func (s *Session) withoutLastTurn(do func(last turn) error) error {
	turns := s.history.turns
	if len(turns) == 0 {
		return errors.New("the conversation is empty; send something first")
	}
	s.history.turns = slices.Clip(turns[:len(turns)-1])
	err := do(turns[len(turns)-1])
	if len(s.history.turns) < len(turns) {
		s.history.turns = turns
	}
	return err
}

func (s *Session) retry(ctx context.Context, _ string) error {
	return s.withoutLastTurn(func(last turn) error {
		if s.options.Temperature == 0 {
			s.out.notef("Temperature 0 leaves nothing to chance; /set temperature 0.8 varies the reply.")
		}
		return s.send(ctx, last.Input)
	})
}

func (s *Session) undo(context.Context, string) error {
	last := len(s.history.turns) - 1
	if last < 0 {
		return errors.New("the conversation is empty, so there is nothing to undo")
	}
	s.history.turns = s.history.turns[:last]
	s.out.notef("Took back turn %d.", last+1)
	return nil
}

func (s *Session) reset(context.Context, string) error {
	s.history.replaceTurns(nil)
	s.out.notef("Starting again.")
	return nil
}

func (s *Session) more(ctx context.Context, _ string) error {
	if s.history.isChat() {
		return errors.New("/more continues plain text; in a chat, ask the model to go on")
	}
	return s.send(ctx, "")
}

func (s *Session) show(context.Context, string) error {
	if !s.history.isChat() {
		return s.out.result(s.transcript(), s.history.textWith("")+"\n")
	}
	var text strings.Builder
	if s.history.system != nil {
		fmt.Fprintf(&text, "system: %s\n", *s.history.system)
	}
	for _, t := range s.history.turns {
		fmt.Fprintf(&text, "user: %s\nassistant: %s\n", t.Input, t.Reply)
	}
	return s.out.result(s.transcript(), text.String())
}

func (s *Session) system(_ context.Context, argument string) error {
	previous := s.history.system
	switch {
	case !s.history.isChat():
		return errors.New("plain completion has no system message; use a model with a chat template")
	case argument == "" && previous == nil:
		return s.out.result(map[string]any{"system": nil}, "(the template's default)\n")
	case argument == "":
		return s.out.result(map[string]any{"system": previous}, *previous+"\n")
	case strings.TrimSpace(argument) == "default":
		s.history.system = nil
	default:
		s.history.system = new(unquote(argument))
	}
	// Some templates refuse a system message, and would refuse each entry from now on.
	if _, err := s.history.render("?", len(s.history.turns)); err != nil {
		s.history.system = previous
		return err
	}
	s.out.notef("Changed the system message.")
	return nil
}

func (s *Session) showStats(_ context.Context, argument string) error {
	switch {
	case argument != "":
		return parseSwitch(&s.stats, strings.TrimSpace(argument))
	case s.lastStats == nil:
		return errors.New("there is no reply to measure yet; send something first")
	}
	return s.out.result(s.lastStats, s.lastStats.String()+"\n")
}
