package repl

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

// openTextBytes is how much text may be encoded again for each turn before some is settled.
const openTextBytes = 512

// settledText is the beginning of a completion, whose ids no later turn can change.
// Encoding only what follows keeps a turn's cost from growing with the text.
type settledText struct {
	ids []int32
	// rest is the text from there to the end of the first turns.
	rest  string
	turns int
}

// openText is textWith, less what is settled.
func (c *conversation) openText(input string) string {
	if c.settled.turns > len(c.turns) { // they were taken back
		c.seen, c.settled = slices.Concat(c.settled.ids, c.seen), settledText{}
	}
	return joinTurns(c.settled.rest, c.turns[c.settled.turns:], input)
}

// encodeOpen returns the ids of the open text, which starts the prompt if nothing is settled.
func (c *conversation) encodeOpen(text string) ([]int32, error) {
	if len(c.settled.ids) == 0 {
		return c.tokenizer.EncodePrompt(text)
	}
	return (*bpe.Tokenizer)(c.tokenizer).EncodeAt(bpe.WithinText, text, false)
}

// splitOpen is encodeOpen for healing.
func (c *conversation) splitOpen(text string) (stable []int32, unstable string, err error) {
	if len(c.settled.ids) == 0 {
		return c.tokenizer.SplitPrompt(text)
	}
	return (*bpe.Tokenizer)(c.tokenizer).SplitAt(bpe.WithinText, text)
}

// textPrompt returns the whole text's ids, given the open text's. They are
// valid until the next call.
func (c *conversation) textPrompt(encoded []int32) []int32 {
	ids := append(c.settled.ids, c.reuseTokens(encoded)...)
	c.settled.ids = ids[:len(c.settled.ids)]
	return ids
}

// settle moves the start of the open text to a late place where both the tokenizer
// and the tokens already seen have a boundary.
func (c *conversation) settle() {
	text := c.openText("")
	if len(text) < openTextBytes {
		return
	}
	cut := (*bpe.Tokenizer)(c.tokenizer).LastCut(text)
	if cut == 0 {
		return
	}
	whole, wholeErr := c.encodeOpen(text)
	rest, restErr := (*bpe.Tokenizer)(c.tokenizer).EncodeAt(bpe.WithinText, text[cut:], false)
	if wholeErr != nil || restErr != nil {
		return
	}
	// LastCut knows nothing of special tokens, and may have cut one or stopped before one.
	at := len(whole) - len(rest)
	if at <= 0 || !slices.Equal(whole[at:], rest) || c.tokenizer.IsAdded(rest[0]) {
		return
	}
	if count, matched := c.matchSeen(whole[:at]); matched == at {
		c.settled = settledText{append(c.settled.ids, c.seen[:count]...), text[cut:], len(c.turns)}
		c.seen = c.seen[count:]
	}
}
