package bpe

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// openLegacy reads a folder from before tokenizer.json. Its files do not say
// how text is split; that follows from the class, GPT-2's unless one is named.
func openLegacy(dir string, files map[string]string) (*Tokenizer, error) {
	config, err := readConfig(dir, files, false)
	if err != nil {
		return nil, err
	}
	d, err := config.legacyDefinition()
	if err != nil {
		return nil, fmt.Errorf("%s has no tokenizer.json, and its vocab.json cannot stand in for one because of %w: save the tokenizer again with transformers", dir, err)
	}
	s := &scanner{text: files[tokenizerfiles.Vocabulary]}
	d.readVocabulary(s)
	if s.expectEnd(); s.err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, tokenizerfiles.Vocabulary), s.err)
	}
	for line := range strings.Lines(files[tokenizerfiles.Merges]) {
		line = strings.TrimRight(line, "\r\n")
		if line == "" || strings.HasPrefix(line, "#version") {
			continue
		}
		left, right, _ := strings.Cut(line, " ")
		if err := d.addMerge(left, right); err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(dir, tokenizerfiles.Merges), err)
		}
	}
	if id := d.vocabulary.id([]byte(endOfText)); id != noToken {
		d.added = []AddedToken{{ID: id, Content: endOfText, Special: true}}
	}
	if _, err := d.declareFrom(dir, files, config); err != nil {
		return nil, err
	}
	t, err := d.build()
	if err != nil {
		return nil, fmt.Errorf("the tokenizer in %s: %w", dir, err)
	}
	if _, ok := files[tokenizerfiles.Config]; !ok { // Save's own would name a class that needs tokenizer.json
		files[tokenizerfiles.Config] = `{"tokenizer_class": "GPT2Tokenizer"}` + "\n"
	}
	return t, nil
}

func (c tokenizerConfig) legacyDefinition() (*definition, error) {
	d := &definition{preTokenizer: &component{Type: "ByteLevel"}}
	switch strings.TrimSuffix(cmp.Or(c.Class, "GPT2Tokenizer"), "Fast") {
	case "GPT2Tokenizer":
	case "Qwen2Tokenizer":
		split := &component{Type: "Split", Behavior: "Isolated"}
		split.Pattern.Regex = new(qwen2Pattern)
		d.normalizer = &component{Type: "NFC"}
		d.preTokenizer.UseRegex = new(false)
		d.preTokenizer = &component{Type: "Sequence", PreTokenizers: []*component{split, d.preTokenizer}}
	default:
		return nil, fmt.Errorf("the class %.40q", c.Class)
	}
	if c.AddBOS {
		return nil, errors.New("add_bos_token")
	}
	if c.AddEOS {
		return nil, errors.New("add_eos_token")
	}
	return d, nil
}
