package bpe

import (
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// Text of at least two parts this long is encoded on every core.
	parallelPartBytes = 256 << 10
	// An idle encoder keeps no buffers sized for a longer pre-token than this.
	maxIdleBufferBytes = 64 << 10
)

// encoder is what one goroutine needs to encode.
type encoder struct {
	merger merger
	cache  cache
	ids    []int32
}

// encoderPool keeps warm encoders, one a core at most. A sync.Pool would drop
// their caches at each garbage collection.
type encoderPool struct {
	mutex sync.Mutex
	idle  []*encoder
}

func (p *encoderPool) get(rules *bpe) *encoder {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		e := p.idle[last]
		p.idle = p.idle[:last]
		return e
	}
	return &encoder{merger: merger{bpe: rules}, cache: newCache()}
}

func (p *encoderPool) put(e *encoder) {
	e.ids = nil
	if max(cap(e.merger.links), cap(e.merger.spelling)) > maxIdleBufferBytes {
		e.merger = merger{bpe: e.merger.bpe}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.idle) < runtime.NumCPU() {
		p.idle = append(p.idle, e)
	}
}

// EncodeAt is Encode, or EncodePlain if plain, for text that need not start a sequence.
func (t *Tokenizer) EncodeAt(place Place, text string, plain bool) ([]int32, error) {
	if t.isZero() {
		return nil, errZero
	}
	e := t.encoders.get(&t.bpe)
	defer t.encoders.put(e)
	e.ids = []int32{}
	err := t.splitAtAdded(place, text, plain,
		func(stretch string) error { return t.encodeStretch(e, stretch) },
		func(id int32) { e.ids = append(e.ids, id) })
	if err != nil {
		return nil, err
	}
	return e.ids, nil
}

// splitAtAdded passes the added tokens in text to found, and the normalised
// stretches between them, empty ones too, to between.
func (t *Tokenizer) splitAtAdded(place Place, text string, plain bool, between func(string) error, found func(id int32)) error {
	if s := t.pieces; s != nil {
		prepared := func(stretch string) error {
			stretch, place = s.prepare(stretch, place), AfterAdded
			return between(stretch)
		}
		return t.rawAdded.split(text, plain, func(stretch string) error {
			return t.normalisedAdded.split(s.normalise(stretch, place, len(t.normalisedAdded.tokens) > 0), plain, prepared, found)
		}, found)
	}
	return t.rawAdded.split(text, plain, func(stretch string) error {
		if t.nfc {
			stretch = toNFC(stretch)
		}
		return t.normalisedAdded.split(stretch, plain, between, found)
	}, found)
}

func (t *Tokenizer) encodeStretch(e *encoder, text string) error {
	if len(text) >= 2*parallelPartBytes && t.pieces != nil {
		return t.encodeParts(e, t.pieces.cutIntoParts(text, parallelPartBytes))
	}
	if len(text) >= 2*parallelPartBytes && t.splitsWordsApart() {
		return t.encodeParts(e, cutAtWordEnds(text, parallelPartBytes))
	}
	e.ids = slices.Grow(e.ids, len(text)/3+inlineIDs) // enough for most text
	return e.split(text, t.splitters)
}

// splitsWordsApart reports whether text may be cut by cutAtWordEnds first.
func (t *Tokenizer) splitsWordsApart() bool {
	return slices.ContainsFunc(t.splitters, func(s splitter) bool { return s.endsWords }) &&
		!slices.ContainsFunc(t.splitters, func(s splitter) bool { return s.pattern != nil })
}

// encodeParts appends the parts' ids to those of first, whose cache serves as one worker's.
func (t *Tokenizer) encodeParts(first *encoder, parts []string) error {
	results := make([][]int32, 1+len(parts))
	results[0], first.ids = first.ids, nil
	free := make(chan *encoder, min(runtime.GOMAXPROCS(0), len(parts)))
	for free <- first; len(free) < cap(free); {
		e := t.encoders.get(&t.bpe)
		defer t.encoders.put(e)
		free <- e
	}
	var group errgroup.Group
	for i, part := range parts {
		e := <-free
		group.Go(func() error {
			e.ids = slices.Grow(e.ids[:0], parallelPartBytes)
			err := e.split(part, t.splitters)
			results[1+i] = slices.Clone(e.ids)
			free <- e
			return err
		})
	}
	err := group.Wait()
	total := 0
	for _, ids := range results[1:] {
		total += len(ids)
	}
	first.ids = slices.Grow(results[0], total)
	for _, ids := range results[1:] {
		first.ids = append(first.ids, ids...)
	}
	return err
}

// split cuts text by each splitter in turn and encodes the pre-tokens.
func (e *encoder) split(text string, splitters []splitter) error {
	switch {
	case text == "":
		return nil
	case len(splitters) == 0:
		return e.encodePiece(text)
	case len(splitters) == 1 && splitters[0].next != nil:
		return e.encodePieces(text, splitters[0].next)
	}
	return splitters[0].split(text, func(piece string) error { return e.split(piece, splitters[1:]) })
}

// encodePieces is the hot loop: it deals with short, cached pre-tokens itself.
func (e *encoder) encodePieces(text string, next func(string) int) error {
	ids := e.ids
	for text != "" {
		n := next(text)
		if n <= maxPackedBytes && len(text) > maxPackedBytes && cap(ids)-len(ids) >= inlineIDs {
			if entry := e.cache.entry(packKey(text, n)); entry.count != 0 && entry.count <= inlineIDs {
				// Writing all three is cheaper than a branch on their number.
				free := ids[len(ids):][:inlineIDs]
				free[0], free[1], free[2] = entry.ids[0], entry.ids[1], entry.ids[2]
				ids, text = ids[:len(ids)+int(entry.count)], text[n:]
				continue
			}
		}
		e.ids = ids
		if err := e.encodePiece(text[:n]); err != nil {
			return err
		}
		ids, text = e.ids, text[n:]
	}
	e.ids = ids
	return nil
}

func (e *encoder) encodePiece(piece string) (err error) {
	if len(piece) > maxCachedBytes {
		e.ids, err = e.merger.appendIDs(e.ids, piece)
		return err
	}
	key := e.cache.keyOf(piece)
	if ids := e.cache.get(key, piece); ids != nil {
		e.ids = append(e.ids, ids...)
		return nil
	}
	start := len(e.ids)
	if e.ids, err = e.merger.appendIDs(e.ids, piece); err == nil {
		e.cache.put(key, piece, e.ids[start:])
	}
	return err
}
