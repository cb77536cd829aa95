package bpe

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// WithChat returns a tokenizer that also has this chat template, and the special tokens
// that it needs. A template starts as a prompt does, with BOS if the tokenizer adds one.
func (t *Tokenizer) WithChat(template string, special ...string) (*Tokenizer, error) {
	// Going through the files makes it the same as a reopened one.
	dir, err := os.MkdirTemp("", "minigpt-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	added, next := t.AddedTokens(), int32(t.Size())
	for _, content := range special {
		if slices.ContainsFunc(added, func(token AddedToken) bool { return token.Content == content }) {
			continue
		}
		id := t.idOf(content)
		if id == noToken {
			id, next = next, next+1
		}
		added = append(added, AddedToken{ID: id, Content: content, Special: true})
	}
	slices.SortFunc(added, func(a, b AddedToken) int { return int(a.ID - b.ID) })
	byID := map[string]any{}
	for _, a := range added {
		byID[strconv.Itoa(int(a.ID))] = map[string]any{
			"content": a.Content, "single_word": a.SingleWord, "lstrip": a.LStrip, "rstrip": a.RStrip, "normalized": a.Normalized, "special": a.Special,
		}
	}
	if len(t.promptPrefix) > 0 {
		template = "{{ bos_token }}" + template
	}
	err = errors.Join(t.Save(dir),
		setKey(filepath.Join(dir, tokenizerfiles.Main), "added_tokens", added),
		setKey(filepath.Join(dir, tokenizerfiles.Config), "added_tokens_decoder", byID),
		setKey(filepath.Join(dir, tokenizerfiles.Config), "chat_template", template))
	if err != nil {
		return nil, fmt.Errorf("cannot give the tokenizer a chat template: %w", err)
	}
	return Open(dir)
}

// setKey changes one key of a JSON file, if there is such a file.
func setKey(path, key string, value any) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var old map[string]json.RawMessage
	if err := errors.Join(err, json.Unmarshal(data, &old)); err != nil {
		return err
	}
	object := map[string]any{}
	for name, raw := range old {
		object[name] = raw
	}
	object[key] = value
	var text bytes.Buffer
	encoder := textfile.NewJSONEncoder(&text)
	encoder.SetIndent("", "  ")
	return errors.Join(encoder.Encode(object), os.WriteFile(path, text.Bytes(), 0o666))
}
