package bpe

import (
	"bytes"
	"fmt"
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
	name := func(id int32) []byte {
		text, ok := t.Token(id)
		if !ok {
			return []byte("null")
		}
		var quoted bytes.Buffer
		_ = textfile.NewJSONEncoder(&quoted).Encode(text) // a string always encodes
		return bytes.TrimSpace(quoted.Bytes())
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
