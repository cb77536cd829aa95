package engine

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
)

// maxBatchRows keeps every row number within 32 bits.
const maxBatchRows = 1 << 30

// BatchShape is the most that one batch holds.
type BatchShape struct{ Sequences, Length int }

func (s BatchShape) check(network *graph.Network) error {
	if s.Length < 1 || s.Length > network.Context {
		return fmt.Errorf("sequences of %d tokens do not fit the model's context of %d", s.Length, network.Context)
	}
	if s.Sequences < 1 || s.Sequences > maxBatchRows/s.Length {
		return fmt.Errorf("a batch must hold from 1 to %d sequences, not %d", maxBatchRows/s.Length, s.Sequences)
	}
	return nil
}

func (s BatchShape) options(purpose graph.Purpose) graph.Options {
	return graph.Options{Purpose: purpose, Rows: s.Sequences * s.Length, SequenceLength: s.Length}
}

// Batch is sequences, end to end. See backend.Call for the fields.
type Batch struct {
	Tokens, Targets []int32
	// Lengths is empty if every sequence has the shape's length. Otherwise there may be more
	// sequences than the shape has, though not more tokens. FirstRow counts as if all were whole.
	Lengths     []int32
	LossScale   float32
	DropoutSeed uint64
	FirstRow    int
	Cancel      <-chan struct{}
}

// copyInto copies b, reusing the arrays of another.
func (b Batch) copyInto(room Batch) Batch {
	b.Tokens, b.Targets = append(room.Tokens[:0], b.Tokens...), append(room.Targets[:0], b.Targets...)
	b.Lengths = append(room.Lengths[:0], b.Lengths...)
	return b
}

// batchRunner checks batches and runs programs that end in a loss.
type batchRunner struct {
	shape      BatchShape
	vocabulary int
	positions  []int32
	packer     packer
	call       backend.Call
	scalar     []float32 // not an array: cgo refuses memory that lies beside Go pointers
}

func (r *resources) newBatchRunner(network *graph.Network, shape BatchShape) batchRunner {
	positions := make([]int32, shape.Sequences*shape.Length)
	for i := range positions {
		positions[i] = int32(i % shape.Length)
	}
	_, onHost := r.backend.(backend.Host)
	return batchRunner{
		shape: shape, vocabulary: network.Vocabulary, positions: positions,
		packer: packer{shape: shape, roundsUp: !onHost}, scalar: make([]float32, 1),
	}
}

func (r *batchRunner) check(b Batch) error {
	rows := len(b.Tokens)
	if rows == 0 || !r.shape.divides(rows, b.Lengths) || rows > len(r.positions) || len(b.Targets) != rows {
		return fmt.Errorf("%d tokens and %d targets are not a batch of up to %d sequences of %d",
			rows, len(b.Targets), r.shape.Sequences, r.shape.Length)
	}
	if err := checkIndexes(b.Tokens, r.vocabulary, "token id"); err != nil {
		return err
	}
	for i, target := range b.Targets {
		if int(target) >= r.vocabulary {
			return checkIndexes(b.Targets[i:], r.vocabulary, "token id")
		}
	}
	return nil
}

func (r *batchRunner) callFor(b Batch, update backend.Update) *backend.Call {
	r.call = backend.Call{
		Tokens: b.Tokens, Positions: r.positions[:len(b.Tokens)], Targets: b.Targets,
		LossScale: b.LossScale, DropoutSeed: b.DropoutSeed, FirstRow: b.FirstRow, Update: update, Cancel: b.Cancel,
	}
	if len(b.Lengths) > 0 {
		r.packer.pack(&r.call, b.Lengths)
	}
	return &r.call
}

func (r *batchRunner) read(scalar backend.Tensor) (float64, error) {
	err := scalar.ReadFloats(r.scalar)
	return float64(r.scalar[0]), err
}

func (r *batchRunner) loss(program compiled, b Batch) (float64, error) {
	if err := r.check(b); err != nil {
		return 0, err
	}
	if err := program.Run(r.callFor(b, backend.Update{})); err != nil {
		return 0, err
	}
	return r.read(program.output)
}

// Scorer measures a network's loss, with its weights as they are stored.
type Scorer struct {
	resources
	runner  batchRunner
	forward compiled
}

// NewScorer returns a Scorer, which the caller must close.
func NewScorer(b backend.Backend, network *graph.Network, shape BatchShape) (*Scorer, error) {
	s := &Scorer{resources: resources{backend: b, precision: StoredPrecision(b, network), err: shape.check(network)}}
	plan := s.plan(network, shape.options(graph.Score))
	s.requireMemory(plan.ArenaBytes, "scoring", "use a shorter context")
	s.forward = s.bind(plan, graph.Memory{Arena: s.alloc(plan.ArenaBytes), Weights: s.storedWeights(network.Params)})
	if err := s.finish(); err != nil {
		return nil, err
	}
	s.runner = s.newBatchRunner(network, shape)
	return s, nil
}

// Loss is LossScale times the sum of -log p over the batch's targets.
func (s *Scorer) Loss(b Batch) (float64, error) { return s.runner.loss(s.forward, b) }
