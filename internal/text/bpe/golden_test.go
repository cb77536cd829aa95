package bpe

import (
	"maps"
	"testing"
)

// golden is testdata/golden.json, from scripts/reference/tokenizer_golden.py.
type golden struct {
	Texts    []string
	Vocab    map[string]int32
	Merges   [][2]string
	Variants map[string]struct {
		File   object // without the vocabulary and merges
		IDs    [][]int32
		Plain  map[int][]int32 // where they differ from IDs
		Prompt []int32         // of the second text
	}
}

func readGolden(t testing.TB) (g golden) {
	t.Helper()
	readJSON(t, "testdata/golden.json", &g)
	return g
}

// file is a variant's tokenizer.json, with the keys sorted: merges before vocab.
func (g golden) file(variant string) object {
	file := maps.Clone(g.Variants[variant].File)
	model := maps.Clone(file["model"].(object))
	file["model"], model["vocab"], model["merges"] = model, g.Vocab, g.Merges
	return file
}

func (g golden) open(variant string) *Tokenizer { return must(parse(toJSON(g.file(variant)))) }

func (g golden) spacedMerges() (merges []string) {
	for _, m := range g.Merges {
		merges = append(merges, m[0]+" "+m[1])
	}
	return merges
}

func TestGoldenIDs(t *testing.T) {
	g := readGolden(t)
	for name, want := range g.Variants {
		t.Run(name, func(t *testing.T) {
			spaced := g.file(name)
			spaced["model"].(object)["merges"] = g.spacedMerges()
			for _, tok := range []*Tokenizer{g.open(name), must(parse(toJSON(spaced)))} {
				for i, text := range g.Texts {
					checkIDs(t, tok, must(tok.Encode(text)), want.IDs[i])
					plain, differs := want.Plain[i]
					if !differs {
						plain = want.IDs[i]
					}
					checkIDs(t, tok, must(tok.EncodePlain(text)), plain)
				}
				checkIDs(t, tok, must(tok.EncodePrompt(g.Texts[1])), want.Prompt)
			}
		})
	}
}

func TestPromptHasOneBOS(t *testing.T) {
	tok := readGolden(t).open("llama3")
	for _, text := range []string{"", "the cat"} {
		want := must(tok.Encode("<s>" + text))
		checkIDs(t, tok, must(tok.EncodePrompt(text)), want)
		checkIDs(t, tok, must(tok.EncodePrompt("<s>"+text)), want)
	}
}
