package bpe

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

func savedFiles(t *testing.T, tok *Tokenizer) map[string]string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "new")
	if err := tok.Save(dir); err != nil {
		t.Fatal(err)
	}
	return filesIn(t, dir)
}

func filesIn(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	})
	return must(files, err)
}

// testdata/trained is the stored format, which must keep opening.
func TestTrainedFormat(t *testing.T) {
	want := filesIn(t, "../../../tokenizer/testdata/trained")
	for name, text := range want {
		want[name] = strings.ReplaceAll(text, "\r\n", "\n") // as Git may check it out
	}
	if got := savedFiles(t, trained(t, 263, "the cat sat on the mat", "the cat ate the rat")); !maps.Equal(got, want) {
		t.Errorf("Save no longer writes testdata/trained, but %v", got)
	}
	tok := must(Open("../../../tokenizer/testdata/trained"))
	checkIDs(t, tok, must(tok.EncodePrompt("the hat"+endOfText)), []int32{258, ' ', 'h', 256, 262})
	if tok.bos != 262 || tok.eos != 262 {
		t.Errorf("BOS is %d and EOS %d", tok.bos, tok.eos)
	}
}

func TestSaveKeepsOpenedFilesWhole(t *testing.T) {
	want := map[string]string{
		tokenizerfiles.Main:                    smallFile,
		tokenizerfiles.Config:                  `{"chat_template": "{{ x }}", "unknown": 1}`,
		tokenizerfiles.SpecialTokens:           `{}`,
		"chat_template.jinja":                  "{{ y }}",
		"additional_chat_templates/tool.jinja": "{{ z }}",
	}
	files := maps.Clone(want)
	files["config.json"] = "{}"
	dir := folderOf(t, files)
	tok := must(Open(dir))
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	if got := savedFiles(t, tok); !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestBOSAndEOS(t *testing.T) {
	templated := strings.Replace(smallFile, `"post_processor": null`, template(`{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}`), 1)
	likeGPT2 := strings.Replace(smallFile, "<s>", endOfText, 1)
	for i, c := range []struct {
		files    map[string]string
		bos, eos int32
	}{
		{map[string]string{tokenizerfiles.Main: smallFile}, noToken, noToken},
		{map[string]string{tokenizerfiles.Main: templated}, 4, noToken},
		{map[string]string{tokenizerfiles.Main: likeGPT2, tokenizerfiles.Config: `{}`}, 4, 4},
		{map[string]string{tokenizerfiles.Main: likeGPT2, tokenizerfiles.Config: `{"bos_token": null}`}, noToken, 4},
		{map[string]string{tokenizerfiles.Main: smallFile, tokenizerfiles.Config: `{"bos_token": {"content": "<s>"}, "eos_token": "b"}`}, 4, 1},
		{map[string]string{tokenizerfiles.Main: smallFile, tokenizerfiles.Config: `{"eos_token": "b"}`, tokenizerfiles.SpecialTokens: `{"bos_token": "a", "eos_token": "a"}`}, 0, 1},
	} {
		opened := must(Open(folderOf(t, c.files)))
		for _, tok := range []*Tokenizer{opened, must(Open(folderOf(t, savedFiles(t, opened))))} {
			bos, hasBOS := tok.BOS()
			eos, hasEOS := tok.EOS()
			if bos != c.bos || eos != c.eos || hasBOS != (c.bos >= 0) || hasEOS != (c.eos >= 0) {
				t.Errorf("case %d: BOS is %d, %v and EOS %d, %v", i, bos, hasBOS, eos, hasEOS)
			}
		}
	}
}

func TestLegacyFoldersOpen(t *testing.T) {
	g := readGolden(t)
	for variant, class := range map[string]string{"gpt2": "GPT2TokenizerFast", "qwen2": "Qwen2Tokenizer"} {
		added := map[int]any{}
		for i, token := range g.Variants[variant].File["added_tokens"].([]any) {
			added[len(g.Vocab)+i] = token
		}
		tok := must(Open(folderOf(t, map[string]string{
			tokenizerfiles.Vocabulary: toJSON(g.Vocab),
			tokenizerfiles.Merges:     "#version: 0.2\r\n" + strings.Join(g.spacedMerges(), "\r\n"),
			tokenizerfiles.Config:     toJSON(object{"tokenizer_class": class, "added_tokens_decoder": added}),
		})))
		for i, text := range g.Texts {
			checkIDs(t, tok, must(tok.Encode(text)), g.Variants[variant].IDs[i])
		}
	}
	bare := must(Open(folderOf(t, map[string]string{tokenizerfiles.Vocabulary: `{"#": 0, "##": 1, "<|endoftext|>": 2}`, tokenizerfiles.Merges: "# #\n"})))
	reopened := must(Open(folderOf(t, savedFiles(t, bare))))
	checkIDs(t, reopened, must(reopened.Encode("###"+endOfText)), []int32{1, 0, 2})
}

func TestBadFolders(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		if _, err := Open(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v, want fs.ErrNotExist", err)
		}
	}
	legacy := func(name, text string) map[string]string {
		files := map[string]string{tokenizerfiles.Vocabulary: `{"a": 0, "aa": 1}`, tokenizerfiles.Merges: "a a"}
		files[name] = text
		return files
	}
	for want, files := range map[string]map[string]string{
		"tokenizer.json: the file is damaged":        {tokenizerfiles.Main: ""},
		"tokenizer_config.json: the file is damaged": {tokenizerfiles.Main: smallFile, tokenizerfiles.Config: "{"},
		`"</s>" as BOS or EOS`:                       {tokenizerfiles.Main: smallFile, tokenizerfiles.Config: `{"eos_token": "</s>"}`},
		"not a regular file":                         {tokenizerfiles.Main + "/x": ""},
		"SentencePiece":                              {"tokenizer.model": "x"},
		"vocab.json: the file is damaged":            legacy(tokenizerfiles.Vocabulary, "{"),
		"merges.txt: the file is damaged":            legacy(tokenizerfiles.Merges, "a b"),
		"RobertaTokenizer":                           legacy(tokenizerfiles.Config, `{"tokenizer_class": "RobertaTokenizer"}`),
		"add_bos_token":                              legacy(tokenizerfiles.Config, `{"add_bos_token": true}`),
		"add_eos_token":                              legacy(tokenizerfiles.Config, `{"add_eos_token": true}`),
		"the id 3, but would get 2":                  legacy(tokenizerfiles.AddedTokens, `{"x": 3}`),
		"the id 4, but would get 5":                  {tokenizerfiles.Main: smallFile, tokenizerfiles.Config: `{"added_tokens_decoder": {"4": {"content": "<x>"}}}`},
		"add_prefix_space":                           {tokenizerfiles.Main: smallFile, tokenizerfiles.Config: `{"add_prefix_space": true}`},
		"split_special_tokens":                       {tokenizerfiles.Main: smallFile, tokenizerfiles.Config: `{"split_special_tokens": true}`},
	} {
		_, err := Open(folderOf(t, files))
		if checkError(t, err, want); errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v passes for a folder without a tokenizer", err)
		}
	}
	dir := folderOf(t, map[string]string{tokenizerfiles.Main: ""})
	if err := os.Truncate(filepath.Join(dir, tokenizerfiles.Main), maxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	_, err := Open(dir)
	checkError(t, err, "over the limit")
}

func TestByteOrderMarksAreDropped(t *testing.T) {
	want := filesIn(t, "../../../tokenizer/testdata/trained")
	for _, name := range []string{tokenizerfiles.Main, tokenizerfiles.Config} {
		files := maps.Clone(want)
		files[name] = "\ufeff" + files[name]
		if tok, err := Open(folderOf(t, files)); err != nil || !maps.Equal(tok.Files(), want) {
			t.Errorf("a mark on %s was kept, or gave %v", name, err)
		}
	}
}
