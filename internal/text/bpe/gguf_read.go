package bpe

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

const (
	keyModel        = "tokenizer.ggml.model"
	keySplitting    = "tokenizer.ggml.pre"
	keyTokens       = "tokenizer.ggml.tokens"
	keyTypes        = "tokenizer.ggml.token_type"
	keyMerges       = "tokenizer.ggml.merges"
	keyScores       = "tokenizer.ggml.scores"
	keyBOS          = "tokenizer.ggml.bos_token_id"
	keyEOS          = "tokenizer.ggml.eos_token_id"
	keyUnknown      = "tokenizer.ggml.unknown_token_id"
	keyPadding      = "tokenizer.ggml.padding_token_id"
	keyAddBOS       = "tokenizer.ggml.add_bos_token"
	keyAddEOS       = "tokenizer.ggml.add_eos_token"
	keyAddSpace     = "tokenizer.ggml.add_space_prefix"
	keyChatTemplate = "tokenizer.chat_template"
)

// The values of tokenizer.ggml.token_type.
const (
	normalType int32 = 1 + iota
	unknownType
	controlType
	userDefinedType
	unusedType
	byteType
)

const (
	byteLevelJSON = `{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}`
	markJSON      = `{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}`
	prependJSON   = `{"type": "Prepend", "prepend": "▁"}`
	unmarkJSON    = `{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}`
	stripJSON     = `{"type": "Strip", "content": " ", "start": 1, "stop": 0}`
	addBOSJSON    = `{"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": %[1]s, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"SpecialToken": {"id": %[1]s, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}},
      {"SpecialToken": {"id": %[1]s, "type_id": 1}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {%[1]s: {"id": %[1]s, "ids": [%[2]d], "tokens": [%[1]s]}}}`
)

// ggufReader reads the tokenizer's keys. The first error sticks.
type ggufReader struct {
	metadata gguf.Metadata
	tokens   []string
	types    []int32
	err      error
}

func (r *ggufReader) fail(err error) { r.err = cmp.Or(r.err, err) }

func valueOf[T any](r *ggufReader, key string, absent T) T {
	stored, present := r.metadata[key]
	if value, ok := stored.(T); ok {
		return value
	}
	if present {
		r.fail(damaged("%s has the type %T in place of %T", key, stored, absent))
	}
	return absent
}

func (r *ggufReader) id(key string, absent int32) int32 {
	if _, present := r.metadata[key]; !present {
		if int(absent) >= len(r.tokens) {
			return noToken
		}
		return absent
	}
	id, ok := r.metadata.Int(key)
	switch {
	case ok && (id == -1 || int64(id) == math.MaxUint32): // some converters' way to say none
		return noToken
	case !ok || id < 0 || int64(id) >= int64(len(r.tokens)):
		r.fail(damaged("%s is not the id of one of its %d tokens", key, len(r.tokens)))
		return noToken
	}
	return int32(id)
}

func (r *ggufReader) isSpecial(id int32) bool {
	return id != noToken && (r.types[id] == controlType || r.types[id] == unknownType)
}

// OpenGGUF reads the tokenizer of a GGUF file.
func OpenGGUF(path string) (*Tokenizer, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := FromGGUF(file.Metadata)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// FromGGUF returns the tokenizer that gives llama.cpp's ids. It keeps nothing of metadata.
func FromGGUF(metadata gguf.Metadata) (*Tokenizer, error) {
	r := &ggufReader{metadata: metadata}
	model := valueOf(r, keyModel, "")
	switch {
	case r.err != nil:
		return nil, r.err
	case model == "":
		return nil, fmt.Errorf("the file has no tokenizer (%s): use one that was converted with its vocabulary", keyModel)
	case model != "gpt2" && model != "llama":
		return nil, unsupported("the tokenizer model %.40q", model)
	}
	r.readTokens()
	if r.err != nil {
		return nil, r.err
	}
	roles := map[string]int32{keyBOS: noToken, keyEOS: noToken, keyUnknown: noToken, keyPadding: noToken}
	if model == "llama" {
		roles[keyUnknown], roles[keyBOS], roles[keyEOS] = 0, 1, 2
	}
	for _, key := range []string{keyBOS, keyEOS, keyUnknown, keyPadding} {
		roles[key] = r.id(key, roles[key])
	}
	for _, id := range []int32{roles[keyBOS], roles[keyEOS]} { // which older converters left ordinary
		if id != noToken && strings.HasPrefix(r.tokens[id], "<") && strings.HasSuffix(r.tokens[id], ">") && r.types[id] != byteType {
			r.types[id] = controlType
		}
	}
	rules, wholeTokens := r.rules(model, roles[keyBOS])
	if r.err != nil {
		return nil, r.err
	}
	d, err := readDefinition("{" + rules + "}")
	if err != nil {
		return nil, err
	}
	d.ignoreMerges = wholeTokens
	if r.readVocabulary(d); r.err == nil && model == "llama" {
		r.readScores(d, roles[keyUnknown])
	} else if r.err == nil {
		r.readMerges(d)
	}
	config := r.config(roles)
	if r.err != nil {
		return nil, r.err
	}
	t, err := d.build()
	if err != nil {
		return nil, err
	}
	t.bos, t.eos = t.existing(roles[keyBOS]), t.existing(roles[keyEOS])
	t.files = map[string]string{tokenizerfiles.Config: config}
	t.writeMain = sync.OnceValue(func() string { return t.mainJSON(rules) })
	return t, nil
}

func (t *Tokenizer) existing(id int32) int32 {
	if _, ok := t.Token(id); !ok {
		return noToken
	}
	return id
}

func (r *ggufReader) readTokens() {
	r.tokens = valueOf[[]string](r, keyTokens, nil)
	size := 0
	for _, token := range r.tokens {
		size += len(token)
	}
	if len(r.tokens) == 0 || len(r.tokens) > maxTokens || size > maxFileBytes {
		r.fail(damaged("%s does not hold 1 to %d tokens of at most %d MiB in all", keyTokens, maxTokens, maxFileBytes>>20))
		return
	}
	if r.types = slices.Clone(valueOf[[]int32](r, keyTypes, nil)); r.types == nil {
		r.types = slices.Repeat([]int32{normalType}, len(r.tokens))
	}
	if len(r.types) != len(r.tokens) {
		r.fail(damaged("it has %d tokens but %d token types", len(r.tokens), len(r.types)))
	}
}

// rules returns the settings of tokenizer.json but for the model and the added tokens.
func (r *ggufReader) rules(model string, bos int32) (rules string, wholeTokens bool) {
	normalizer, preTokenizer, postProcessor, decoder := "null", "null", "null", byteLevelJSON
	if model == "gpt2" {
		s, err := splittingNamed(valueOf(r, keySplitting, ""))
		r.fail(err)
		preTokenizer, wholeTokens = s.preTokenizer(), s.wholeTokens
	} else {
		normalizer, decoder = markJSON, unmarkJSON
		if valueOf(r, keyAddSpace, true) {
			normalizer, decoder = `{"type": "Sequence", "normalizers": [`+prependJSON+", "+markJSON+"]}", decoder+", "+stripJSON
		}
		decoder = `{"type": "Sequence", "decoders": [` + decoder + "]}"
	}
	if valueOf(r, keyAddBOS, model == "llama" || wholeTokens) {
		if bos == noToken {
			r.fail(damaged("it asks for BOS but has no %s", keyBOS))
		} else {
			postProcessor = fmt.Sprintf(addBOSJSON, quote(r.tokens[bos]), bos)
		}
	}
	if valueOf(r, keyAddEOS, false) {
		r.fail(unsupported("a tokenizer that adds EOS after the text"))
	}
	return fmt.Sprintf("  \"normalizer\": %s,\n  \"pre_tokenizer\": %s,\n  \"post_processor\": %s,\n  \"decoder\": %s",
		normalizer, preTokenizer, postProcessor, decoder), wholeTokens
}

func (r *ggufReader) readVocabulary(d *definition) {
	size := 0
	for _, token := range r.tokens {
		size += len(token)
	}
	d.vocabulary = &vocabulary{spellings: make([]byte, 0, size), entries: make([]vocabularyEntry, 0, len(r.tokens))}
	for id, token := range r.tokens {
		switch kind := r.types[id]; {
		case kind < normalType || kind > byteType:
			r.fail(damaged("token %d has the unknown type %d", id, kind))
			return
		case kind == unusedType || token == "": // padding
			continue
		case len(token) > maxAddedTokenBytes || !utf8.ValidString(token):
			r.fail(damaged("token %d is not UTF-8 of at most %d bytes", id, maxAddedTokenBytes))
			return
		case kind != normalType && kind != byteType:
			d.added = append(d.added, AddedToken{ID: int32(id), Content: strings.Clone(token), Special: kind != userDefinedType})
		}
		d.vocabulary.add(token, int32(id))
	}
	if len(d.added) > maxAddedTokens {
		r.fail(damaged("it has more than %d added tokens", maxAddedTokens))
	}
	r.fail(d.vocabulary.index())
}

func (r *ggufReader) readMerges(d *definition) {
	if _, ok := r.metadata[keyMerges]; !ok {
		r.fail(damaged("it has no %s", keyMerges))
	}
	merges := valueOf[[]string](r, keyMerges, nil)
	d.merges, d.firstMergeCounts = make([]merge, 0, min(len(merges), maxMerges)), true
	for _, pair := range merges {
		left, right, _ := strings.Cut(pair, " ")
		if r.fail(d.addMerge(left, right)); r.err != nil {
			return
		}
	}
}

func (r *ggufReader) readScores(d *definition, unknown int32) {
	d.scores = slices.Clone(valueOf[[]float32](r, keyScores, nil))
	if len(d.scores) != len(r.tokens) {
		r.fail(damaged("it has %d tokens but %d scores", len(r.tokens), len(d.scores)))
		return
	}
	for id, score := range d.scores {
		if math.IsNaN(float64(score)) {
			r.fail(damaged("the score of token %d is not a number", id))
		}
		if r.types[id] != normalType && r.types[id] != userDefinedType {
			d.scores[id] = float32(math.NaN())
		}
	}
	d.byteFallback, d.fuseUnknown = true, true
	if r.isSpecial(unknown) && r.tokens[unknown] != "" {
		d.unknown = new(strings.Clone(r.tokens[unknown]))
	}
}

// config is the tokenizer_config.json. It names only special tokens, since naming another would make it one.
func (r *ggufReader) config(roles map[string]int32) string {
	config := map[string]any{
		"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": false,
		"model_input_names": []string{"input_ids", "attention_mask"}, "bos_token": nil, "eos_token": nil,
	}
	for name, key := range roleKeys {
		if id := roles[key]; r.isSpecial(id) && r.tokens[id] != "" {
			config[name] = r.tokens[id]
		}
	}
	if template := valueOf(r, keyChatTemplate, ""); template != "" {
		config["chat_template"] = template
	}
	return indented(config)
}

var roleKeys = map[string]string{"bos_token": keyBOS, "eos_token": keyEOS, "unk_token": keyUnknown, "pad_token": keyPadding}
