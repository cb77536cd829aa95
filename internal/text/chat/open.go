package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat/render"
)

const templateFile = "chat_template.jinja"

// ErrNoTemplate says that a model was not made for chat.
var ErrNoTemplate = errors.New("the model has no chat template")

// Open returns the template that came with the tokenizer's folder.
func Open(tok *bpe.Tokenizer) (*Template, error) {
	if tok == nil {
		return nil, ErrNoTemplate
	}
	files := tok.Files()
	config := map[string]json.RawMessage{}
	for _, name := range []string{tokenizerfiles.SpecialTokens, tokenizerfiles.Config} { // the later one wins
		if text, ok := files[name]; ok {
			if err := json.Unmarshal([]byte(text), &config); err != nil {
				return nil, fmt.Errorf("%s is not valid (%w); fetch the model again", name, err)
			}
		}
	}
	source, err := findSource(files[templateFile], config["chat_template"])
	if err != nil {
		return nil, err
	}
	compiled, err := render.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the chat template: %w; put a simpler one in %s", err, templateFile)
	}
	t := &Template{tokenizer: tok, compiled: compiled, tokenNames: tokenNames(tok, config), specials: newSpecials(tok.AddedTokens())}
	t.usesDate = strings.Contains(source, "strftime_now")
	t.unmarked, t.ending = t.text(func(text string) string { return text }), sync.OnceValues(t.findEnding)
	t.usual, err = t.newMarking(nil)
	return t, err
}

// findSource prefers the template's own file to the configuration, which has one
// template or a list of named ones.
func findSource(file string, configured json.RawMessage) (string, error) {
	source := file
	if source == "" && configured != nil && json.Unmarshal(configured, &source) != nil {
		var list []struct{ Name, Template string }
		if json.Unmarshal(configured, &list) != nil {
			return "", fmt.Errorf("chat_template in %s is neither text nor a list of named templates; fetch the model again", tokenizerfiles.Config)
		}
		for _, named := range list {
			if named.Name == "default" {
				return named.Template, nil
			}
		}
		return "", fmt.Errorf(`%w named "default"`, ErrNoTemplate)
	}
	if source == "" {
		return "", ErrNoTemplate
	}
	return source, nil
}

// tokenNames returns the variables such as bos_token.
func tokenNames(tok *bpe.Tokenizer, config map[string]json.RawMessage) map[string]string {
	names := map[string]string{}
	if id, ok := tok.BOS(); ok {
		names["bos_token"], _ = tok.Token(id)
	}
	if id, ok := tok.EOS(); ok {
		names["eos_token"], _ = tok.Token(id)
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
