package bpe

import "slices"

// build checks a definition and makes a Tokenizer of it, as yet without BOS, EOS or files.
func (d *definition) build() (*Tokenizer, error) {
	if d.vocabulary == nil || d.vocabulary.size() == 0 {
		return nil, damaged("it has no vocabulary")
	}
	loadClasses()
	t := &Tokenizer{bos: noToken, eos: noToken, source: d}
	steps := []func(*definition) error{t.setNormalizer, t.setSplitters, checkDecoder, t.setTokens, t.setAddedTokens, t.setPromptPrefix}
	if d.isSentencePiece() {
		steps = []func(*definition) error{t.setSentencePiece, t.setTokens, t.setAddedTokens, t.setPromptPrefix, t.finishSentencePiece}
	}
	for _, step := range steps {
		if err := step(d); err != nil {
			return nil, err
		}
	}
	t.bpe = newBPE(d.vocabulary, d.merges, d.firstMergeCounts)
	t.bpe.pieces, d.merges, d.spans = t.pieces, nil, nil
	if d.ignoreMerges {
		t.bpe.wholeTokens = d.vocabulary
	}
	return t, nil
}

func (t *Tokenizer) setTokens(d *definition) error {
	v := d.vocabulary
	bytes, ends := make([]byte, 0, len(v.spellings)), make([]int, v.size())
	highest, unspell := int32(0), appendUnspelled
	if t.pieces != nil {
		unspell = appendText
	}
	for i, entry := range v.entries {
		bytes = unspell(bytes, v.spelling(i))
		ends[i], highest = len(bytes), max(highest, entry.id)
	}
	// Gaps are allowed, but must not let a small file claim much memory.
	if int(highest) >= 2*v.size()+1<<16 {
		return damaged("it has the id %d but only %d tokens", highest, v.size())
	}
	t.tokens = make([]string, highest+1, int(highest)+1+len(d.added))
	all, start := string(bytes), 0
	for i, entry := range v.entries {
		if t.tokens[entry.id] != "" {
			return damaged("two tokens have the id %d", entry.id)
		}
		t.tokens[entry.id], start = all[start:ends[i]], ends[i]
	}
	return nil
}

// setAddedTokens insists on the ids that the reference would assign, whatever
// the file says: that of the same token in the vocabulary, or else the next.
func (t *Tokenizer) setAddedTokens(d *definition) error {
	t.added = make([]bool, len(t.tokens)+len(d.added))
	seen := make(map[string]bool, len(d.added))
	next := int32(d.vocabulary.size())
	var raw, normalised []AddedToken
	for _, token := range d.added {
		id := d.vocabulary.id([]byte(token.Content))
		inVocabulary := id != noToken
		if !inVocabulary {
			id = next
			next++
		}
		existing, taken := t.Token(id)
		text := token.Content
		if t.pieces != nil {
			text = unmarkSpaces(text)
		}
		switch {
		case token.Content == "" || len(token.Content) > maxAddedTokenBytes:
			return damaged("added token %d does not have 1 to %d bytes", token.ID, maxAddedTokenBytes)
		case seen[token.Content]:
			return damaged("the added token %.40q appears twice", token.Content)
		case token.ID != id:
			return damaged("the added token %.40q has the id %d in place of %d", token.Content, token.ID, id)
		case taken && !inVocabulary:
			return damaged("two tokens have the id %d", id)
		case taken && existing != text:
			return unsupported("an added token (%.40q) that is also the spelling of other bytes", token.Content)
		}
		if int(id) == len(t.tokens) {
			t.tokens = append(t.tokens, "")
		}
		seen[token.Content], t.tokens[id], t.added[id] = true, text, true
		if !token.Normalized {
			raw = append(raw, token)
			continue
		}
		if t.nfc {
			token.Content = toNFC(token.Content)
		} else if t.pieces != nil {
			token.Content = t.pieces.normalise(token.Content, AtStart, true)
		}
		normalised = append(normalised, token)
	}
	t.rawAdded, t.normalisedAdded = newAddedSet(raw), newAddedSet(normalised)
	return nil
}

// idOf returns the token with this text, or noToken. Added tokens come first.
func (t *Tokenizer) idOf(text string) int32 {
	for _, token := range t.source.added {
		if token.Content == text {
			return token.ID
		}
	}
	if t.pieces != nil {
		return t.source.vocabulary.id([]byte(text))
	}
	if text == "" {
		return noToken
	}
	return int32(slices.Index(t.tokens, text))
}
