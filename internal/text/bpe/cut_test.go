package bpe

import (
	"slices"
	"strings"
	"testing"
)

func TestACutChangesNoID(t *testing.T) {
	added := []AddedToken{
		{Content: "a the"}, {Content: "The", RStrip: true}, {Content: " return", SingleWord: true}, {Content: "//", LStrip: true},
		{Content: "é.", Normalized: true}, {Content: "12,", Special: true},
	}
	text := mixedText(1, 40_000, "a the", "e\u0301.", "12,", "\u0958\n", "The  ", "=\u0338")
	// Pre-tokens show every wrong cut, where ids would need the right merges.
	whole := func(tok *Tokenizer, text string) (parts []string) {
		_ = tok.splitAtAdded(AtStart, text, true, func(stretch string) (err error) {
			parts, err = appendPreTokens(parts, stretch, tok.splitters)
			return err
		}, func(id int32) { parts = append(parts, "added "+added[id].Content) })
		return parts
	}
	for name, splitters := range map[string][]splitter{
		"gpt2": {handSplitters[gpt2Pattern]}, "llama3": {handSplitters[llama3Pattern]}, "qwen2": {handSplitters[qwen2Pattern]},
		"digits first": {digitSplitter(false), handSplitters[gpt2Pattern]},
	} {
		for _, fancy := range []bool{false, true} {
			tok := &Tokenizer{splitters: splitters, nfc: fancy}
			for i := range added {
				added[i].ID = int32(i)
			}
			if fancy {
				tok.rawAdded, tok.normalisedAdded = newAddedSet(slices.Concat(added[:4], added[5:])), newAddedSet(added[4:5])
			}
			var parts []string
			rest := text
			for cut := tok.LastCut(rest); cut > 0; cut = tok.LastCut(rest) {
				parts, rest = append(parts, text[cut:len(rest)]), text[:cut]
			}
			got := whole(tok, rest)
			for _, part := range slices.Backward(parts) {
				got = append(got, whole(tok, part)...)
			}
			if !slices.Equal(got, whole(tok, text)) || len(parts) < len(text)/100 {
				t.Errorf("%s, with NFC and added tokens %t: %d cuts are too few, or change the pre-tokens", name, fancy, len(parts))
			}
		}
	}
}

func TestWhereTextCanBeCut(t *testing.T) {
	tok := trained(t, 257)
	for text, want := range map[string]bool{"日本語。": true, "12,": true, "a": false, " ": false} {
		if got := tok.LastCut(strings.Repeat(text, 500)) > 0; got != want {
			t.Errorf("%q: cut is %t", text, got)
		}
	}
	tok.splitters = append(tok.splitters, splitter{pattern: must(compilePattern(`a b`))})
	if cut := tok.LastCut(strings.Repeat("a b ", 500)); cut != 0 {
		t.Errorf("an unknown pattern is cut at %d", cut)
	}
}
