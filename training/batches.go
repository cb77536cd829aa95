package training

import (
	"math/bits"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// The purposes that a run's seed serves, each with its own stream.
const (
	orderStream uint64 = iota + 1
	dropoutStream
)

func deriveSeed(seed, stream, counter uint64) uint64 {
	return backend.Mix64(backend.Mix64(backend.Mix64(seed)+stream) + counter)
}

// windows draws a run's sequences without replacement. Each epoch cuts the text
// into consecutive windows from a fresh offset, and visits them in a fresh order.
// It keeps no state, so a sequence depends only on the seed and its number.
type windows struct {
	tokens tokencache.IDs // more than length of them
	length int
	seed   uint64
}

// count is one fewer than might fit, which leaves room for every offset.
func (w windows) count() int { return max(1, w.tokens.Len()/w.length-1) }

// start is where the run's nth sequence begins.
func (w windows) start(n uint64) int {
	count := w.count()
	offsets := w.tokens.Len() - count*w.length
	key := deriveSeed(w.seed, orderStream, n/uint64(count))
	return int(key%uint64(offsets)) + w.length*int(permute(n%uint64(count), uint64(count), key))
}

func (w windows) read(inputs, targets []int32, n uint64) int {
	start := w.start(n)
	w.tokens.Read(inputs[:w.length], start)
	w.tokens.Read(targets[:w.length], start+1)
	return w.length
}

func (w windows) tokensIn(from, to uint64) int64 { return int64(to-from) * int64(w.length) }

// permute is a keyed shuffle of [0, n) that needs no table: a Feistel network,
// repeated until it lands in range.
func permute(i, n, key uint64) uint64 {
	half := (bits.Len64(n-1) + 1) / 2
	mask := uint64(1)<<half - 1
	for {
		left, right := i>>half, i&mask
		for round := range uint64(6) {
			left, right = right, left^backend.Mix64(key+round<<56+right)&mask
		}
		if i = left<<half | right; i < n {
			return i
		}
	}
}
