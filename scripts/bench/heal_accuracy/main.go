// Command heal_accuracy cuts words of a text at random letters, and counts how often
// a model finishes them correctly with no healing, with backing off one token, and
// with the beam search. It also times the search.
//
// Usage: go run ./scripts/bench/heal_accuracy -m MODEL_FOLDER [-words 500] [-seed 1] TEXT_FILE
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	// The model sees a cut word's passage up to the cut: leadWords words at least.
	passageWords, leadWords = 100, 20
	// maxWordTokens is more than the rest of a word takes.
	maxWordTokens = 8
)

var (
	methods   = []string{"no healing", "backing off one token", "beam search"}
	plainWord = regexp.MustCompile(`^([A-Za-z]{3,})[.,;:!?]?$`)
)

// cut is a prompt that ends inside a word, and the letters that finish the word.
type cut struct{ prompt, missing string }

func main() {
	log.SetFlags(0)
	folder := flag.String("m", "", "model folder")
	words := flag.Int("words", 500, "words to cut")
	seed := flag.Uint64("seed", 1, "decides the words and the cuts")
	flag.Parse()
	if *folder == "" || *words < 1 || flag.NArg() != 1 {
		log.Fatal("usage: heal_accuracy -m MODEL_FOLDER [-words 500] [-seed 1] TEXT_FILE")
	}
	if err := run(context.Background(), *folder, flag.Arg(0), *words, *seed); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, folder, path string, words int, seed uint64) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	passages, err := chooseCuts(strings.Fields(string(text)), words, seed)
	if err != nil {
		return err
	}
	m, err := model.Open(folder, model.Options{})
	if err != nil {
		return err
	}
	defer m.Close()
	tok, err := tokenizer.Open(folder)
	if err != nil {
		return err
	}
	device, err := kernels.Open(kernels.Options{})
	if err != nil {
		return err
	}
	defer device.Close()
	sampler, err := inference.NewSampler(m, tok, device)
	if err != nil {
		return err
	}
	defer sampler.Close()

	correct := make([]int, len(methods))
	var times []time.Duration
	for _, cuts := range passages {
		endings, took, err := finishWords(ctx, sampler, tok, cuts)
		if err != nil {
			return err
		}
		times = append(times, took...)
		for i, ending := range endings {
			if ending.Text == cuts[i%len(cuts)].missing {
				correct[i/len(cuts)]++
			}
		}
	}
	for i, method := range methods {
		fmt.Printf("%-22s %d of %d (%.1f%%)\n", method, correct[i], words, 100*float64(correct[i])/float64(words))
	}
	slices.Sort(times)
	fmt.Printf("a search takes %.2f s at the median and %.2f s at most\n", times[words/2].Seconds(), times[words-1].Seconds())
	return nil
}

// chooseCuts returns the cuts of each passage that has any, in the text's order, so
// that each finds most of its prompt in the cache.
func chooseCuts(words []string, count int, seed uint64) ([][]cut, error) {
	var places []int
	for i, word := range words {
		if i%passageWords >= leadWords && plainWord.MatchString(word) {
			places = append(places, i)
		}
	}
	if len(places) < count {
		return nil, fmt.Errorf("the text has only %d words to cut; give a longer one, or lower -words", len(places))
	}
	random := rand.New(rand.NewPCG(seed, 0))
	random.Shuffle(len(places), func(i, j int) { places[i], places[j] = places[j], places[i] })
	passages := make([][]cut, len(words)/passageWords+1)
	for _, i := range slices.Sorted(slices.Values(places[:count])) {
		word, passage := plainWord.FindStringSubmatch(words[i])[1], i/passageWords
		at := 1 + random.IntN(len(word)-1)
		prompt := strings.Join(words[passage*passageWords:i], " ") + " " + word[:at]
		passages[passage] = append(passages[passage], cut{prompt, word[at:]})
	}
	return slices.DeleteFunc(passages, func(cuts []cut) bool { return len(cuts) == 0 }), nil
}

// finishWords continues each cut greedily to the end of its word. The results are
// by method and then by cut, with the time of each cut's search.
func finishWords(ctx context.Context, sampler *inference.Sampler, tok *tokenizer.Tokenizer, cuts []cut,
) (endings []inference.Result, times []time.Duration, err error) {
	var unhealed, searched []inference.Healed
	for _, c := range cuts {
		ids, encodeErr := tok.EncodePrompt(c.prompt)
		stable, unstable, splitErr := tok.SplitPrompt(c.prompt)
		if err := errors.Join(encodeErr, splitErr); err != nil {
			return nil, nil, err
		}
		// Reading the prompt is not a cost of healing.
		if _, err := sampler.Logits(ctx, [][]int32{stable}); err != nil {
			return nil, nil, err
		}
		began := time.Now()
		healed, err := sampler.Heal(ctx, stable, unstable, inference.DefaultHealOptions())
		if err != nil {
			return nil, nil, err
		}
		times = append(times, time.Since(began))
		unhealed, searched = append(unhealed, inference.Healed{PromptTokenIDs: ids}), append(searched, healed)
	}
	backedOff, err := backOff(ctx, sampler, tok, unhealed)
	if err != nil {
		return nil, nil, err
	}
	options := greedy(maxWordTokens)
	for r := range rune(utf8.RuneSelf) {
		if !unicode.IsLetter(r) {
			options.Stop = append(options.Stop, string(r))
		}
	}
	endings, err = sampler.GenerateHealed(ctx, slices.Concat(unhealed, backedOff, searched), options)
	return endings, times, err
}

// backOff replaces each prompt's last token with the likeliest that starts with its bytes.
func backOff(ctx context.Context, sampler *inference.Sampler, tok *tokenizer.Tokenizer, prompts []inference.Healed) ([]inference.Healed, error) {
	rows, removed := make([][]int32, len(prompts)), make([]string, len(prompts))
	for i, prompt := range prompts {
		last := len(prompt.PromptTokenIDs) - 1
		rows[i] = prompt.PromptTokenIDs[:last]
		removed[i], _ = tok.Token(prompt.PromptTokenIDs[last])
	}
	options := greedy(1)
	options.Adjust = func(step inference.Step) error {
		logits := step.Logits.Float32s()
		for id := range logits {
			if text, _ := tok.Token(int32(id)); !strings.HasPrefix(text, removed[step.Index]) {
				logits[id] = float32(math.Inf(-1))
			}
		}
		return nil
	}
	results, err := sampler.Generate(ctx, rows, options)
	if err != nil {
		return nil, err
	}
	healed := make([]inference.Healed, len(results))
	for i, r := range results {
		healed[i] = inference.Healed{PromptTokenIDs: slices.Concat(rows[i], r.TokenIDs), Completion: r.Text[len(removed[i]):]}
	}
	return healed, nil
}

func greedy(tokens int) inference.Options {
	options := inference.DefaultOptions()
	options.MaxTokens, options.Temperature = tokens, 0
	return options
}
