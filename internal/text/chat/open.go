package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat/render"
)

const templateFile = tokenizerfiles.Template

// ErrNoTemplate says that a model was not made for chat.
var ErrNoTemplate = tokenizerfiles.ErrNoTemplate

// Open returns the template that came with the tokenizer's folder.
func Open(tok *bpe.Tokenizer) (*Template, error) {
	if tok == nil {
		return nil, ErrNoTemplate
	}
	files := tok.Companions()
	config := map[string]json.RawMessage{}
	for _, name := range []string{tokenizerfiles.SpecialTokens, tokenizerfiles.Config} { // the later one wins
		if text, ok := files[name]; ok {
			if err := json.Unmarshal([]byte(text), &config); err != nil {
				return nil, fmt.Errorf("%s is not valid (%w); fetch the model again", name, err)
			}
		}
	}
	source, err := tokenizerfiles.ChatTemplate(files)
	if errors.Is(err, ErrNoTemplate) && tok.CameFromGGUF() {
		return nil, fmt.Errorf("%w (you can put one in %s)", err, templatePlace(tok))
	} else if err != nil {
		return nil, err
	}
	names := tokenNames(tok, config)
	t, err := newTemplate(tok, names, source, templatePlace(tok))
	if source := tokenizerfiles.ToolTemplate(files); err == nil && source != "" {
		t.usesDate = t.usesDate || strings.Contains(source, "strftime_now")
		t.toolUse = sync.OnceValues(func() (*Template, error) { return newTemplate(tok, names, source, tokenizerfiles.ToolTemplateFile) })
	}
	return t, err
}

func newTemplate(tok *bpe.Tokenizer, names map[string]string, source, place string) (*Template, error) {
	compiled, err := render.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the chat template: %w; put a simpler one in %s", err, place)
	}
	t := &Template{tokenizer: tok, compiled: compiled, place: place, tokenNames: names, specials: newSpecials(tok.AddedTokens())}
	t.usesDate = strings.Contains(source, "strftime_now")
	t.unmarked, t.ending = t.text(func(text string) string { return text }), sync.OnceValues(t.findEnding)
	t.abilities = sync.OnceValue(t.findAbilities)
	t.namesThink = strings.Contains(source, ThinkClose) || strings.Contains(source, ThinkOpen) ||
		slices.ContainsFunc(tok.AddedTokens(), func(token bpe.AddedToken) bool { return token.Content == ThinkOpen })
	t.usual, err = t.newMarking(nil)
	return t, err
}

// choose returns the model's template for tools, if it has one and the conversation would give it some.
func (t *Template) choose(c Conversation, adapt func(abilities) adaptation) (*Template, error) {
	if t.toolUse == nil || len(c.Tools) == 0 {
		return t, nil
	}
	other, err := t.toolUse()
	if err != nil {
		return nil, err
	}
	if a := adapt(other.abilities()); a.describeTools || a.dropTools {
		return t, nil
	}
	return other, nil
}

// templatePlace tells a user where a template would be read from.
func templatePlace(tok *bpe.Tokenizer) string {
	if tok.CameFromGGUF() {
		return "DIR/" + templateFile + " after 'minigpt export -m FILE.gguf --out DIR', and then use DIR"
	}
	return templateFile
}

// tokenNames returns the variables such as bos_token.
func tokenNames(tok *bpe.Tokenizer, config map[string]json.RawMessage) map[string]string {
	names := map[string]string{}
	if id, ok := tok.BOS(); ok {
		names["bos_token"] = tok.Name(id)
	}
	if id, ok := tok.EOS(); ok {
		names["eos_token"] = tok.Name(id)
	}
	for key, value := range config {
		var token struct{ Content string }
		if strings.HasSuffix(key, "_token") &&
			(json.Unmarshal(value, &token.Content) == nil || json.Unmarshal(value, &token) == nil) && token.Content != "" {
			names[key] = token.Content
		}
	}
	return names
}
