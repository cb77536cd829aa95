package inference

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// stream generates one sequence and returns the text of each of its chunks.
func stream(t *testing.T, s *Sampler, o Options, prompt ...int32) (Result, []string) {
	t.Helper()
	var chunks []string
	finishes := 0
	o.Stream = func(c Chunk) error {
		chunks = append(chunks, c.Text)
		if c.Result.FinishReason != "" {
			finishes++
		}
		return nil
	}
	r := generate(t, s, o, prompt)[0]
	if strings.Join(chunks, "") != r.Text || finishes != 1 {
		t.Errorf("the chunks %q, %d of them final, do not make %q", chunks, finishes, r.Text)
	}
	return r, chunks
}

func TestStreaming(t *testing.T) {
	const en, d, emojiStart = testmodel.FirstPiece, testmodel.FirstPiece + 1, testmodel.FirstPiece + 2
	tok := newTokenizer(t, "EN", "D!", "\xf0\x9f")
	for _, c := range []struct {
		name   string
		tokens []int32
		limit  int
		stop   []string
		chunks []string
		reason FinishReason
	}{
		{"split stop", []int32{'x', en, d}, 9, []string{"END"}, []string{"x", "", ""}, FinishStop},
		{"stop at the limit", []int32{'x', en, d}, 3, []string{"END"}, []string{"x", "", ""}, FinishStop},
		{"EOS flushes", []int32{en}, 9, []string{"END"}, []string{"", "EN"}, FinishEOS},
		{"the limit flushes", []int32{'x', en, d}, 2, []string{"END"}, []string{"x", "EN"}, FinishLength},
		{"false start", []int32{en, 'x'}, 9, []string{"END"}, []string{"", "ENx", ""}, FinishEOS},
		{"earliest stop", []int32{en, d}, 9, []string{"!", "ND"}, []string{"E", ""}, FinishStop},
		{"the prompt is not searched", []int32{'x'}, 9, []string{">", ">x"}, []string{"x", ""}, FinishEOS},
		{"split character", []int32{emojiStart, 0xa6, 0x99}, 9, nil, []string{"", "", "🦙", ""}, FinishEOS},
		{"cut character", []int32{emojiStart, 0xa6, 0x99}, 2, nil, []string{"", "\xf0\x9f\xa6"}, FinishLength},
		{"broken character", []int32{emojiStart, 'x', 0x99}, 9, nil, []string{"", "\xf0\x9fx", "\x99", ""}, FinishEOS},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newSampler(t, scriptedModel(slices.Concat([]int32{'>'}, c.tokens, []int32{testmodel.EOS})), tok)
			o := seeded(c.limit)
			o.Stop = c.stop
			if r, chunks := stream(t, s, o, '>'); !slices.Equal(chunks, c.chunks) || r.FinishReason != c.reason {
				t.Errorf("got %q and %q, want %q and %q", chunks, r.FinishReason, c.chunks, c.reason)
			}
		})
	}
}

func TestTextStreamMatchesSearchingTheWholeText(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	word := func(length int) (text string) {
		for range length {
			text += []string{"a", "b", "é", "è", "🦙"}[r.IntN(5)]
		}
		return text
	}
	for range 5000 {
		text, stream := word(12), textStream{stops: []string{word(1 + r.IntN(4)), word(3)}}
		for end, stopped := 0, false; end < len(text) && !stopped; {
			start := end
			end = min(end+r.IntN(6), len(text))
			stopped = stream.add(text[start:end])
			matches := func(at int, partly bool) bool {
				return slices.ContainsFunc(stream.stops, func(stop string) bool {
					return strings.HasPrefix(text[at:end], stop) || partly && strings.HasPrefix(stop, text[at:end])
				})
			}
			want := 0
			for want < end && !matches(want, false) {
				want++
			}
			wantStopped := want < end
			if !wantStopped {
				for want = 0; !matches(want, true); {
					want++
				}
				for !utf8.ValidString(text[:want]) {
					want--
				}
			}
			if stopped != wantStopped || stream.settled() != text[:want] {
				t.Fatalf("%q with the stops %q settled %q, want %q", text[:end], stream.stops, stream.settled(), text[:want])
			}
		}
	}
}

func sentencePieceSampler(t *testing.T, chains ...[]int32) (*Sampler, *tokenizer.Tokenizer) {
	dir := t.TempDir()
	if err := testmodel.WriteSentencePiece(dir, " Hello", " world"); err != nil {
		t.Fatal(err)
	}
	tok := must(tokenizer.Open(dir))
	return newSampler(t, scriptedModel(chains...), tok), tok
}

func TestOnlyANewTextLosesSentencePiecesSpace(t *testing.T) {
	const hello, world = testmodel.FirstPiece, testmodel.FirstPiece + 1
	s, _ := sentencePieceSampler(t, []int32{'>', hello, world, testmodel.EOS}, []int32{testmodel.EOS, hello})
	o, streamed := seeded(5), make([]string, 6)
	o.Samples, o.IsReply = 2, func(prompt int) bool { return prompt == 1 }
	o.Stream = func(c Chunk) error { streamed[c.Index] += c.Text; return nil }
	for i, result := range generate(t, s, o, []int32{'>'}, []int32{'>'}, nil) {
		if want := []string{" Hello world", "Hello world", "Hello world"}[i/2]; result.Text != want || streamed[i] != want {
			t.Errorf("result %d is %q, streamed as %q; want %q", i, result.Text, streamed[i], want)
		}
	}
}

func TestHealingSeesSentencePiecesSpace(t *testing.T) {
	const hello, world = testmodel.FirstPiece, testmodel.FirstPiece + 1
	s, tok := sentencePieceSampler(t, []int32{testmodel.EOS, hello, world, testmodel.EOS})
	stable, unstable, err := tok.SplitPrompt("Hel")
	if err != nil {
		t.Fatal(err)
	}
	healed := must(s.Heal(t.Context(), stable, unstable, DefaultHealOptions()))
	if text := must(s.GenerateHealed(t.Context(), []Healed{healed}, seeded(5)))[0].Text; healed.Text != " Hello" || text != "lo world" {
		t.Errorf("healed as %q, and went on with %q", healed.Text, text)
	}
	long := " H" + strings.Repeat("l", 300)
	if healed = must(s.Heal(t.Context(), nil, long, DefaultHealOptions())); !strings.HasPrefix(healed.Text, long) {
		t.Errorf("a long word was healed as %q", healed.Text)
	}
}
