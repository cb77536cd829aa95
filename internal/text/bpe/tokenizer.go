// Package bpe is byte-pair encoding, byte-level and SentencePiece-style. Package tokenizer is its public front, and
// documents the names that the two share; a *tokenizer.Tokenizer converts to a *[Tokenizer].
package bpe

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// Tokenizer must have no exported field, which the public type would share.
type Tokenizer struct {
	tokens []string // the bytes of each id; empty where an id has no token
	added  []bool
	bpe    bpe

	rawAdded, normalisedAdded addedSet // matched before and after normalising
	nfc                       bool
	splitters                 []splitter
	pieces                    *sentencePiece // nil if it is byte-level
	source                    *definition    // less its merges, which bpe has

	promptPrefix []int32
	bos, eos     int32 // noToken where there is none

	files     map[string]string // what Save writes, by name
	writeMain func() string     // makes tokenizer.json, where files lacks it for coming from GGUF
	encoders  encoderPool
}

const noToken = -1

var errZero = errors.New("the Tokenizer is empty; get one from tokenizer.Open or tokenizer.Train")

func (t *Tokenizer) isZero() bool { return t == nil || len(t.tokens) == 0 }

func (t *Tokenizer) Encode(text string) ([]int32, error) {
	return t.EncodeAt(AtStart, text, false)
}

func (t *Tokenizer) EncodePlain(text string) ([]int32, error) {
	return t.EncodeAt(AtStart, text, true)
}

func (t *Tokenizer) EncodePrompt(text string) ([]int32, error) {
	ids, err := t.Encode(text)
	if err != nil {
		return nil, err
	}
	return t.withPromptPrefix(ids), nil
}

func (t *Tokenizer) withPromptPrefix(ids []int32) []int32 {
	if n := len(t.promptPrefix); len(ids) >= n && slices.Equal(ids[:n], t.promptPrefix) {
		return ids
	}
	return slices.Insert(ids, 0, t.promptPrefix...)
}

func (t *Tokenizer) Decode(ids []int32) (string, error) {
	text, err := t.Join(ids)
	if err == nil && t.StripsSpace() {
		text = strings.TrimPrefix(text, " ")
	}
	return text, err
}

// StripsSpace reports whether a space that starts a text is the tokenizer's own, and no part of it.
func (t *Tokenizer) StripsSpace() bool { return t != nil && t.pieces != nil && t.pieces.strips }

// Join is Decode for ids that continue a text, and so keep a leading space.
func (t *Tokenizer) Join(ids []int32) (string, error) {
	if t.isZero() {
		return "", errZero
	}
	size := 0
	for position, id := range ids {
		token, ok := t.Token(id)
		if !ok {
			return "", fmt.Errorf("id %d at position %d has no token: use ids from this tokenizer, whose highest is %d", id, position, t.Size()-1)
		}
		size += len(token)
	}
	var text strings.Builder
	text.Grow(size)
	for _, id := range ids {
		text.WriteString(t.tokens[id])
	}
	return text.String(), nil
}

func (t *Tokenizer) Token(id int32) (text string, ok bool) {
	if id < 0 || int(id) >= len(t.tokens) {
		return "", false
	}
	return t.tokens[id], t.tokens[id] != ""
}

func (t *Tokenizer) IsAdded(id int32) bool {
	return id >= 0 && int(id) < len(t.added) && t.added[id]
}

func (t *Tokenizer) Size() int { return len(t.tokens) }

func (t *Tokenizer) BOS() (int32, bool) { return t.bos, t.bos != noToken && !t.isZero() }

func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != noToken && !t.isZero() }

// Files returns what Save writes, by name. It must not be changed.
func (t *Tokenizer) Files() map[string]string {
	if t.writeMain == nil {
		return t.files
	}
	files := maps.Clone(t.files)
	files[tokenizerfiles.Main] = t.writeMain()
	return files
}

// Companions has at least the Files beside tokenizer.json, and costs nothing.
func (t *Tokenizer) Companions() map[string]string { return t.files }

// CameFromGGUF reports whether it was read from a GGUF file, beside which no other file counts.
func (t *Tokenizer) CameFromGGUF() bool { return t.writeMain != nil }

// AddedTokens returns the tokens that are matched whole.
func (t *Tokenizer) AddedTokens() []AddedToken {
	if t.isZero() {
		return nil
	}
	return slices.Clone(t.source.added)
}

// Definition is the text that decides the ids.
func (t *Tokenizer) Definition() string {
	if text, ok := t.Files()[tokenizerfiles.Main]; ok {
		return text
	}
	return fmt.Sprintf("%q", t.files) // in the order of the names
}

// KeepVocabulary drops the configuration and chat templates, so that Save writes the
// tokenizer as it does a trained one. It fails if there is no tokenizer.json.
func (t *Tokenizer) KeepVocabulary() bool {
	text, ok := t.Files()[tokenizerfiles.Main]
	if ok {
		t.files = map[string]string{tokenizerfiles.Main: text}
	}
	return ok
}
