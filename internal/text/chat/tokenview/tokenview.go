// Package tokenview shows chat templates the parts of a tokenizer that are not public.
package tokenview

// Special is a token that only a template may write.
type Special struct {
	ID   int32
	Text string
	// LStrip and RStrip say that it swallows the white space before or after it.
	LStrip, RStrip bool
}

// Of returns the files of a *tokenizer.Tokenizer, which must not be changed, and
// its special tokens. Package tokenizer sets it.
var Of func(tokenizer any) (files map[string]string, specials []Special)
