package training

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

var errDamagedWeights = errors.New("the loss is not finite, so the model's weights are damaged; fetch or train it again")

// Score is how well a model predicts a text.
type Score struct {
	// Loss is the mean of -log p, in nats a token.
	Loss float64 `json:"loss"`
	// BitsPerByte is the same loss for each byte of text, so that models with
	// different tokenizers can be compared.
	BitsPerByte float64 `json:"bits_per_byte"`
	// Tokens is the number predicted: all but the first of a text, or the assistant's.
	Tokens int `json:"tokens"`
}

// EvalOptions say what [Evaluate] scores.
type EvalOptions struct {
	Data Data
	// ContextLength is the length of a window; 0 means the model's, up to 8,192.
	ContextLength int
	// OnPrepare is as in [Options].
	OnPrepare func(stage string, done, total int64)
	// OnProgress, if set, is told how many tokens have been scored.
	OnProgress func(done, total int)
	// OnWarning, if set, is told of data that is left out, cut or perhaps misread.
	OnWarning func(message string)
}

// Evaluate scores all of the data in consecutive windows, with the end-of-text
// token between documents. Every token but the first is predicted once.
// Conversations are scored each on its own, on the assistant's turns alone.
func Evaluate(ctx context.Context, m *model.Model, tok *tokenizer.Tokenizer, device *kernels.Device, options EvalOptions) (Score, error) {
	const longestByDefault, batchTokens = 8192, 2048
	limit := m.Config().ContextLength
	length := cmp.Or(options.ContextLength, min(limit, longestByDefault))
	switch {
	case !isOpen(device):
		return Score{}, errNoDevice
	case len(options.Data.Paths) == 0:
		return Score{}, badOption("there is no text to score; name some with --data")
	case length < 1 || length > limit:
		return Score{}, badOption("the context must be from 1 to the model's %d tokens, not %d", limit, length)
	}
	if err := options.Data.check(); err != nil {
		return Score{}, err
	}
	text, err := options.Data.read(ctx, reading{Options: tokencache.Options{Progress: options.OnPrepare}, preferMessages: true})
	if err != nil {
		return Score{}, err
	}
	e := encoding{audience: audience{options.OnPrepare, options.OnWarning}, tok: tok, separator: separatorOf(tok, m.Config()), length: length}
	defer e.close()
	set, err := e.evalSet(ctx, text)
	if text.Close(); err != nil {
		return Score{}, err
	}
	length = set.length
	shape := engine.BatchShape{Sequences: max(1, min(batchTokens/length, set.rows)), Length: length}
	scorer, err := engine.NewScorer(backend.Of(device), graph.NetworkOf(m), shape)
	if err != nil {
		return Score{}, err
	}
	defer scorer.Close()
	nats, err := set.totalLoss(ctx, 0, set.rows, scorer.Loss, shape, options.OnProgress)
	switch {
	case err != nil:
		return Score{}, err
	case !isFinite(nats):
		return Score{}, errDamagedWeights
	}
	return set.score(nats), nil
}

// An evalSet is rows to score, with at least one target.
type evalSet struct {
	rows    int
	row     func(i int) row
	length  int // of the longest row
	targets int
	bytes   int64 // of the targets' text

	conversations int
	hash          string
	highest       int32
}

// streamEvalSet cuts a stream into consecutive windows.
func streamEvalSet(s tokencache.Stream, length int) evalSet {
	targets := s.Len() - 1
	return evalSet{
		rows: (targets + length - 1) / length, length: min(length, targets), targets: targets, bytes: s.PredictedBytes,
		row: func(i int) row {
			ids := make([]int32, min(length, targets-i*length)+1)
			s.Read(ids, i*length)
			return row{ids[:len(ids)-1], ids[1:]}
		},
	}
}

// totalLoss sums the losses of the rows in a range.
func (e evalSet) totalLoss(ctx context.Context, from, to int, loss func(engine.Batch) (float64, error), shape engine.BatchShape, onProgress func(done, total int)) (float64, error) {
	var inputs, targets, lengths []int32
	nats, done := 0.0, 0
	for next := from; next < to; {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		for inputs, targets, lengths = inputs[:0], targets[:0], lengths[:0]; next < to; next++ {
			r := e.row(next)
			if e.conversations == 0 { // only a text's last window is short
				r = r.padded(shape.Length)
			}
			if !hasRoom(shape, len(lengths), len(inputs)+len(r.inputs)) {
				break
			}
			inputs, targets, lengths = append(inputs, r.inputs...), append(targets, r.targets...), append(lengths, int32(len(r.inputs)))
		}
		batch := packed(shape, inputs, targets, lengths)
		batch.LossScale, batch.Cancel = 1, ctx.Done()
		sum, err := loss(batch)
		if err != nil {
			return 0, cmp.Or(ctx.Err(), err)
		}
		nats, done = nats+sum, done+countTargets(targets)
		if onProgress != nil {
			onProgress(done, e.targets)
		}
	}
	return nats, nil
}

func (e evalSet) score(nats float64) Score {
	return Score{Loss: nats / float64(e.targets), BitsPerByte: nats / math.Ln2 / float64(max(e.bytes, 1)), Tokens: e.targets}
}

func isFinite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }
