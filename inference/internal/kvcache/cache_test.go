package kvcache

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
)

const testVocabulary, testContext = 1000, 1500

var errDevice = errors.New("the device failed")

// hashDecoder stores tokens where a model stores keys and values. Its one logit is
// a hash of all that a row would attend to, so any stale or shared slot shows.
type hashDecoder struct {
	t              *testing.T
	full, windowed *hashStore // either may be nil
	logits         []float32
	// fails, if set, decides whether an operation fails.
	fails func() bool
}

type hashStore struct {
	*hashDecoder
	window int
	pages  [][backend.PageTokens]int32
}

// visible is the tokens that the last of them attends to.
func (s *hashStore) visible(tokens []int32) []int32 {
	if s == nil {
		return nil
	}
	return tokens[backend.AttentionSpec{Window: s.window}.FirstKey(len(tokens)-1):]
}

func hash(tokens []int32) float32 {
	var h uint32
	for _, token := range tokens {
		h = h*2654435761 + uint32(token) + 1
	}
	return float32(h >> 8)
}

func (d *hashDecoder) failure() error {
	if d.fails != nil && d.fails() {
		return errDevice
	}
	return nil
}

func (d *hashDecoder) Rows() int                      { return engine.MaxRows }
func (d *hashDecoder) Pages() backend.PageStore       { return d.full.orNil() }
func (d *hashDecoder) WindowPages() backend.PageStore { return d.windowed.orNil() }

func (s *hashStore) orNil() backend.PageStore {
	if s == nil {
		return nil
	}
	return s
}

func (s *hashStore) Shape() backend.PageShape {
	return backend.PageShape{Layers: 1, KVHeads: 1, HeadDim: 1, Window: s.window}
}
func (s *hashStore) Free() {}

func (d *hashDecoder) Logits(rows int) ([]float32, error) { return d.logits[:rows], d.failure() }

func (d *hashDecoder) LogitRow(row int) ([]float32, error) { return d.logits[row:][:1], d.failure() }

func (s *hashStore) Reserve(count int) error {
	err := s.failure()
	for err == nil && len(s.pages) < count {
		s.pages = append(s.pages, [backend.PageTokens]int32{})
	}
	return err
}

func (s *hashStore) Copy(dst, src int32) error {
	err := s.failure()
	if err == nil {
		s.pages[dst] = s.pages[src]
	}
	return err
}

// run stores a call's tokens, and then gives a hash of what each logit row sees.
func (s *hashStore) run(call *backend.Call) (hashes []float32) {
	if s == nil {
		return make([]float32, len(call.LogitRows))
	}
	writer := map[int32]int{}
	var pagesOf [][]int32
	for i, segment := range call.Segments {
		pages := backend.ByWindow(s.window, segment.Pages, segment.WindowPages)
		for position := segment.Past; position < segment.Past+segment.Rows; position++ {
			row, page := len(pagesOf), pages[position/backend.PageTokens]
			if other, ok := writer[page]; ok && other != i || int(call.Positions[row]) != position {
				s.t.Fatalf("segment %d shares page %d, or has position %d for %d", i, page, call.Positions[row], position)
			}
			writer[page], s.pages[page][position%backend.PageTokens] = i, call.Tokens[row]
			pagesOf = append(pagesOf, pages)
		}
	}
	for _, row := range call.LogitRows {
		var seen []int32
		last := int(call.Positions[row])
		for position := (backend.AttentionSpec{Window: s.window}).FirstKey(last); position <= last; position++ {
			seen = append(seen, s.pages[pagesOf[row][position/backend.PageTokens]][position%backend.PageTokens])
		}
		hashes = append(hashes, hash(seen))
	}
	return hashes
}

func (d *hashDecoder) Run(call *backend.Call) error {
	if len(call.Tokens) == 0 || len(call.Tokens) > engine.MaxRows || len(call.LogitRows) > engine.MaxLogitRows {
		d.t.Fatalf("a run of %d rows with %d logit rows", len(call.Tokens), len(call.LogitRows))
	}
	d.logits = d.full.run(call)
	for i, h := range d.windowed.run(call) {
		d.logits[i] -= h
	}
	return d.failure()
}

func newCache(t *testing.T) (*Cache, *hashDecoder) {
	return newWindowedCache(t, true, 0)
}

func newWindowedCache(t *testing.T, full bool, window int) (*Cache, *hashDecoder) {
	decoder := &hashDecoder{t: t}
	if full {
		decoder.full = &hashStore{hashDecoder: decoder}
	}
	if window > 0 {
		decoder.windowed = &hashStore{hashDecoder: decoder, window: window}
	}
	return New(decoder, testVocabulary, testContext), decoder
}

// forward runs the inputs and checks each logit against the history that the
// test itself has kept, which it then extends.
func forward(t *testing.T, c *Cache, history map[*Sequence][]int32, inputs ...Input) error {
	t.Helper()
	var got, want []float32
	var gotRows, wantRows []Row
	for i, in := range inputs {
		for token := len(in.Tokens) - in.Logits; token < len(in.Tokens); token++ {
			d, tokens := c.decoder.(*hashDecoder), slices.Concat(history[in.Sequence], in.Tokens[:token+1])
			want = append(want, hash(d.full.visible(tokens))-hash(d.windowed.visible(tokens)))
			wantRows = append(wantRows, Row{i, token})
		}
	}
	err := c.Forward(t.Context(), inputs, func(output Output) error {
		logits, err := output.decoder.Logits(len(output.Rows))
		got, gotRows = append(got, logits...), append(gotRows, output.Rows...)
		return err
	})
	if err != nil {
		return err
	}
	if !slices.Equal(got, want) || !slices.Equal(gotRows, wantRows) {
		t.Fatalf("got %v for %v, want %v for %v", got, gotRows, want, wantRows)
	}
	for _, in := range inputs {
		history[in.Sequence] = slices.Concat(history[in.Sequence], in.Tokens)
	}
	return nil
}

func TestRandomOperationsWithFailures(t *testing.T) {
	for i, window := range []int{0, 1, 32, 33, 100, 600} {
		t.Run(fmt.Sprint("window=", window), func(t *testing.T) { randomOperations(t, i%2 == 0, window) })
	}
}

func randomOperations(t *testing.T, full bool, window int) {
	r := rand.New(rand.NewPCG(5, 6))
	c, decoder := newWindowedCache(t, full, window)
	decoder.fails = func() bool { return r.IntN(40) == 0 }
	live := []*Sequence{c.NewSequence()}
	history := map[*Sequence][]int32{}
	// Only a window may cost a sequence its tokens, and then it loses all.
	forget := func(s *Sequence) {
		if window > 0 && s.Len() == 0 {
			history[s] = nil
		}
	}
	failures := 0
	for range 2000 {
		i := r.IntN(len(live))
		switch s := live[i]; r.IntN(5) {
		case 0:
			if len(live) < 8 {
				live = append(live, s.Fork())
				history[live[len(live)-1]] = history[s]
			} else {
				s.Release()
				live = slices.Delete(live, i, i+1)
			}
		case 1, 2:
			length := r.IntN(s.Len() + 1)
			if r.IntN(2) == 0 {
				length = max(0, s.Len()-length%50)
			}
			promised := s.CommonPrefix(history[s][:length])
			if s.Rewind(length); s.Len() != promised {
				t.Fatalf("rewinding to %d kept %d tokens, and CommonPrefix said %d", length, s.Len(), promised)
			}
			history[s] = history[s][:length]
			forget(s)
		default:
			var inputs []Input
			for _, s := range live[i:] {
				tokens := make([]int32, min(r.IntN([]int{2, 3, 40, 40, 40, 700}[r.IntN(6)]), testContext-s.Len()))
				for j := range tokens {
					tokens[j] = r.Int32N(testVocabulary)
				}
				inputs = append(inputs, Input{Sequence: s, Tokens: tokens, Logits: min(len(tokens), []int{0, 1, 1, 90}[r.IntN(4)])})
			}
			if err := forward(t, c, history, inputs...); err != nil {
				if failures++; !errors.Is(err, errDevice) {
					t.Fatal(err)
				}
				for _, in := range inputs {
					forget(in.Sequence)
				}
			}
		}
		used := map[int32]bool{}
		for _, s := range live {
			if s.Len() != len(history[s]) || s.CommonPrefix(history[s]) != s.Len() || full && len(s.pages) != backend.PagesFor(s.Len()) {
				t.Fatalf("a sequence of %d tokens in %d pages should have %d", s.Len(), len(s.pages), len(history[s]))
			}
			for _, page := range s.pages {
				used[page] = true
			}
			held := slices.DeleteFunc(slices.Clone(s.windowPages), func(page int32) bool { return page == backend.NoPage })
			if len(held) > backend.PagesFor(window)+2 {
				t.Fatalf("a window of %d holds %d pages", window, len(held))
			}
			for _, page := range held {
				used[^page] = true
			}
		}
		if stats := c.Stats(); stats.Pages != len(used) || len(c.full.references) > 8*backend.PagesFor(testContext) {
			t.Fatalf("%d pages are in use, but the stats are %+v", len(used), stats)
		}
	}
	if failures == 0 {
		t.Error("no call failed")
	}
}

func TestForksShareUntilWritten(t *testing.T) {
	c, _ := newCache(t)
	history := map[*Sequence][]int32{}
	root := c.NewSequence()
	if err := forward(t, c, history, Input{Sequence: root, Tokens: make([]int32, 3*backend.PageTokens+5), Logits: 0}); err != nil {
		t.Fatal(err)
	}
	inputs := []Input{{Sequence: root, Tokens: []int32{0}, Logits: 1}}
	for token := range int32(99) {
		fork := root.Fork()
		history[fork] = history[root]
		inputs = append(inputs, Input{Sequence: fork, Tokens: []int32{token + 1}, Logits: 1})
	}
	if pages := c.Stats().Pages; pages != 4 {
		t.Errorf("forking left %d pages in use, want 4", pages)
	}
	if err := forward(t, c, history, inputs...); err != nil {
		t.Fatal(err)
	}
	want := Stats{Calls: 2, Runs: 3, Tokens: 3*backend.PageTokens + 105, LogitRows: 100, Pages: 103, ReservedPages: 103}
	if got := c.Stats(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for _, in := range inputs {
		in.Sequence.Release()
	}
	if pages := c.Stats().Pages; pages != 0 {
		t.Errorf("%d pages leaked", pages)
	}
}

func TestCancellingStopsAtTheNextChunk(t *testing.T) {
	c, decoder := newCache(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	decoder.fails = func() bool {
		if len(decoder.full.pages) > 0 {
			cancel()
		}
		return false
	}
	s := c.NewSequence()
	err := c.Forward(ctx, []Input{{Sequence: s, Tokens: make([]int32, testContext), Logits: 0}}, nil)
	if stats := c.Stats(); !errors.Is(err, context.Canceled) || stats.Runs != 1 || stats.Pages != 0 || s.Len() != 0 {
		t.Errorf("got %v, %+v and %d tokens", err, stats, s.Len())
	}
}

func TestBadInputsNeverReachTheDecoder(t *testing.T) {
	c, _ := newCache(t)
	other, _ := newCache(t)
	first, second := c.NewSequence(), c.NewSequence()
	for i, bad := range []Input{
		{Sequence: first, Tokens: []int32{1}, Logits: 0},
		{Sequence: nil, Tokens: []int32{1}, Logits: 0},
		{Sequence: other.NewSequence(), Tokens: []int32{1}, Logits: 0},
		{Sequence: second, Tokens: []int32{-1}, Logits: 0},
		{Sequence: second, Tokens: []int32{testVocabulary}, Logits: 0},
		{Sequence: second, Tokens: []int32{1}, Logits: 2},
		{Sequence: second, Tokens: make([]int32, testContext+1), Logits: 0},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			err := c.Forward(t.Context(), []Input{{Sequence: first, Tokens: []int32{1}, Logits: 0}, bad}, nil)
			if err == nil || c.Stats().Runs != 0 || first.Len() != 0 {
				t.Errorf("got %v and %+v", err, c.Stats())
			}
		})
	}
}
