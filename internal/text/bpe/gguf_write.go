package bpe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

func inexpressible(format string, args ...any) error {
	return fmt.Errorf("GGUF cannot express this tokenizer, as %s, so llama.cpp would give other ids: export to a folder instead", fmt.Sprintf(format, args...))
}

// GGUF returns the tokenizer.* keys for a model with vocabularySize rows of embeddings.
//
// GGUF has no word for two things, which pass as they do through llama.cpp's converter:
// NFC, and a Metaspace that leaves the space out after an added token or before another space.
func (t *Tokenizer) GGUF(vocabularySize int) (gguf.Metadata, error) {
	if t.isZero() {
		return nil, errZero
	}
	if vocabularySize > maxTokens {
		return nil, fmt.Errorf("a vocabulary cannot have %d tokens: the limit is %d", vocabularySize, maxTokens)
	}
	tokens, types, err := t.ggufTokens(vocabularySize)
	if err != nil {
		return nil, err
	}
	m := gguf.Metadata{keyTokens: tokens, keyTypes: types, keyAddBOS: len(t.promptPrefix) > 0, keyAddEOS: false}
	if len(t.promptPrefix) > 0 && !slices.Equal(t.promptPrefix, []int32{t.bos}) {
		return nil, inexpressible("it starts a prompt with something other than BOS")
	}
	if t.pieces != nil {
		err = t.addScores(m, tokens, types)
	} else {
		err = t.addMerges(m)
	}
	if err != nil {
		return nil, err
	}
	var names specialNames
	for _, file := range []string{tokenizerfiles.SpecialTokens, tokenizerfiles.Config} {
		if err := decodeFile("", t.files, file, &names); err != nil {
			return nil, err
		}
	}
	roles := map[string]int32{keyBOS: t.bos, keyEOS: t.eos}
	for _, token := range names.list() {
		if token.key == "pad_token" || token.key == "unk_token" {
			roles[roleKeys[token.key]] = t.idOf(token.Content)
		}
	}
	if t.pieces != nil && t.pieces.unknown != noToken {
		roles[keyUnknown] = t.pieces.unknown
	}
	for key, id := range roles {
		if id != noToken && int(id) < vocabularySize {
			m[key] = uint32(id)
		}
	}
	template, err := tokenizerfiles.ChatTemplate(t.files)
	if err == nil {
		m[keyChatTemplate] = template
	} else if !errors.Is(err, tokenizerfiles.ErrNoTemplate) {
		return nil, err
	}
	return m, nil
}

// ggufTokens drops added tokens for which the model has no row, such as Gemma's for images.
func (t *Tokenizer) ggufTokens(size int) (tokens []string, types []int32, err error) {
	for id := max(size, 0); id < t.Size(); id++ {
		if t.tokens[id] != "" && (!t.added[id] || int32(id) == t.bos || int32(id) == t.eos) {
			return nil, nil, fmt.Errorf("the tokenizer has the id %d, but the model only %d rows: use the model's own tokenizer", id, size)
		}
	}
	tokens, types = t.spellings(), slices.Repeat([]int32{normalType}, max(size, t.Size()))
	tokens = append(tokens, make([]string, len(types)-len(tokens))...)
	for _, token := range t.source.added {
		if token.LStrip || token.RStrip || token.SingleWord {
			return nil, nil, inexpressible("the added token %.40q has lstrip, rstrip or single_word", token.Content)
		}
		if tokens[token.ID], types[token.ID] = token.Content, userDefinedType; token.Special {
			types[token.ID] = controlType
		}
	}
	for id := range tokens {
		if tokens[id] == "" {
			tokens[id], types[id] = fmt.Sprintf("[PAD%d]", id), unusedType
			for t.source.vocabulary.id([]byte(tokens[id])) != noToken || slices.ContainsFunc(t.source.added, func(a AddedToken) bool { return a.Content == tokens[id] }) {
				tokens[id] += "_"
			}
		}
	}
	return tokens[:size], types[:size], nil
}

func (t *Tokenizer) addMerges(m gguf.Metadata) error {
	name, err := t.splittingName()
	if err != nil {
		return err
	}
	spellings, merges := t.spellings(), []string{}
	for _, pair := range t.merges() {
		left, right := spellings[pair.left], spellings[pair.right]
		if !strings.Contains(left, " ") && !strings.Contains(right, " ") { // no text is spelt so
			merges = append(merges, left+" "+right)
		}
	}
	m[keyModel], m[keySplitting], m[keyMerges] = "gpt2", name, merges
	return nil
}

func (t *Tokenizer) addScores(m gguf.Metadata, tokens []string, types []int32) error {
	s := t.pieces
	for b, id := range s.byteIDs {
		switch {
		case id != noToken && int(id) < len(types):
			types[id] = byteType
		case s.vocabulary.id([]byte{byte(b)}) == noToken:
			return inexpressible("it has no token for the byte 0x%02x", b)
		}
	}
	if s.unknown != noToken && int(s.unknown) < len(types) && t.added[s.unknown] {
		types[s.unknown] = unknownType
	}
	const never = -1e9
	scores := slices.Repeat([]float32{never}, max(len(tokens), t.Size()))
	for id, score := range s.scores {
		if id < len(scores) && !math.IsNaN(float64(score)) {
			scores[id] = score
		}
	}
	if s.scores == nil {
		for rank, pair := range slices.Backward(t.merges()) {
			scores[pair.joined] = -float32(rank)
		}
	}
	for id, token := range tokens {
		// llama.cpp prints the marks in an added token, so one that stands for spaces must be ordinary or have spaces.
		if types[id] == userDefinedType && strings.Contains(token, spaceMark) {
			if scores[id] != never {
				types[id] = normalType
			} else {
				tokens[id] = unmarkSpaces(token)
			}
		}
		if types[id] != normalType {
			continue
		}
		if s.splitsAtSpaces && strings.LastIndex(token, spaceMark) > 0 {
			return inexpressible("it splits text at spaces, yet has the token %.40q", token)
		}
		// Scores join any two tokens that spell a third.
		for left, right := range s.vocabulary.splits([]byte(token)) {
			if s.scores == nil && !t.added[left] && !t.added[right] && t.bpe.slot(left, right).rank == noRank {
				return inexpressible("it lacks the merge of %.40q and %.40q, which SentencePiece would have", t.tokens[left], t.tokens[right])
			}
		}
	}
	m[keyModel], m[keySplitting], m[keyScores], m[keyAddSpace] = "llama", "default", scores[:len(tokens)], s.addsSpace()
	return nil
}
