package bpe

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

const (
	maxCompanionBytes = 32 << 20 // all the files beside tokenizer.json together
	endOfText         = "<|endoftext|>"
)

func Open(path string) (*Tokenizer, error) {
	if peft.Is(path) && len(tokenizerfiles.Present(path)) == 0 {
		var err error
		if path, err = peft.BasePath(path); err != nil {
			return nil, err
		}
	}
	if gguf.Is(path) {
		return OpenGGUF(path)
	}
	return openFolder(path, openMain)
}

// OpenUndeclared lets tokenizer.json alone decide the ids, whatever the files beside it
// declare. It is for resuming a run that began with those ids.
func OpenUndeclared(dir string) (*Tokenizer, error) {
	return openFolder(dir, func(_ string, files map[string]string) (*Tokenizer, error) {
		return parse(files[tokenizerfiles.Main])
	})
}

func openFolder(dir string, openMain func(dir string, files map[string]string) (*Tokenizer, error)) (*Tokenizer, error) {
	files, err := readCompanions(dir)
	if err != nil {
		return nil, err
	}
	var t *Tokenizer
	path := filepath.Join(dir, tokenizerfiles.Main)
	text, err := readFile(path, maxFileBytes)
	switch {
	case err == nil:
		files[tokenizerfiles.Main] = text
		if t, err = openMain(dir, files); err != nil {
			return nil, err
		}
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case files[tokenizerfiles.Vocabulary] != "" && files[tokenizerfiles.Merges] != "":
		if t, err = openLegacy(dir, files); err != nil {
			return nil, err
		}
	default:
		if _, err := os.Stat(filepath.Join(dir, "tokenizer.model")); err == nil {
			return nil, fmt.Errorf("%s: %w", dir, errors.New("a SentencePiece or tiktoken tokenizer.model is not supported without a tokenizer.json: save the tokenizer again with transformers"))
		}
		return nil, fmt.Errorf("%s: %w: name a model folder that has one", path, fs.ErrNotExist)
	}
	t.files = files
	if err := t.setRoles(dir); err != nil {
		return nil, err
	}
	return t, nil
}

// openMain moves the tokens that only the other files declare into files' tokenizer.json,
// so that it alone decides the ids.
func openMain(dir string, files map[string]string) (*Tokenizer, error) {
	path, text := filepath.Join(dir, tokenizerfiles.Main), files[tokenizerfiles.Main]
	d, err := readDefinition(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	config, err := readConfig(dir, files, d.isSentencePiece())
	if err != nil {
		return nil, err
	}
	changed, err := d.declareFrom(dir, files, config)
	if err != nil {
		return nil, err
	}
	settings := d.followClass(config)
	if changed {
		settings["added_tokens"] = compact(d.added)
	}
	files[tokenizerfiles.Main] = d.withSettings(text, settings)
	t, err := d.build()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func (d *definition) declareFrom(dir string, files map[string]string, config tokenizerConfig) (changed bool, err error) {
	declared, err := readDeclarations(dir, files, config)
	if err != nil {
		return false, err
	}
	if changed, err = d.declare(declared); err != nil {
		return false, fmt.Errorf("the tokenizer's configuration in %s: %w", dir, err)
	}
	return changed, nil
}

func readCompanions(dir string) (map[string]string, error) {
	files := map[string]string{}
	room := int64(maxCompanionBytes)
	for _, name := range tokenizerfiles.Companions(dir) {
		text, err := readFile(filepath.Join(dir, name), room)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		files[name] = text
		room -= int64(len(text))
	}
	return files, nil
}

func readFile(path string, limit int64) (string, error) {
	info, err := os.Stat(path) // before opening, which would block on a pipe
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file: replace it with one", path)
	case info.Size() > limit:
		return "", fmt.Errorf("%s has %d bytes, over the limit of %d: check that it is the right file", path, info.Size(), limit)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	source := io.LimitReader(file, info.Size())
	if filepath.Ext(path) == ".json" { // transformers keeps a template's mark as text
		source = textfile.NewReader(bufio.NewReaderSize(source, 64<<10), textfile.Unchecked)
	}
	var text strings.Builder
	text.Grow(int(info.Size()))
	if _, err := io.Copy(&text, source); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text.String(), nil
}

// decodeFile reads a small JSON file of the folder, if it is there.
func decodeFile(dir string, files map[string]string, name string, target any) error {
	if text, ok := files[name]; ok {
		if err := json.Unmarshal([]byte(text), target); err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(dir, name), damaged("it is not valid (%.200v)", err))
		}
	}
	return nil
}

// tokenName is a token as the configuration names it: by its text, by an
// object with that content, or as null.
type tokenName struct {
	given bool
	text  string
}

func (n *tokenName) UnmarshalJSON(data []byte) error {
	var object struct{ Content string }
	var target any = &object.Content
	if data[0] == '{' {
		target = &object
	}
	err := json.Unmarshal(data, target)
	*n = tokenName{true, object.Content}
	return err
}

// setRoles finds BOS and EOS. GPT-2's files name neither, and mean <|endoftext|>.
func (t *Tokenizer) setRoles(dir string) error {
	var names struct {
		BOS tokenName `json:"bos_token"`
		EOS tokenName `json:"eos_token"`
	}
	for _, file := range []string{tokenizerfiles.SpecialTokens, tokenizerfiles.Config} { // the later one wins
		if err := decodeFile(dir, t.files, file, &names); err != nil {
			return err
		}
	}
	t.bos, t.eos = t.idOf(endOfText), t.idOf(endOfText)
	if len(t.promptPrefix) > 0 {
		t.bos = t.promptPrefix[0]
	}
	assign := func(role *int32, name tokenName) error {
		if !name.given {
			return nil
		}
		if *role = t.idOf(name.text); *role == noToken && name.text != "" {
			return fmt.Errorf("the tokenizer's configuration in %s names %.40q as BOS or EOS, but there is no such token: use files from one model", dir, name.text)
		}
		return nil
	}
	return cmp.Or(assign(&t.bos, names.BOS), assign(&t.eos, names.EOS))
}

func (t *Tokenizer) Save(dir string) error {
	if t.isZero() {
		return errZero
	}
	files := maps.Clone(t.Files())
	if _, ok := files[tokenizerfiles.Config]; !ok {
		files[tokenizerfiles.Config] = t.configJSON()
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := atomicfile.WriteBytes(path, []byte(files[name])); err != nil {
			return err
		}
	}
	return nil
}
