package bpe

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

// piecesFile is a tokenizer.json like Llama 2's, whose tokens are the commonest short runs of a text, across spaces too.
var piecesFile = sync.OnceValue(func() string {
	counts, text := map[string]int{}, []rune(markSpaces(mixedText(20, 30_000)))
	for i := range len(text) - 4 {
		for n := 1; n <= 4; n++ {
			counts[string(text[i:i+n])]++
		}
	}
	metadata := scoredMetadata()
	tokens, _ := metadata[keyTokens].([]string)
	types, _ := metadata[keyTypes].([]int32)
	common := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], len(a)-len(b), cmp.Compare(a, b)) })
	tokens, types = append(tokens[:259], common[:1500]...), append(types[:259], slices.Repeat([]int32{normalType}, 1500)...)
	scores := make([]float32, len(tokens))
	for id := range scores {
		scores[id] = -float32(id)
	}
	return must(FromGGUF(gguf.Metadata{keyModel: "llama", keyTokens: tokens, keyTypes: types, keyScores: scores})).Definition()
})

func metaspace(scheme string, split bool) object {
	return object{"type": "Metaspace", "replacement": spaceMark, "prepend_scheme": scheme, "split": split}
}

// piecesVariants are tokenizer.json files by name.
var piecesVariants = sync.OnceValue(func() map[string]string {
	fancy := []AddedToken{
		{Content: "<n>", Normalized: true}, {Content: "a the", Normalized: true}, {Content: "<l>", LStrip: true},
		{Content: "<r>", RStrip: true, Normalized: true}, {Content: "▁<p>", Special: true},
	}
	gemma := object{
		"normalizer":    json.RawMessage(markJSON),
		"pre_tokenizer": object{"type": "Split", "pattern": object{"String": " "}, "behavior": "MergedWithPrevious", "invert": false},
		"decoder":       json.RawMessage(`{"type": "Sequence", "decoders": [` + unmarkJSON + "]}"),
	}
	first := object{"normalizer": nil, "pre_tokenizer": metaspace("first", false)}
	variants := map[string]string{}
	for name, v := range map[string]struct {
		settings, model object
		added           []AddedToken
	}{
		"legacy":       {},
		"legacy added": {added: fancy},
		"first":        {settings: first},
		"first added":  {settings: first, added: fancy},
		"always":       {settings: object{"normalizer": nil, "pre_tokenizer": metaspace("always", false)}, added: fancy},
		"never":        {settings: object{"normalizer": nil, "pre_tokenizer": metaspace("never", false), "decoder": gemma["decoder"]}},
		"split":        {settings: object{"normalizer": nil, "pre_tokenizer": metaspace("always", true)}},
		"gemma":        {settings: gemma, added: []AddedToken{{Content: "\n"}, {Content: "\n\n"}, {Content: "▁▁"}}},
		"fused":        {settings: first, model: object{"byte_fallback": false}},
		"unfused":      {settings: first, model: object{"byte_fallback": false, "fuse_unk": false}},
	} {
		var file object
		_ = json.Unmarshal([]byte(piecesFile()), &file)
		model, _ := file["model"].(object)
		maps.Copy(file, v.settings)
		maps.Copy(model, v.model)
		base := must(parse(piecesFile()))
		added, next := base.AddedTokens(), int32(base.Size())
		for _, token := range v.added {
			if token.ID = base.idOf(token.Content); token.ID == noToken {
				token.ID, next = next, next+1
			}
			added = append(added, token)
		}
		file["added_tokens"] = added
		variants[name] = toJSON(file)
	}
	return variants
})

var piecesExtras = []string{"<s>", "</s>", "<n>", "a the", "<l>", "<r>", "▁<p>", spaceMark, "<0x41>"}

func piecesTexts() []string {
	texts := []string{"", " ", "a", " a", "  a", "▁a", "<s>a", "<s> a", "a<s></s>b ", "<n>a", " <l>a", "<r> a", "\n", mixedText(21, 30_000, piecesExtras...)}
	for seed := range uint64(200) {
		texts = append(texts, mixedText(seed, 12, piecesExtras...))
	}
	return texts
}

func TestSentencePieceEqualsTheReference(t *testing.T) {
	testenv.Python(t)
	for name, file := range piecesVariants() {
		t.Run(name, func(t *testing.T) {
			dir, texts := folderOf(t, map[string]string{tokenizerfiles.Main: file}), piecesTexts()
			if name == "first" {
				texts = append(texts, mixedText(22, 600_000)) // in parallel
			}
			tok := must(Open(dir))
			want := checkReference(t, tok, texts, dir)
			for i, ids := range want.IDs {
				// The reference decodes a normalised token with the space that it is matched with.
				if got := must(tok.Decode(ids)); got != want.Decoded[i] && name != "legacy added" {
					t.Errorf("decoded %.60q, want %.60q", got, want.Decoded[i])
				}
			}
		})
	}
}

func TestLlamasClassReplacesTheRulesOfTheFile(t *testing.T) {
	for config, want := range map[string]string{
		`{"tokenizer_class": "PreTrainedTokenizerFast"}`:                                      "  a<s> b",
		`{"tokenizer_class": "LlamaTokenizer", "legacy": false, "add_prefix_space": null}`:    " a<s>b",
		`{"tokenizer_class": "LlamaTokenizerFast", "legacy": true, "add_prefix_space": true}`: " a<s> b",
		`{"tokenizer_class": "LlamaTokenizer", "add_prefix_space": false}`:                    " a<s>b",
	} {
		t.Run("", func(t *testing.T) {
			dir := folderOf(t, map[string]string{tokenizerfiles.Main: piecesFile(), tokenizerfiles.Config: config})
			tok := must(Open(dir))
			for _, tok := range []*Tokenizer{tok, must(parse(tok.Definition()))} {
				if got := must(tok.Join(must(tok.Encode(" a<s>b")))); got != want {
					t.Errorf("%s: got %q, want %q", config, got, want)
				}
			}
			testenv.Python(t)
			checkReference(t, tok, piecesTexts(), "--auto", "--bare", dir)
		})
	}
}

func TestSentencePieceCutsChangeNoID(t *testing.T) {
	text := mixedText(23, 20_000, piecesExtras...)
	for name, file := range piecesVariants() {
		tok := must(parse(file))
		for _, plain := range []bool{false, true} {
			var got []int32
			rest, cuts := text, 0
			for cut := tok.LastCut(rest); cut > 0; cut = tok.LastCut(rest) {
				got, rest, cuts = append(must(tok.EncodeAt(WithinText, rest[cut:], plain)), got...), rest[:cut], cuts+1
			}
			checkIDs(t, tok, append(must(tok.EncodeAt(AtStart, rest, plain)), got...), must(tok.EncodeAt(AtStart, text, plain)))
			if cuts < 20 {
				t.Errorf("%s has only %d cuts", name, cuts)
			}
		}
		// Words are a short cut: merging the whole text at once is the rule.
		plain := " " + mixedText(24, 20_000)
		if name != "split" && len(tok.AddedTokens()) == 3 {
			checkIDs(t, tok, must(tok.EncodeAt(WithinText, plain, true)), must((&merger{bpe: &tok.bpe}).appendIDs(nil, unmarkSpaces(plain))))
		}
	}
	if tok := must(parse(piecesVariants()["gemma"])); tok.LastCut(strings.Repeat("中文中文\n", 100)) == 0 {
		t.Error("lines without spaces have no cut")
	}
}

func TestSentencePieceKeepsAnyBytesAndSplitsPrompts(t *testing.T) {
	tok := must(parse(piecesFile()))
	text := strings.ReplaceAll(mixedText(25, 1500), "!?", "\xe4\xb8\xff")
	whole := must(tok.EncodePrompt(text))
	if got := must(tok.Decode(whole[1:])); got != text || utf8.ValidString(text) {
		t.Errorf("decoded %.60q", got)
	}
	for end := 1; end < len(text); end++ {
		stable, unstable, err := tok.SplitPrompt(text[:end])
		if err != nil || !slices.Equal(stable, whole[:len(stable)]) || must(tok.Join(stable[1:]))+unstable != " "+text[:end] || unstable == "" {
			t.Fatalf("the first %d bytes leave %q, %v", end, unstable, err)
		}
	}
}

func TestSentencePieceTakesAChatTemplateAndGoesThroughGGUF(t *testing.T) {
	text := mixedText(26, 20_000, "<|im_end|>")
	for _, name := range []string{"legacy", "gemma"} {
		base := must(Open(folderOf(t, map[string]string{tokenizerfiles.Main: piecesVariants()[name]})))
		tok := must(base.WithChat("{{ 1 }}", "<|im_end|>"))
		checkIDs(t, tok, must(tok.Encode("<|im_end|>")), []int32{int32(base.Size())})
		checkIDs(t, tok, must(must(FromGGUF(must(tok.GGUF(2000)))).EncodePrompt(text)), must(tok.EncodePrompt(text)))
	}
	for name, want := range map[string]string{"fused": "no token for the byte", "split": "splits text at spaces"} {
		_, err := must(Open(folderOf(t, map[string]string{tokenizerfiles.Main: piecesVariants()[name]}))).GGUF(2000)
		checkError(t, err, want)
	}
}

func TestOtherSentencePieceRulesAreRefusedByName(t *testing.T) {
	for want, change := range map[string][2]string{
		"NFKC":          {prependJSON, `{"type": "NFKC"}`},
		"Digits":        {`"pre_tokenizer": null`, `"pre_tokenizer": {"type": "Digits"}`},
		"sometimes":     {`"pre_tokenizer": null`, `"pre_tokenizer": ` + toJSON(metaspace("sometimes", false))},
		"Strip":         {`"stop": 0`, `"stop": 1`},
		"ignore_merges": {`"ignore_merges": false`, `"ignore_merges": true`},
		"unk_token":     {`"unk_token": "<unk>"`, `"unk_token": "<none>"`},
	} {
		_, err := parse(strings.Replace(piecesFile(), change[0], change[1], 1))
		checkError(t, err, want)
	}
}
