package bpe

import "github.com/minigpt-go/minigpt/internal/base/human"

// continuations has one of each kind of character that can move a cut before
// it: the classes, the line end, and the letters that finish 'll and 're.
var continuations = []string{"l", "e", "A", "1", "!", " ", "\n"}

func (t *Tokenizer) SplitPrompt(text string) (stable []int32, unstable string, err error) {
	if stable, unstable, err = t.SplitAt(AtStart, text); err != nil {
		return nil, "", err
	}
	return t.withPromptPrefix(stable), unstable, nil
}

// SplitAt is to SplitPrompt as EncodeAt is to EncodePrompt.
func (t *Tokenizer) SplitAt(place Place, text string) (stable []int32, unstable string, err error) {
	if t.isZero() {
		return nil, "", errZero
	}
	e := t.encoders.get(&t.bpe)
	defer t.encoders.put(e)
	e.ids = []int32{}
	// A stretch is held back until an added token shows that it is not the last.
	var last string
	var encodeErr error
	err = t.splitAtAdded(place, text, false,
		func(stretch string) error { last = stretch; return encodeErr },
		func(id int32) {
			if encodeErr == nil {
				encodeErr = t.encodeStretch(e, last)
			}
			e.ids, last = append(e.ids, id), ""
		})
	if err != nil {
		return nil, "", err
	}
	pieces, err := t.stablePreTokens(last)
	if err != nil {
		return nil, "", err
	}
	for _, piece := range pieces {
		if err := e.encodePiece(piece); err != nil {
			return nil, "", err
		}
		last = last[len(piece):]
	}
	return e.ids, last, nil
}

// stablePreTokens returns the pre-tokens, short of the last, that text starts
// with however it goes on.
func (t *Tokenizer) stablePreTokens(text string) ([]string, error) {
	text = text[:human.WholeCharacters(text)] // the rest could become any kind of character
	stable, err := appendPreTokens(nil, text, t.splitters)
	if err != nil || len(stable) == 0 {
		return nil, err
	}
	stable = stable[:len(stable)-1]
	var longer []string
	for _, more := range continuations {
		if longer, err = appendPreTokens(longer[:0], text+more, t.splitters); err != nil {
			return nil, err
		}
		same := 0
		for same < len(stable) && stable[same] == longer[same] {
			same++
		}
		stable = stable[:same]
	}
	return stable, nil
}

func appendPreTokens(pieces []string, text string, splitters []splitter) ([]string, error) {
	if len(splitters) == 0 {
		return append(pieces, text), nil
	}
	err := splitters[0].split(text, func(piece string) (err error) {
		pieces, err = appendPreTokens(pieces, piece, splitters[1:])
		return err
	})
	return pieces, err
}
