package bpe

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

const declaringText = "ab<s> b <x>a<y>ba<z>"

// declaring are files to put beside smallFile, and the ids that transformers then gives declaringText.
var declaring = map[string]struct {
	config, specialTokens, addedTokens string
	ids                                string
}{
	"decoder":  {config: `"added_tokens_decoder": {"4": {"content": "<s>", "special": true}, "5": {"content": "<y>", "special": true}, "6": {"content": "<x>", "lstrip": true}, "7": {"content": "<z>"}}`, ids: "2 4 3 1 6 0 5 1 0 7"},
	"flags":    {config: `"added_tokens_decoder": {"4": {"content": "<s>", "special": true, "rstrip": true}}, "extra_special_tokens": ["<x>", "<y>", "<z>"]`, ids: "2 4 1 3 5 0 6 1 0 7"},
	"names":    {config: `"additional_special_tokens": ["<x>", "<s>"], "image_token": "<y>", "pad_token": "<z>", "unk_token": null`, ids: "2 4 3 1 3 7 0 6 1 0 5"},
	"keyed":    {config: `"z_token": "<z>", "a_token": "<y>", "extra_special_tokens": {"audio_token": "<x>"}`, ids: "2 4 3 1 3 7 0 6 1 0 5"},
	"ordinary": {config: `"eos_token": "b", "extra_special_tokens": ["<x>", "<y>", "<z>"]`, ids: "0 1 4 3 1 3 5 0 6 1 0 7"},
	"map":      {config: `"pad_token": "<w>"`, specialTokens: `{"pad_token": {"content": "<x>", "lstrip": true}, "additional_special_tokens": ["<z>", "<y>"]}`, ids: "2 4 3 1 5 0 7 1 0 6"},
	"older":    {config: `"pad_token": "<x>"`, addedTokens: `{"<z>": 5, "<x>": 7, "<y>": 6}`, ids: "2 4 3 1 3 7 0 6 1 0 5"},
	"ignored": {
		config:        `"add_bos_token": true, "add_eos_token": true, "bos_token": "<s>", "eos_token": "<s>", "add_prefix_space": true, "added_tokens_decoder": {}, "extra_special_tokens": ["<x>", "<y>", "<z>"]`,
		specialTokens: `{"pad_token": "<w>"}`, addedTokens: `{"<v>": 5}`, ids: "2 4 3 1 3 5 0 6 1 0 7",
	},
}

// completeFile is smallFile with the keys that tokenizers insists on.
var completeFile = strings.NewReplacer(
	`"special": true`, `"special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false`,
	`"ByteLevel"`, `"ByteLevel", "add_prefix_space": false, "trim_offsets": true`).Replace(smallFile)

func declaringFolders(t *testing.T) map[string]string {
	dirs := map[string]string{}
	for name, c := range declaring {
		files := map[string]string{
			tokenizerfiles.Main: completeFile, tokenizerfiles.Config: `{"tokenizer_class": "PreTrainedTokenizerFast", ` + c.config + "}",
			tokenizerfiles.SpecialTokens: c.specialTokens, tokenizerfiles.AddedTokens: c.addedTokens,
		}
		maps.DeleteFunc(files, func(_, text string) bool { return text == "" })
		dirs[name] = folderOf(t, files)
	}
	return dirs
}

func TestDeclaredTokensCountAndAreSaved(t *testing.T) {
	for name, dir := range declaringFolders(t) {
		t.Run(name, func(t *testing.T) {
			opened := must(Open(dir))
			for _, tok := range []*Tokenizer{opened, must(Open(folderOf(t, savedFiles(t, opened)))), must(parse(opened.Definition()))} {
				checkIDs(t, tok, must(tok.EncodePrompt(declaringText)), parseIDs(declaring[name].ids))
			}
		})
	}
	bare := strings.Replace(smallFile, `"added_tokens": [{"id": 4, "content": "<s>", "special": true}],`, "", 1)
	tok := must(parse(must(Open(folderOf(t, map[string]string{tokenizerfiles.Main: bare, tokenizerfiles.Config: `{"pad_token": "<x>"}`}))).Definition()))
	checkIDs(t, tok, must(tok.Encode("a<x>")), []int32{0, 4})
}

func TestDeclaredTokensEqualTransformers(t *testing.T) {
	const script = `import sys, transformers
for folder in sys.argv[2:]:
    print(*transformers.AutoTokenizer.from_pretrained(folder).encode(sys.argv[1]))`
	command, dirs := exec.CommandContext(t.Context(), testenv.Python(t), "-c", script, declaringText), declaringFolders(t)
	names := slices.Sorted(maps.Keys(dirs))
	for _, name := range names {
		command.Args = append(command.Args, dirs[name])
	}
	command.Stderr = t.Output()
	lines := strings.Split(string(must(command.Output())), "\n")
	for i, name := range names {
		if lines[i] != declaring[name].ids {
			t.Errorf("%s: transformers gives %s", name, lines[i])
		}
	}
}

func TestPaddingAndTruncationAreIgnored(t *testing.T) {
	tok := must(parse(strings.NewReplacer(`"truncation": null`, `"truncation": {"max_length": 1}`,
		`"padding": null`, `"padding": {"strategy": {"Fixed": 9}}`).Replace(smallFile)))
	checkIDs(t, tok, must(tok.Encode("aab")), []int32{0, 2})
}

func TestAZeroTokenizerIsAnError(t *testing.T) {
	var tok Tokenizer
	_, encoding := tok.EncodePrompt("some words")
	_, _, splitting := tok.SplitPrompt("some words")
	_, decoding := tok.Decode([]int32{0})
	for _, err := range []error{encoding, splitting, decoding, tok.Save(t.TempDir())} {
		checkError(t, err, "tokenizer.Open")
	}
	_, hasBOS := tok.BOS()
	if _, hasEOS := tok.EOS(); hasBOS || hasEOS {
		t.Error("it has a BOS or an EOS")
	}
}

func TestOpenUndeclaredGoesByTokenizerJSONAlone(t *testing.T) {
	config := `{"add_prefix_space": true, "added_tokens_decoder": {"1": {"content": "b"}}}`
	tok := must(OpenUndeclared(folderOf(t, map[string]string{tokenizerfiles.Main: smallFile, tokenizerfiles.Config: config})))
	checkIDs(t, tok, must(tok.EncodePlain("ab")), []int32{2})
}
