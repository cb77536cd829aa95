package bpe

import (
	"bytes"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

func vocabularyFile(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(testenv.LlamaCPP(t), "models", "ggml-vocab-"+name+".gguf")
}

func saved(t testing.TB, tok *Tokenizer) string {
	t.Helper()
	dir := t.TempDir()
	if err := tok.Save(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func writeGGUF(t testing.TB, metadata gguf.Metadata) string {
	t.Helper()
	var file bytes.Buffer
	if err := gguf.Write(&file, metadata, nil); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(folderOf(t, map[string]string{"a.gguf": file.String()}), "a.gguf")
}

func TestIDsEqualTheVectorsOfLlamaCPP(t *testing.T) {
	for _, name := range []string{"gpt-2", "llama-bpe", "llama-spm", "qwen2", "mpt", "starcoder", "refact", "command-r", "phi-3"} {
		t.Run(name, func(t *testing.T) {
			path := vocabularyFile(t, name)
			texts := strings.Split(string(must(os.ReadFile(path+".inp"))), "\n__ggml_vocab_test__\n")
			lines := strings.Split(string(must(os.ReadFile(path+".out"))), "\n")
			if len(texts) < 40 {
				t.Fatalf("found only %d vectors", len(texts))
			}
			tok := must(Open(path))
			reopened := must(Open(saved(t, tok)))
			for _, other := range []*Tokenizer{tok, reopened, must(FromGGUF(must(tok.GGUF(tok.Size())))), must(FromGGUF(must(reopened.GGUF(tok.Size() + 3))))} {
				for i, text := range texts[:len(texts)-1] {
					ids := must(other.EncodePlain(text))
					checkIDs(t, tok, ids, parseIDs(lines[i]))
					if got := must(other.Decode(ids)); got != text {
						t.Errorf("%q came back as %q", text, got)
					}
				}
				if other.bos != tok.bos || other.eos != tok.eos || other.Size() != tok.Size() || !slices.Equal(other.promptPrefix, tok.promptPrefix) {
					t.Errorf("BOS, EOS, the size or the prompt's start changed on the way")
				}
			}
		})
	}
}

func TestATokenizerFromGGUFOpensInTransformers(t *testing.T) {
	testenv.Python(t)
	texts := []string{"a" + strings.Repeat(" ", 37) + "b", mixedText(14, 50_000, "<s>", "</s>", endOfText, "▁")}
	for _, name := range []string{"llama-spm", "gpt-2"} {
		tok := must(Open(vocabularyFile(t, name)))
		if got := checkReference(t, tok, texts, "--auto", "--bare", saved(t, tok)); got.BOS != tok.bos || got.EOS != tok.eos || got.Size != tok.Size() {
			t.Errorf("%s: BOS is %d, EOS %d and the size %d", name, got.BOS, got.EOS, got.Size)
		}
	}
}

func TestATrainedTokenizerGoesThroughGGUF(t *testing.T) {
	tok := must(trained(t, 600, mixedText(15, 20_000)).WithChat("{{ messages[0].content }}", "<|im_end|>"))
	metadata := must(tok.GGUF(640))
	for key, want := range map[string]any{
		keyModel: "gpt2", keySplitting: "gpt-2", keyBOS: uint32(599), keyEOS: uint32(599), keyAddBOS: false, keyChatTemplate: "{{ messages[0].content }}",
	} {
		if metadata[key] != want {
			t.Errorf("%s is %v, want %v", key, metadata[key], want)
		}
	}
	if got, _ := metadata[keyTypes].([]int32); len(got) != 640 || !slices.Equal(got[598:602], []int32{normalType, controlType, controlType, unusedType}) {
		t.Errorf("the types end with %v", got[598:])
	}
	back, text := must(Open(writeGGUF(t, metadata))), mixedText(16, 20_000, "<|im_end|>")
	checkIDs(t, tok, must(back.Encode(text)), must(tok.Encode(text)))
	checkIDs(t, tok, must(back.EncodePlain(text)), must(tok.EncodePlain(text)))
	if again := must(back.GGUF(640)); back.Size() != 601 || !reflect.DeepEqual(again, metadata) {
		t.Errorf("it came back with %d tokens, or other keys", back.Size())
	}
	_, err := tok.GGUF(300)
	checkError(t, err, "only 300 rows")
}

func TestWhatGGUFCannotExpressIsRefused(t *testing.T) {
	for want, change := range map[string][2]string{
		"splits text": {`"use_regex": true`, `"use_regex": false`},
		"no name":     {`"ignore_merges": false`, `"ignore_merges": true`},
		"lstrip":      {`"lstrip": false`, `"lstrip": true`},
	} {
		text := strings.Replace(trainedJSON(nil), change[0], change[1], 1)
		_, err := must(Open(folderOf(t, map[string]string{tokenizerfiles.Main: text}))).GGUF(257)
		checkError(t, err, want)
	}
}

func scoredMetadata() gguf.Metadata {
	tokens, types := []string{"<unk>", "<s>", "</s>"}, []int32{unknownType, controlType, controlType}
	for b := range 256 {
		tokens, types = append(tokens, byteSpelling(b)), append(types, byteType)
	}
	scores := make([]float32, len(tokens))
	for i, token := range []string{"bc", "ab", "▁a", "▁abc", "a", "b", "c", "▁", "s>", "<", "s", ">", "  "} {
		tokens, types, scores = append(tokens, token), append(types, normalType), append(scores, 1-float32(i))
	}
	types[len(types)-1] = userDefinedType
	return gguf.Metadata{keyModel: "llama", keyTokens: tokens, keyTypes: types, keyScores: scores}
}

func TestScoresDecideTheMerges(t *testing.T) {
	tok := must(FromGGUF(scoredMetadata()))
	for text, want := range map[string]string{"abc": " abc", "ab": " |ab", "cabc é": " |c|a|bc| |\xc3|\xa9", "<s>": " |<|s>", "a  b": " a|  | |b"} {
		var pieces []string
		for _, id := range must(tok.EncodePlain(text)) {
			pieces = append(pieces, tok.tokens[id])
		}
		if got := strings.Join(pieces, "|"); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
	checkIDs(t, tok, must(tok.EncodePrompt("</s>")), []int32{1, 2})
}

func TestDamagedGGUFMetadataIsRefused(t *testing.T) {
	byteLevel := must(trained(t, 260, "abababab cdcd").GGUF(260))
	for _, c := range []struct {
		base  gguf.Metadata
		key   string
		value any
		want  string
	}{
		{byteLevel, keyModel, nil, "no tokenizer"},
		{byteLevel, keyModel, "bert", `"bert"`},
		{byteLevel, keySplitting, "falcon", `"falcon"`},
		{byteLevel, keySplitting, nil, "does not say how"},
		{byteLevel, keyTokens, []int32{1}, "has the type"},
		{byteLevel, keyTokens, slices.Repeat([]string{"a"}, 260), "twice"},
		{byteLevel, keyTypes, []int32{1}, "1 token types"},
		{byteLevel, keyTypes, make([]int32, 260), "unknown type"},
		{byteLevel, keyMerges, nil, "no " + keyMerges},
		{byteLevel, keyMerges, []string{"x y"}, "not in the vocabulary"},
		{byteLevel, keyBOS, uint32(260), keyBOS},
		{byteLevel, keyAddEOS, true, "adds EOS"},
		{scoredMetadata(), keyScores, nil, "0 scores"},
		{scoredMetadata(), keyScores, slices.Repeat([]float32{float32(math.NaN())}, 272), "not a number"},
	} {
		metadata := maps.Clone(c.base)
		if metadata[c.key] = c.value; c.value == nil {
			delete(metadata, c.key)
		}
		_, err := FromGGUF(metadata)
		checkError(t, err, c.want)
	}
}

// Whatever opens must also save and reopen.
func FuzzFromGGUF(f *testing.F) { f.Fuzz(rapid.MakeFuzz(checkChangedMetadata)) }

func TestChangedGGUFMetadataNeverPanics(t *testing.T) { rapid.Check(t, checkChangedMetadata) }

func checkChangedMetadata(t *rapid.T) {
	metadata := scoredMetadata()
	if rapid.Bool().Draw(t, "byte-level") {
		metadata = must(must(FromTrained(trainedJSON([]merge{{'a', 'b', 256}, {256, 'c', 257}}))).GGUF(260))
	}
	tokens, _ := metadata[keyTokens].([]string)
	types, _ := metadata[keyTypes].([]int32)
	keys := []string{keyModel, keySplitting, keyTokens, keyTypes, keyMerges, keyScores, keyBOS, keyEOS, keyUnknown, keyPadding, keyAddBOS, keyAddSpace, keyChatTemplate}
	values := []any{true, false, "llama", "gpt2", "tekken", "default", uint32(3), uint32(259), int32(-1), uint64(1 << 63), 1.5, []string{}, []string{" "}, []int32{}}
	for range rapid.IntRange(1, 4).Draw(t, "changes") {
		id := rapid.OneOf(rapid.IntRange(0, 4), rapid.IntRange(len(tokens)-14, len(tokens)-1)).Draw(t, "id")
		switch rapid.IntRange(0, 2).Draw(t, "kind") {
		case 0:
			tokens[id] = rapid.SampledFrom([]string{"", " ", "▁▁", "\xff", "é", "\"", "<x>", "<0x41>", "a▁b"}).Draw(t, "token")
		case 1:
			types[id] = rapid.Int32Range(0, 7).Draw(t, "type")
		default:
			metadata[rapid.SampledFrom(keys).Draw(t, "key")] = rapid.SampledFrom(values).Draw(t, "value")
		}
	}
	tok, err := FromGGUF(metadata)
	if err != nil {
		return
	}
	text := anyBytes.Draw(t, "text")
	_, _ = tok.EncodePrompt(text)
	_, _, _ = tok.SplitPrompt(text)
	_, _ = tok.GGUF(len(tokens))
	tok.LastCut(strings.Repeat(text, 20))
	if _, err := parse(tok.Definition()); err != nil {
		t.Fatal(err)
	}
}
