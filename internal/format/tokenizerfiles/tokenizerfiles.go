// Package tokenizerfiles names the files of a model folder that make up its
// tokenizer, for the code that reads one and the code that replaces one.
package tokenizerfiles

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// The files whose contents we interpret.
const (
	Main          = "tokenizer.json"
	Config        = "tokenizer_config.json"
	SpecialTokens = "special_tokens_map.json"
	AddedTokens   = "added_tokens.json"
	Vocabulary    = "vocab.json"
	Merges        = "merges.txt"
	Template      = "chat_template.jinja"
)

// Companions lists the files that may lie beside Main in dir, chat templates included.
func Companions(dir string) []string {
	templates, _ := fs.Glob(os.DirFS(dir), "additional_chat_templates/*.jinja") // fails only on a bad pattern
	return append([]string{Config, SpecialTokens, AddedTokens, Vocabulary, Merges, Template, "chat_template.json"}, templates...)
}

// Present lists the tokenizer's files that dir holds, Main first.
func Present(dir string) []string {
	return slices.DeleteFunc(append([]string{Main}, Companions(dir)...), func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err != nil
	})
}

// RemoveStale deletes what a newly trained tokenizer does not write over, and a
// reader would take for a part of it.
func RemoveStale(dir string) error {
	for _, name := range Present(dir) {
		if name == Main || name == Config {
			continue
		}
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
