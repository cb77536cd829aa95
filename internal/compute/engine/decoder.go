package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// The most token rows, and rows of logits, in one call to a Decoder. Its plan is
// made once, for these sizes. It takes more rows to fill an accelerator.
const (
	MaxRows            = 512
	MaxAcceleratorRows = 2048
	MaxLogitRows       = 64
)

// Decoder computes logits for tokens that extend cached sequences.
type Decoder struct {
	resources
	network            *graph.Network
	pages, windowPages backend.PageStore
	rows               int
	forward            compiled
	logits             []float32 // a copy of the device's; unused on a host
}

// NewDecoder returns a Decoder, which the caller must close.
func NewDecoder(b backend.Backend, network *graph.Network) (*Decoder, error) {
	d := &Decoder{resources: resources{backend: b, precision: StoredPrecision(b, network)}, network: network, rows: MaxRows}
	// A run holds all its rows in the window's pages, beyond what a sequence is reckoned to keep.
	if _, large := b.(backend.Accelerator); large && network.WindowPages.Layers == 0 {
		d.rows = MaxAcceleratorRows
	}
	d.pages, d.windowPages = d.pageStore(network.Pages), d.pageStore(network.WindowPages)
	plan := d.plan(network, graph.Options{Purpose: graph.Generate, Rows: d.rows, LogitRows: MaxLogitRows})
	d.requireMemory(plan.ArenaBytes, "generating", "use a smaller model")
	memory := graph.Memory{Arena: d.alloc(plan.ArenaBytes), Weights: d.storedWeights(network.Params), Pages: d.pages, WindowPages: d.windowPages}
	d.forward = d.bind(plan, memory)
	if err := d.finish(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Decoder) pageStore(shape backend.PageShape) (store backend.PageStore) {
	if shape.Type = d.precision; shape.Layers > 0 && d.err == nil {
		if store, d.err = d.backend.NewPageStore(shape); d.err == nil {
			d.releases = append(d.releases, store.Free)
		}
	}
	return store
}

// Rows is the most tokens that a call may have.
func (d *Decoder) Rows() int { return d.rows }

// Pages is the store that the segments' Pages refer to. It is nil if every layer has a window.
func (d *Decoder) Pages() backend.PageStore { return d.pages }

// WindowPages is the store that the segments' WindowPages refer to. It is nil if no layer has a window.
func (d *Decoder) WindowPages() backend.PageStore { return d.windowPages }

// covers reports whether pages hold all that a segment reads and writes in a store.
func covers(pages []int32, segment backend.Segment, store backend.PageStore) bool {
	if store == nil {
		return len(pages) == 0
	}
	first := backend.AttentionSpec{Window: store.Shape().Window}.FirstKey(segment.Past) / backend.PageTokens
	return len(pages) >= backend.PagesFor(segment.Past+segment.Rows) && !slices.Contains(pages[first:], backend.NoPage)
}

// Run takes the call's Tokens, Positions, Segments, LogitRows, Choices and Masked.
func (d *Decoder) Run(call *backend.Call) error {
	rows := 0
	for _, segment := range call.Segments {
		if !covers(segment.Pages, segment, d.pages) || !covers(segment.WindowPages, segment, d.windowPages) {
			return errors.New("a sequence has too few pages for its tokens")
		}
		rows += segment.Rows
	}
	if rows < 1 || rows > d.rows || len(call.Tokens) != rows || len(call.Positions) != rows || len(call.LogitRows) > MaxLogitRows {
		return fmt.Errorf("a call of %d tokens, %d positions and %d logit rows does not fit its %d rows of segments or the limits",
			len(call.Tokens), len(call.Positions), len(call.LogitRows), rows)
	}
	if err := cmp.Or(
		checkIndexes(call.Tokens, d.network.Vocabulary, "token id"),
		checkIndexes(call.Positions, d.network.Context, "position"),
		checkIndexes(call.LogitRows, rows, "logit row"),
		checkIndexes(call.Masked, d.network.Vocabulary, "token id"),
	); err != nil {
		return err
	}
	for _, choice := range call.Choices {
		if choice.Penalty != 1 {
			if err := checkIndexes(choice.Penalised, d.network.Vocabulary, "token id"); err != nil {
				return err
			}
		}
	}
	return d.forward.Run(call)
}

// Chooser answers the calls' Choices. It is nil for a device that takes none.
func (d *Decoder) Chooser() backend.Chooser {
	chooser, _ := d.forward.Executable.(backend.Chooser)
	return chooser
}

// Logits returns the first rows of the last Run's logits, end to end. The caller
// may change them, and may keep them until the next Run.
func (d *Decoder) Logits(rows int) ([]float32, error) { return d.logitRows(0, rows) }

// LogitRow is Logits for one row, which lasts only until the next is asked for.
func (d *Decoder) LogitRow(row int) ([]float32, error) { return d.logitRows(row, 1) }

func (d *Decoder) logitRows(first, rows int) ([]float32, error) {
	output := d.forward.output
	count := rows * output.Cols
	output.Offset += 4 * first * output.Cols
	if host, ok := output.Buffer.(backend.HostBuffer); ok {
		return dtype.View[float32](host.Bytes()[output.Offset:][:4*count]), nil
	}
	if len(d.logits) < count {
		d.logits = make([]float32, count)
	}
	return d.logits[:count], output.ReadFloats(d.logits[:count])
}
