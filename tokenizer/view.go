package tokenizer

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/text/chat/tokenview"
)

func init() {
	tokenview.Of = func(tokenizer any) (files map[string]string, specials []tokenview.Special) {
		t := tokenizer.(*Tokenizer)
		for _, token := range slices.Concat(t.rawAdded.tokens, t.normalisedAdded.tokens) {
			if token.Special {
				specials = append(specials, tokenview.Special{ID: token.ID, Text: token.Content, LStrip: token.LStrip, RStrip: token.RStrip})
			}
		}
		return t.files, specials
	}
}
