package bpe

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"
)

// spaceMark is how a SentencePiece vocabulary spells a space.
const spaceMark = "▁"

// Place says what comes before a text. It decides whether a SentencePiece
// tokenizer puts a space in front, and means nothing to a byte-level one.
type Place int

// The places of a text.
const (
	AtStart    Place = iota
	AfterAdded       // after an added token
	WithinText
)

// sentencePiece is the rules of a tokenizer that merges characters, not bytes.
// Its pre-tokens and tokens hold plain spaces; only spellings have the mark.
type sentencePiece struct {
	prepends, replaces bool   // what the normalizer does
	scheme             string // Metaspace's prepend_scheme, or ""
	splitsAtSpaces     bool
	strips             bool // decoding drops a leading space

	vocabulary  *vocabulary
	byteIDs     [256]int32 // of <0x00> and its like
	unknown     int32
	fuseUnknown bool
	scores      []float32 // by id, if they take the place of merges; NaN where nothing may merge into a token

	// joins says whether a token may span two bytes. Cutting text where none can
	// changes no id, and makes words of it that can be cached.
	joins [256][256]bool
	added addedSet // with plain spaces, for finding cuts
	// cutsBesideAdded says that an added token has no effect on the text beside it.
	cutsBesideAdded bool
}

func markSpaces(text string) string   { return strings.ReplaceAll(text, " ", spaceMark) }
func unmarkSpaces(text string) string { return strings.ReplaceAll(text, spaceMark, " ") }

func byteSpelling(b int) string { return fmt.Sprintf("<0x%02X>", b) }

func (c *component) hasPattern(text string) bool {
	return c.Pattern.String != nil && *c.Pattern.String == text
}

// isSentencePiece goes by what becomes of spaces.
func (d *definition) isSentencePiece() bool {
	marks := false
	for _, step := range append(d.normalizer.steps(), d.preTokenizer.steps()...) {
		if step.Type == "ByteLevel" {
			return false
		}
		marks = marks || step.Type == "Metaspace" || step.Type == "Replace" && step.Content == spaceMark
	}
	return marks
}

func (t *Tokenizer) setSentencePiece(d *definition) error {
	s := &sentencePiece{vocabulary: d.vocabulary, unknown: noToken, fuseUnknown: d.fuseUnknown, scores: d.scores}
	t.pieces, t.splitters = s, []splitter{{next: s.nextWord}}
	for b := range s.byteIDs {
		if s.byteIDs[b] = noToken; d.byteFallback {
			s.byteIDs[b] = d.vocabulary.id([]byte(byteSpelling(b)))
		}
	}
	if d.unknown != nil {
		if s.unknown = d.vocabulary.id([]byte(*d.unknown)); s.unknown == noToken {
			return damaged("its unk_token %.40q is not in the vocabulary", *d.unknown)
		}
	}
	switch {
	case d.ignoreMerges:
		return unsupported("ignore_merges in a SentencePiece tokenizer")
	case d.vocabulary.id([]byte(spaceMark)) == noToken:
		return unsupported("a SentencePiece (Metaspace) vocabulary without %s", spaceMark)
	}
	return cmp.Or(s.readNormalizer(d.normalizer), s.readPreTokenizer(d.preTokenizer), s.readDecoder(d.decoder))
}

func (s *sentencePiece) readNormalizer(normalizer *component) error {
	for _, step := range normalizer.steps() {
		switch {
		case step.Type == "Prepend" && step.Prepend == spaceMark && !s.prepends:
			s.prepends = true
		case step.Type == "Replace" && step.hasPattern(" ") && step.Content == spaceMark:
			s.replaces = true
		default:
			return unsupported("the normalizer %.40q, as this SentencePiece tokenizer has it,", step.Type)
		}
	}
	return nil
}

func (s *sentencePiece) readPreTokenizer(preTokenizer *component) error {
	for _, step := range preTokenizer.steps() {
		switch {
		case step.Type == "Split" && step.hasPattern(" ") && !step.Invert && (s.replaces || s.scheme != ""): // Gemma's: no space is left to split at
		case step.Type == "Metaspace" && step.Replacement == spaceMark && s.scheme == "":
			s.scheme, s.splitsAtSpaces = step.prependScheme(), step.Split == nil || *step.Split
			if s.scheme != "always" && s.scheme != "first" && s.scheme != "never" {
				return unsupported("the prepend_scheme %.40q", s.scheme)
			}
		default:
			return unsupported("the pre-tokenizer %.40q, as this SentencePiece tokenizer has it,", step.Type)
		}
	}
	return nil
}

func (c *component) prependScheme() string {
	if c.AddPrefixSpace != nil && !*c.AddPrefixSpace {
		return "never"
	}
	return cmp.Or(c.PrependScheme, "always")
}

func (s *sentencePiece) readDecoder(decoder *component) error {
	fused := false
	for _, step := range decoder.steps() {
		switch {
		case step.Type == "ByteFallback", step.Type == "Replace" && step.hasPattern(spaceMark) && step.Content == " ":
		case step.Type == "Fuse":
			fused = true
		case step.Type == "Strip" && fused && step.Content == " " && step.Start <= 1 && step.Stop == 0 && !s.strips:
			s.strips = step.Start == 1
		case step.Type == "Metaspace" && step.Replacement == spaceMark && !s.strips:
			s.strips = step.prependScheme() != "never"
		default:
			return unsupported("the decoder %.40q, as this SentencePiece tokenizer has it,", step.Type)
		}
	}
	return nil
}

// addsSpace reports whether a space goes before a text.
func (s *sentencePiece) addsSpace() bool {
	return s.prepends || s.scheme == "always" || s.scheme == "first"
}

// normalise is what comes before the search for normalised added tokens. Spaces
// need marks only if there are such tokens.
func (s *sentencePiece) normalise(text string, place Place, marks bool) string {
	if marks && s.replaces {
		text = markSpaces(text)
	}
	switch {
	case !s.prepends || text == "" || place == WithinText:
		return text
	case marks:
		return spaceMark + text
	}
	return " " + text
}

// prepare is what comes after that search.
func (s *sentencePiece) prepare(text string, place Place) string {
	text = unmarkSpaces(text)
	if text != "" && text[0] != ' ' && (s.scheme == "always" && place != WithinText || s.scheme == "first" && place == AtStart) {
		return " " + text
	}
	return text
}

// appendText appends what a token spells, unless it is a byte's.
func appendText(dst, spelling []byte) []byte {
	for i := 0; i < len(spelling); i++ {
		if rest := spelling[i:]; len(rest) >= len(spaceMark) && string(rest[:len(spaceMark)]) == spaceMark {
			dst, i = append(dst, ' '), i+len(spaceMark)-1
		} else {
			dst = append(dst, spelling[i])
		}
	}
	return dst
}

// finishSentencePiece finds where text may be cut, once the tokens are known.
func (t *Tokenizer) finishSentencePiece(d *definition) error {
	s := t.pieces
	complete := true // whether no text is unknown
	for b, id := range s.byteIDs {
		if id != noToken {
			t.tokens[id] = string([]byte{byte(b)})
		} else if b != ' ' && s.vocabulary.id([]byte{byte(b)}) == noToken {
			complete = false
		}
	}
	for _, token := range t.tokens {
		for i := 1; i < len(token); i++ {
			s.joins[token[i-1]][token[i]] = true
		}
	}
	for _, m := range d.merges {
		if m.left == s.unknown || m.right == s.unknown {
			return unsupported("a merge of the unknown token")
		}
		left, right := t.tokens[m.left], t.tokens[m.right]
		s.joins[left[len(left)-1]][right[0]] = true // which differs from the above for a byte's token
	}
	for first := range s.joins {
		for second := range s.joins[first] {
			// Unknown characters fuse, so then only a space is sure to start a word.
			if !utf8.RuneStart(byte(second)) || !complete && second != ' ' {
				s.joins[first][second] = true
			}
		}
		s.joins[first][' '] = s.joins[first][' '] && !s.splitsAtSpaces
	}
	added := t.AddedTokens()
	s.cutsBesideAdded = !s.addsSpace()
	for i, token := range added {
		added[i].Content = unmarkSpaces(token.Content)
		s.cutsBesideAdded = s.cutsBesideAdded && !token.LStrip && !token.RStrip && !token.SingleWord
	}
	s.added = newAddedSet(added)
	return nil
}

// nextWord returns the first place in text that no token spans.
func (s *sentencePiece) nextWord(text string) int {
	for i := 1; i < len(text); i++ {
		if !s.joins[text[i-1]][text[i]] {
			return i
		}
	}
	return len(text)
}

// cutIntoParts is cutAtWordEnds for prepared text.
func (s *sentencePiece) cutIntoParts(text string, size int) (parts []string) {
	for len(text) > size {
		n := size + s.nextWord(text[size:])
		parts, text = append(parts, text[:n]), text[n:]
	}
	return append(parts, text)
}

func (s *sentencePiece) cutsBetween(before, after string) bool {
	before, after = unmarkSpaces(before), unmarkSpaces(after)
	if s.joins[before[len(before)-1]][after[0]] {
		return false
	}
	if s.cutsBesideAdded {
		return !s.added.reaches(before, after, 1)
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	return !isSpace(last) && !s.added.touches(before, after)
}
