package bpe

import (
	"runtime"
	"strings"
	"testing"
)

const smallFile = `{"version": "1.0", "truncation": null, "padding": null,
"added_tokens": [{"id": 4, "content": "<s>", "special": true}],
"normalizer": null, "pre_tokenizer": {"type": "ByteLevel"}, "post_processor": null, "decoder": null,
"model": {"type": "BPE", "dropout": null, "vocab": {"a": 0, "b": 1, "ab": 2, "\u0120": 3}, "merges": ["a b"]}}`

func before(preTokenizer string) string {
	return `{"type": "Sequence", "pretokenizers": [` + preTokenizer + `, {"type": "ByteLevel"}]}`
}

func template(single string) string {
	return `"post_processor": {"type": "TemplateProcessing", "single": [` + single +
		`], "special_tokens": {"<s>": {"ids": [4]}, "far": {"ids": [99]}}}`
}

// badEdits each turn smallFile into one that is refused.
var badEdits = []struct{ old, new, want string }{
	{`"1.0"`, `"2.0"`, `version "2.0"`},
	{`"padding": null`, `"novelty": true`, "novelty"},
	{`"normalizer": null`, `"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "NFKC"}]}`, "NFKC"},
	{`"normalizer": null`, `"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "_"}`, "Replace"},
	{`"decoder": null`, `"decoder": {"type": "ByteFallback"}`, "ByteFallback"},
	{`{"type": "ByteLevel"}`, `{"type": "Metaspace"}`, "Metaspace"},
	{`{"type": "ByteLevel"}`, `null`, "without the ByteLevel"},
	{`{"type": "ByteLevel"}`, `{"type": "ByteLevel", "add_prefix_space": true}`, "add_prefix_space"},
	{`{"type": "ByteLevel"}`, before(`{"type": "ByteLevel"}`), "after ByteLevel"},
	{`{"type": "ByteLevel"}`, before(`{"type": "Split", "pattern": {"Regex": "a"}, "behavior": "Removed", "invert": true}`), "Removed"},
	{`{"type": "ByteLevel"}`, before(`{"type": "Split", "behavior": "Isolated"}`), "no pattern"},
	{`{"type": "ByteLevel"}`, before(strings.Repeat(`{"type": "Digits"},`, 16) + "null"), "more than 16"},
	{`"post_processor": null`, `"post_processor": {"type": "RobertaProcessing"}`, "RobertaProcessing"},
	{`"post_processor": null`, template(`{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<s>"}}`), "after the text"},
	{`"post_processor": null`, template(`{"Sequence": {"id": "A"}}, {"Sequence": {"id": "A"}}`), "repeats"},
	{`"post_processor": null`, template(`{"SpecialToken": {"id": "far"}}, {"Sequence": {"id": "A"}}`), `"far"`},
	{`"BPE"`, `"WordPiece"`, "WordPiece"},
	{`"type": "BPE"`, `"vocab": [["a", 0.5]]`, "Unigram"},
	{`, "merges": ["a b"]`, ``, "without merges"},
	{`"dropout": null`, `"dropout": 0.1`, "dropout"},
	{`"dropout": null`, `"byte_fallback": true`, "byte_fallback"},
	{`"dropout": null`, `"end_of_word_suffix": "</w>"`, "end_of_word_suffix"},
	{`"id": 4, "content": "<s>"`, `"id": 3, "content": "Ġ"`, "spelling of other bytes"},

	{`"ab": 2`, `"ab": 99999999999999999999`, "an id from 0"},
	{`"ab": 2`, `"ab": -1`, "an id from 0"},
	{`"ab": 2`, `"ab": 2.5`, "expected at byte"},
	{`"ab": 2`, `"ab": 2000000`, "only 4 tokens"},
	{`"ab": 2`, `"ab": 1`, "two tokens have the id 1"},
	{`"ab": 2`, `"ab": 4`, "two tokens have the id 4"},
	{`"ab": 2`, `"a": 2`, `"a" appears twice`},
	{`"ab": 2`, `"": 2`, "empty token"},
	{`"ab": 2`, `"\q": 2`, "bad escape"},
	{`\u0120`, "\xff", "not UTF-8"},
	{`"a b"`, `"b a"`, "not in the vocabulary"},
	{`"a b"`, `"ab"`, "not in the vocabulary"},
	{`"a b"`, `["a", "b", "c"]`, "expected at byte"},
	{`"id": 4`, `"id": 2000000000`, "in place of 4"},
	{`"id": 4`, `"id": 1e30`, "not valid"},
	{`"<s>"`, `""`, "1 to 1024 bytes"},
	{`"<s>"`, `"` + strings.Repeat("s", 1025) + `"`, "1 to 1024 bytes"},
	{`true}]`, `true}, {"id": 5, "content": "<s>"}]`, "appears twice"},
	{`"padding": null`, `"decoder": null`, "appears twice"},
	{`"decoder": null`, `"decoder": ` + strings.Repeat("[", 20_000), "not valid"},
	{`"decoder": null`, `"decoder": [` + strings.Repeat("0,", 1<<20) + "0]", "over the limit"},
	{`]}}`, `]}} x`, "the end is expected"},
	{smallFile, `{}`, "no vocabulary"},
}

func TestBadFilesAreRefusedByNameAndCheaply(t *testing.T) {
	good := must(parse(smallFile))
	checkIDs(t, good, must(good.Encode("ab a<s>")), []int32{2, 3, 0, 4})
	for _, edit := range badEdits {
		text := strings.Replace(smallFile, edit.old, edit.new, 1)
		var start, end runtime.MemStats
		runtime.ReadMemStats(&start)
		_, err := parse(text)
		runtime.ReadMemStats(&end)
		checkError(t, err, edit.want)
		if allocated := end.TotalAlloc - start.TotalAlloc; allocated > 4<<20 {
			t.Errorf("%v: after allocating %d bytes", err, allocated)
		}
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	for n := range len(smallFile) {
		_, err := parse(smallFile[:n])
		checkError(t, err, "cut short")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(smallFile, "ab a<s>")
	for _, edit := range badEdits {
		if len(edit.new) < 1000 {
			f.Add(strings.Replace(smallFile, edit.old, edit.new, 1), "ab")
		}
	}
	g := readGolden(f)
	for name := range g.Variants {
		f.Add(toJSON(g.file(name)), "a  <l> <r> e\u0301 12<s>\xff")
	}
	f.Fuzz(func(t *testing.T, file, text string) {
		tok, err := parse(file)
		if err != nil {
			if message := err.Error(); len(message) > 2000 || strings.ContainsAny(message, "\n\x1b") {
				t.Fatalf("the error is not one short line: %q", message)
			}
			return
		}
		if ids, err := tok.EncodePrompt(text); err == nil {
			must(tok.Decode(ids))
		}
		if stable, _, err := tok.SplitPrompt(text); err == nil {
			must(tok.Decode(stable))
		}
	})
}
