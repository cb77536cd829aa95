package bpe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

// The pre-tokenizer is GPT-2's, so that a reader which goes by the model's
// type, and not by this file, splits text in the same way.
const trainedHeader = `{
  "version": "1.0",
  "truncation": null,
  "padding": null,
  "added_tokens": [
    {"id": %d, "content": %q, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true}
  ],
  "normalizer": null,
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
  "post_processor": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true},
  "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
  "model": {
    "type": "BPE",
    "dropout": null,
    "unk_token": null,
    "continuing_subword_prefix": null,
    "end_of_word_suffix": null,
    "fuse_unk": false,
    "byte_fallback": false,
    "ignore_merges": false,
    "vocab": {
`

// trainedJSON is the tokenizer.json of the 256 bytes, a token for each merge, and endOfText.
func trainedJSON(merges []merge) string {
	spellings := make([]string, 0, 256+len(merges))
	for _, r := range runeOfByte {
		spellings = append(spellings, string(r))
	}
	for _, m := range merges {
		spellings = append(spellings, spellings[m.left]+spellings[m.right])
	}
	// A spelling has only printable characters, which Go and JSON quote alike.
	var out strings.Builder
	fmt.Fprintf(&out, trainedHeader, len(spellings), endOfText)
	for id, spelling := range spellings {
		fmt.Fprintf(&out, "      %q: %d,\n", spelling, id)
	}
	fmt.Fprintf(&out, "      %q: %d\n    },\n    \"merges\": [", endOfText, len(spellings))
	for rank, m := range merges {
		if rank > 0 {
			out.WriteByte(',')
		}
		// "a b" is the spelling that old readers know too.
		out.WriteString("\n      " + strconv.Quote(spellings[m.left]+" "+spellings[m.right]))
	}
	out.WriteString("\n    ]\n  }\n}\n")
	return out.String()
}

// configJSON is the tokenizer_config.json of a tokenizer that came without one.
func (t *Tokenizer) configJSON() string {
	name := func(id int32) string {
		if _, ok := t.Token(id); !ok {
			return "null"
		}
		return quote(t.Name(id))
	}
	return fmt.Sprintf(`{
  "tokenizer_class": "PreTrainedTokenizerFast",
  "bos_token": %s,
  "eos_token": %s,
  "add_prefix_space": false,
  "clean_up_tokenization_spaces": false,
  "model_input_names": ["input_ids", "attention_mask"]
}
`, name(t.bos), name(t.eos))
}

// Name is a token as configurations and templates write it: an added token's content, or else its bytes.
func (t *Tokenizer) Name(id int32) string {
	for _, token := range t.source.added {
		if token.ID == id {
			return token.Content
		}
	}
	text, _ := t.Token(id)
	return text
}

func compact(value any) string {
	var text strings.Builder
	_ = textfile.NewJSONEncoder(&text).Encode(value) // our values always encode
	return strings.TrimSpace(text.String())
}

func quote(text string) string { return compact(text) }

func indented(value any) string {
	var text bytes.Buffer
	_ = json.Indent(&text, []byte(compact(value)), "", "  ")
	return text.String() + "\n"
}

// spellings has the vocabulary by id, without the tokens that are only added.
func (t *Tokenizer) spellings() []string {
	v, spellings := t.source.vocabulary, make([]string, t.Size())
	for i, entry := range v.entries {
		spellings[entry.id] = string(v.spelling(i))
	}
	return spellings
}

// merges lists them by rank. From scores it makes those that do the same, where
// the longer of equals goes first: a run of spaces then grows from its left.
func (t *Tokenizer) merges() (merges []merge) {
	if v, scores := t.source.vocabulary, t.source.scores; scores != nil {
		for i, entry := range v.entries {
			if rankOfScore(scores[entry.id]) != noRank {
				for left, right := range v.splits(v.spelling(i)) {
					if rankOfScore(scores[left]) != noRank && rankOfScore(scores[right]) != noRank {
						merges = append(merges, merge{left, right, entry.id})
					}
				}
			}
		}
		slices.SortStableFunc(merges, func(a, b merge) int {
			return cmp.Or(cmp.Compare(scores[b.joined], scores[a.joined]), len(t.tokens[b.joined])-len(t.tokens[a.joined]))
		})
		return merges
	}
	merges = slices.Repeat([]merge{{joined: noToken}}, len(t.bpe.joined))
	for _, slot := range t.bpe.slots {
		if slot.rank != noRank {
			merges[slot.rank] = merge{slot.left, slot.right, t.bpe.joined[slot.rank]}
		}
	}
	return slices.DeleteFunc(merges, func(m merge) bool { return m.joined == noToken }) // repeated ones
}

// mainJSON is the tokenizer.json of a tokenizer that came without one.
func (t *Tokenizer) mainJSON(rules string) string {
	d := t.source
	var out strings.Builder
	list := func(count int, item func(i int) string) {
		for i := range count {
			if i > 0 {
				out.WriteByte(',')
			}
			out.WriteString("\n      " + item(i))
		}
	}
	out.WriteString("{\n  \"version\": \"1.0\",\n  \"added_tokens\": [")
	list(len(d.added), func(i int) string { return compact(d.added[i]) })
	fmt.Fprintf(&out, `
  ],
%s,
  "model": {
    "type": "BPE", "unk_token": %s, "fuse_unk": %t, "byte_fallback": %t, "ignore_merges": %t,
    "vocab": {`, rules, compact(d.unknown), d.fuseUnknown, d.byteFallback, d.ignoreMerges)
	quoted := t.spellings()
	list(d.vocabulary.size(), func(i int) string {
		id := d.vocabulary.entries[i].id
		quoted[id] = quote(quoted[id])
		return quoted[id] + ": " + strconv.Itoa(int(id))
	})
	out.WriteString("\n    },\n    \"merges\": [")
	merges := t.merges()
	list(len(merges), func(i int) string { return "[" + quoted[merges[i].left] + ", " + quoted[merges[i].right] + "]" })
	out.WriteString("\n    ]\n  }\n}\n")
	return out.String()
}
