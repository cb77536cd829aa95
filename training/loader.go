package training

import (
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/ranks"
)

// A loader lays each step's rows end to end, without padding, and cuts one rank's share of them into passes.
type loader struct {
	rows      rowSource
	shape     engine.BatchShape // of one pass
	batchSize int
	seed      uint64
	from, to  int // this rank's rows of each batch

	loaded                   int // the step that these hold
	inputs, targets, lengths []int32
	passes                   []engine.Batch

	counted int // steps
	tokens  int64
}

func newLoader(job *ranks.Job, config Config, rows rowSource, length int) *loader {
	// No pass is larger than one process would make it, so more ranks need fewer passes.
	from, to := job.Part(config.BatchSize)
	passes := ceilDiv(to-from, config.BatchSize/config.Accumulation)
	return &loader{
		rows: rows, shape: engine.BatchShape{Sequences: ceilDiv(to-from, passes), Length: length},
		batchSize: config.BatchSize, seed: config.Seed, from: from, to: to,
	}
}

func (l *loader) firstRow(step int) uint64 { return uint64(step-1) * uint64(l.batchSize) }

// load returns this rank's passes of a step, counted from 1. They last until another step is loaded.
func (l *loader) load(step int) []engine.Batch {
	if l.loaded == step {
		return l.passes
	}
	if size := l.batchSize * l.shape.Length; l.inputs == nil {
		l.inputs, l.targets, l.lengths = make([]int32, size), make([]int32, size), make([]int32, l.batchSize)
	}
	at, end := 0, 0
	for i := range l.lengths {
		if i == l.from {
			at = end
		}
		length := l.rows.read(l.inputs[end:], l.targets[end:], l.firstRow(step)+uint64(i))
		l.lengths[i], end = int32(length), end+length
	}
	// The whole batch's count, so that its division into ranks and passes changes nothing.
	lossScale := 1 / float32(max(countTargets(l.targets[:end]), 1))
	l.loaded, l.passes = step, l.passes[:0]
	for first := l.from; first < l.to; {
		count, tokens := 0, 0
		for first+count < l.to && hasRoom(l.shape, count, tokens+int(l.lengths[first+count])) {
			count, tokens = count+1, tokens+int(l.lengths[first+count])
		}
		pass := packed(l.shape, l.inputs[at:at+tokens], l.targets[at:at+tokens], l.lengths[first:first+count])
		pass.LossScale, pass.DropoutSeed, pass.FirstRow = lossScale, deriveSeed(l.seed, dropoutStream, uint64(step)), first*l.shape.Length
		l.passes, first, at = append(l.passes, pass), first+count, at+tokens
	}
	return l.passes
}

// hasRoom reports whether a batch of count rows can take one more, which brings it to so many tokens.
func hasRoom(shape engine.BatchShape, count, tokens int) bool {
	return count < shape.MostPacked() && tokens <= shape.Sequences*shape.Length
}

// packed gives the lengths only if some row is short.
func packed(shape engine.BatchShape, inputs, targets, lengths []int32) engine.Batch {
	if len(inputs) == len(lengths)*shape.Length {
		lengths = nil
	}
	return engine.Batch{Tokens: inputs, Targets: targets, Lengths: lengths}
}

// tokensOf is the number in one step's whole batch.
func (l *loader) tokensOf(step int) int64 {
	return l.rows.tokensIn(l.firstRow(step), l.firstRow(step+1))
}

// tokensThrough is the number in all steps up to this one, which may not be earlier than the last asked about.
func (l *loader) tokensThrough(step int) int64 {
	l.counted, l.tokens = step, l.tokens+l.rows.tokensIn(l.firstRow(l.counted+1), l.firstRow(step+1))
	return l.tokens
}
