package bpe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// declarations are what the files beside tokenizer.json add to it.
type declarations struct {
	numbered []AddedToken // with ids, in their order
	named    []namedToken // in the order in which transformers gives them ids
	// setsFlags says that numbered also overrides the flags of tokens that are there already.
	setsFlags bool
}

// namedToken is a special token and the key that names it.
type namedToken struct {
	AddedToken
	key string
}

// declaredToken is a token's text, or an object with its content and flags.
type declaredToken struct {
	AddedToken
	Normalized *bool `json:"normalized"` // if absent, true unless it is special
}

func (t *declaredToken) UnmarshalJSON(data []byte) error {
	type fields declaredToken
	if data[0] == '{' {
		return json.Unmarshal(data, (*fields)(t))
	}
	return json.Unmarshal(data, &t.Content)
}

func (t declaredToken) resolve(id int32, special bool) AddedToken {
	token := t.AddedToken
	token.ID, token.Special = id, special
	token.Normalized = *cmp.Or(t.Normalized, new(!special))
	return token
}

// tokenizerConfig is the part of tokenizer_config.json that bears on ids, but for the named tokens.
type tokenizerConfig struct {
	Class              string                  `json:"tokenizer_class"`
	AddPrefixSpace     *bool                   `json:"add_prefix_space"`
	Legacy             bool                    `json:"legacy"`
	SplitSpecialTokens bool                    `json:"split_special_tokens"`
	AddBOS             bool                    `json:"add_bos_token"` // transformers 5 ignores these two
	AddEOS             bool                    `json:"add_eos_token"` // beside a tokenizer.json
	Added              map[int32]declaredToken `json:"added_tokens_decoder"`
}

func readConfig(dir string, files map[string]string, sentencePiece bool) (config tokenizerConfig, err error) {
	if err := decodeFile(dir, files, tokenizerfiles.Config, &config); err != nil {
		return config, err
	}
	// These two classes take the pre-tokenizer from tokenizer.json. The others build their own.
	generic := config.Class == "PreTrainedTokenizerFast" || config.Class == "TokenizersBackend"
	switch {
	case config.AddPrefixSpace != nil && *config.AddPrefixSpace && !generic && !sentencePiece:
		err = errors.New("add_prefix_space")
	case config.SplitSpecialTokens:
		err = errors.New("split_special_tokens")
	default:
		return config, nil
	}
	return config, fmt.Errorf("%s: the setting %w is not supported: set it to false if the model can do without it",
		filepath.Join(dir, tokenizerfiles.Config), err)
}

// readDeclarations reads the two older files only if there is no added_tokens_decoder, as transformers does.
func readDeclarations(dir string, files map[string]string, config tokenizerConfig) (declarations, error) {
	var all declarations
	var older map[string]int32
	sources := []string{tokenizerfiles.Config}
	if config.Added == nil {
		sources = append(sources, tokenizerfiles.SpecialTokens)
		if err := decodeFile(dir, files, tokenizerfiles.AddedTokens, &older); err != nil {
			return all, err
		}
	}
	var names specialNames
	for _, name := range sources {
		if err := decodeFile(dir, files, name, &names); err != nil {
			return all, err
		}
	}
	all.named = names.list()
	special := map[string]bool{}
	for _, token := range all.named {
		special[token.Content] = true
	}
	for id, token := range config.Added {
		all.numbered = append(all.numbered, token.resolve(id, token.Special))
	}
	for content, id := range older {
		all.numbered = append(all.numbered, AddedToken{ID: id, Content: content, Special: special[content], Normalized: !special[content]})
	}
	slices.SortFunc(all.numbered, func(a, b AddedToken) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Content, b.Content)) })
	all.setsFlags = config.Added != nil
	return all, nil
}

var (
	standardTokenKeys = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	tokenListKeys     = []string{"additional_special_tokens", "extra_special_tokens"}
)

// specialNames collects special tokens by key. A later file replaces an earlier one's.
type specialNames struct {
	tokens map[string][]declaredToken
	keys   []string // in the files' order
}

func (n *specialNames) UnmarshalJSON(data []byte) error {
	if n.tokens == nil {
		n.tokens = map[string][]declaredToken{}
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if opening, err := decoder.Token(); opening != json.Delim('{') {
		return err
	}
	for decoder.More() {
		var value json.RawMessage
		token, err := decoder.Token()
		if err = cmp.Or(err, decoder.Decode(&value)); err != nil {
			return err
		}
		key, _ := token.(string)
		tokens := make([]declaredToken, 1)
		switch isList := slices.Contains(tokenListKeys, key); {
		case isList && value[0] == '{': // more keys that name one each
			err = n.UnmarshalJSON(value)
		case isList:
			err = json.Unmarshal(value, &tokens)
			n.tokens[key] = tokens
		case strings.HasSuffix(key, "_token") && json.Unmarshal(value, &tokens[0]) == nil: // and so not add_bos_token
			n.tokens[key], n.keys = tokens, append(n.keys, key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *specialNames) list() (named []namedToken) {
	for _, key := range slices.Concat(standardTokenKeys, n.keys, tokenListKeys) {
		for _, token := range n.tokens[key] {
			if token.Content != "" {
				named = append(named, namedToken{token.resolve(noToken, true), key})
			}
		}
		delete(n.tokens, key)
	}
	return named
}

// declare gives d the added tokens that transformers would, and reports whether that changed it.
func (d *definition) declare(all declarations) (changed bool, err error) {
	if d.vocabulary == nil {
		return false, nil // which build refuses
	}
	places, next := map[string]int{}, int32(d.vocabulary.size())
	for i, token := range d.added {
		if places[token.Content] = i; d.vocabulary.id([]byte(token.Content)) == noToken {
			next++
		}
	}
	add := func(token AddedToken) int32 {
		if token.ID = d.vocabulary.id([]byte(token.Content)); token.ID == noToken {
			token.ID = next
			next++
		}
		places[token.Content], d.added, changed = len(d.added), append(d.added, token), true
		return token.ID
	}
	for _, token := range all.numbered {
		place, known := places[token.Content]
		switch {
		case !known:
			if id := add(token); id != token.ID {
				return false, fmt.Errorf("the added token %.40q is declared with the id %d, but would get %d: use files from one model", token.Content, token.ID, id)
			}
		case all.setsFlags:
			token.ID = d.added[place].ID
			d.added[place], changed = token, changed || d.added[place] != token
		}
	}
	for _, token := range all.named {
		// A new BOS or EOS is one that the model never learnt, which setRoles refuses.
		foreign := (token.key == "bos_token" || token.key == "eos_token") && d.vocabulary.id([]byte(token.Content)) == noToken
		if _, known := places[token.Content]; !known && !foreign {
			add(token.AddedToken)
		}
	}
	if len(d.added) > maxAddedTokens {
		return false, fmt.Errorf("more than %d added tokens are declared: check that the files are the right ones", maxAddedTokens)
	}
	return changed, nil
}

// followClass gives d the rules that transformers' LlamaTokenizer puts in place of the
// file's own, and returns the settings that changed.
func (d *definition) followClass(config tokenizerConfig) map[string]string {
	if strings.TrimSuffix(config.Class, "Fast") != "LlamaTokenizer" || !d.isSentencePiece() {
		return map[string]string{}
	}
	scheme, decoders := "first", unmarkJSON+", "+stripJSON
	if config.AddPrefixSpace != nil && !*config.AddPrefixSpace {
		scheme, decoders = "never", unmarkJSON
	} else if config.Legacy {
		scheme = "always"
	}
	settings := map[string]string{
		"normalizer":    "null",
		"pre_tokenizer": fmt.Sprintf(`{"type": "Metaspace", "replacement": "▁", "prepend_scheme": %q, "split": false}`, scheme),
		"decoder":       `{"type": "Sequence", "decoders": [` + decoders + "]}",
	}
	for key, current := range map[string]**component{"normalizer": &d.normalizer, "pre_tokenizer": &d.preTokenizer, "decoder": &d.decoder} {
		var wanted *component
		_ = json.Unmarshal([]byte(settings[key]), &wanted) // our own text
		if reflect.DeepEqual(wanted, *current) {
			delete(settings, key)
		}
		*current = wanted
	}
	return settings
}

// withSettings is the text that d was read from, with new values for some keys.
func (d *definition) withSettings(text string, settings map[string]string) string {
	lastFirst := func(a, b string) int { return cmp.Or(cmp.Compare(d.spans[b].end, d.spans[a].end), cmp.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(settings), lastFirst) {
		if span, ok := d.spans[key]; ok {
			text = text[:span.start] + " " + settings[key] + text[span.end:]
		} else {
			text = "{" + quote(key) + ": " + settings[key] + "," + text[strings.IndexByte(text, '{')+1:]
		}
	}
	return text
}
