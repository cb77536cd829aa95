package bpe

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

var publishedNames = []string{"gpt2", "smollm2", "llama3", "qwen2"}

// publishedFolder has a published tokenizer.json. Llama's and Qwen's are put
// together from their vocabularies and the golden pipelines of the same names.
func publishedFolder(t testing.TB, name string) string {
	t.Helper()
	source, ok := map[string][3]string{
		"llama3": {"llama-3.2-1b-instruct", "encoder.json", "vocab.bpe"},
		"qwen2":  {"qwen2.5-0.5b-instruct", tokenizerfiles.Vocabulary, tokenizerfiles.Merges},
	}[name]
	if !ok {
		return filepath.Join(testenv.Models(t), name)
	}
	dir := filepath.Join(testenv.Data(t), source[0])
	g := readGolden(t)
	g.Vocab, g.Merges = nil, nil
	readJSON(t, filepath.Join(dir, source[1]), &g.Vocab)
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(dir, source[2]))))) {
		if !strings.HasPrefix(line, "#version") {
			g.Merges = append(g.Merges, [2]string(strings.Fields(line)))
		}
	}
	var config tokenizerConfig
	readJSON(t, filepath.Join(dir, tokenizerfiles.Config), &config)
	var added []AddedToken
	for _, id := range slices.Sorted(maps.Keys(config.Added)) {
		added = append(added, config.Added[id].resolve(id, config.Added[id].Special))
	}
	file := g.file(name)
	file["added_tokens"] = added
	if name == "llama3" {
		template := file["post_processor"].(object)["processors"].([]any)[1].(object)
		template["special_tokens"].(object)["<s>"].(object)["ids"] = []int{128000}
	}
	return folderOf(t, map[string]string{
		tokenizerfiles.Main:   string(must(json.MarshalIndent(file, "", "  "))),
		tokenizerfiles.Config: string(must(os.ReadFile(filepath.Join(dir, tokenizerfiles.Config)))),
	})
}

func parseIDs(line string) (ids []int32) {
	for field := range strings.FieldsSeq(line) {
		ids = append(ids, int32(must(strconv.Atoi(field))))
	}
	return ids
}

func TestPublishedVocabularies(t *testing.T) {
	for name, want := range map[string]struct {
		vectors        string
		size           int
		bos, eos       int32
		prompt         string // of "a"
		plainTextToIDs map[string]string
	}{
		"gpt2": {"gpt-2.ids", 50257, 50256, 50256, "64", map[string]string{
			"a   b": "64 220 220 275", "a \u00a0b": "64 220 1849 65", "cafe\u0301": "66 8635 136 223", "1234567": "10163 2231 3134",
		}},
		"qwen2": {"qwen2.ids", 151665, noToken, 151645, "64", map[string]string{
			"a \u00a0b": "64 220 4102 65", "cafe\u0301": "924 58858", "1234567": "16 17 18 19 20 21 22", "<|im_end|>": "27 91 318 6213 91 29",
		}},
		"llama3": {"llama-bpe.ids", 128256, 128000, 128009, "128000 64", map[string]string{
			"a \u00a0b": "64 220 115648", "cafe\u0301": "936 1897 54939", "1234567": "4513 10961 22", " Việt": "101798",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			tok := must(Open(publishedFolder(t, name)))
			if tok.Size() != want.size || tok.bos != want.bos || tok.eos != want.eos {
				t.Errorf("the size is %d, BOS %d and EOS %d", tok.Size(), tok.bos, tok.eos)
			}
			checkIDs(t, tok, must(tok.EncodePrompt("a")), parseIDs(want.prompt))
			for text, ids := range want.plainTextToIDs {
				checkIDs(t, tok, must(tok.EncodePlain(text)), parseIDs(ids))
			}
			checkVectors(t, tok, want.vectors)
		})
	}
	t.Run("qwen2 without tokenizer.json", func(t *testing.T) {
		checkVectors(t, must(Open(filepath.Join(testenv.Data(t), "qwen2.5-0.5b-instruct"))), "qwen2.ids")
	})
}

func checkVectors(t *testing.T, tok *Tokenizer, idsFile string) {
	t.Helper()
	split := func(name, separator string) []string {
		return strings.Split(string(must(os.ReadFile(filepath.Join(testenv.Data(t), "vectors", name)))), separator)
	}
	texts, lines := split("inputs.txt", "\n__ggml_vocab_test__\n"), split(idsFile, "\n")
	if len(texts)-1 != 46 {
		t.Fatalf("found %d vectors, want 46", len(texts)-1)
	}
	for i, text := range texts[:46] {
		checkIDs(t, tok, must(tok.Encode(text)), parseIDs(lines[i]))
	}
}

type referenceResult struct {
	IDs      [][]int32
	Decoded  []string
	BOS, EOS int32
	Size     int
}

// checkReference compares the ids of texts with those from Python.
func checkReference(t *testing.T, tok *Tokenizer, texts []string, arguments ...string) (result referenceResult) {
	t.Helper()
	command := exec.CommandContext(t.Context(), testenv.Python(t), append([]string{"../../../scripts/reference/tokenizer_reference.py"}, arguments...)...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(toJSON(texts)), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	if err := json.Unmarshal(output, &result); err != nil {
		t.Fatal(err)
	}
	for i, text := range texts {
		checkIDs(t, tok, must(tok.Encode(text)), result.IDs[i])
	}
	return result
}

func TestPublishedEqualTheReferenceOnAMegabyte(t *testing.T) {
	testenv.Python(t)
	code := string(must(os.ReadFile("split.go"))) + string(must(os.ReadFile("../../../scripts/reference/tokenizer_golden.py")))
	texts := []string{
		mixedText(9, 700_000), // one stretch, so in parallel
		mixedText(10, 350_000, endOfText, "<|im_start|>", "<|eot_id|>", "<tool_call>", "<|im_"),
		code,
	}
	for _, name := range publishedNames {
		t.Run(name, func(t *testing.T) {
			dir := publishedFolder(t, name)
			checkReference(t, must(Open(dir)), texts, dir)
		})
	}
}

func TestEveryFeatureEqualsTheReference(t *testing.T) {
	testenv.Python(t)
	g := readGolden(t)
	texts := []string{mixedText(11, 100_000, "<s>", "<tool>", "<l>", "<r>", "<w>", "<a>", "bc", "<e", "<é>", ">")}
	for name := range g.Variants {
		t.Run(name, func(t *testing.T) {
			dir := folderOf(t, map[string]string{tokenizerfiles.Main: toJSON(g.file(name))})
			checkReference(t, must(Open(dir)), texts, dir)
		})
	}
}

func TestNormalisingEveryCharacterEqualsTheReference(t *testing.T) {
	testenv.Python(t)
	var text strings.Builder
	for r := range rune(0x30000) {
		if decomposed := norm.NFD.String(string(r)); decomposed != string(r) || !norm.NFC.PropertiesString(decomposed).BoundaryAfter() {
			fmt.Fprintf(&text, "%[1]c a%[1]c\u0323 %[2]s %[1]c\u0301 %[1]c%[1]c\u11a8 ", r, decomposed)
		}
	}
	file := strings.Replace(trainedJSON(nil), `"normalizer": null`, `"normalizer": {"type": "NFC"}`, 1)
	dir := folderOf(t, map[string]string{tokenizerfiles.Main: file})
	checkReference(t, must(Open(dir)), []string{text.String()}, dir)
}

func TestTrainedTokenizerOpensInTransformers(t *testing.T) {
	testenv.Python(t)
	tok, dir := trained(t, 2000, mixedText(12, 100_000)), t.TempDir()
	if err := tok.Save(dir); err != nil {
		t.Fatal(err)
	}
	texts := []string{"", "it 's here , is n't it ?", mixedText(13, 50_000, endOfText)}
	got := checkReference(t, tok, texts, "--auto", dir)
	if !slices.Equal(got.Decoded, texts) || got.BOS != 1999 || got.EOS != 1999 || got.Size != 2000 {
		t.Errorf("decoded %.40q; BOS is %d, EOS %d and the size %d", got.Decoded, got.BOS, got.EOS, got.Size)
	}
}
