package launch

import "testing"

func TestSampleFillsTheCardInOneWave(t *testing.T) {
	hopper, ampere := Card{Capability: 90, Multiprocessors: 132}, Card{Capability: 80, Multiprocessors: 108}
	for _, c := range []struct {
		card                      Card
		rows, vocabulary, cluster int
	}{
		{hopper, 1, 151936, 8}, {hopper, 32, 151936, 4}, {hopper, 64, 151936, 2}, {hopper, 256, 151936, 1},
		{hopper, 1, 257, 1}, {hopper, 1, 10000, 2}, {ampere, 1, 151936, 1},
	} {
		if got := Sample(c.card, c.rows, c.vocabulary); got.Cluster != c.cluster || got.Grid[0] != c.rows*c.cluster {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestAttentionFitsTheSmallestCards(t *testing.T) {
	card := Card{Capability: 86, Multiprocessors: 28, SharedBytes: LeastSharedBytes}
	const staticBytes = 8 << 10 // of decoding.cu
	for _, dim := range []int{32, 64, 128, 256} {
		if most := max(Flash(card, dim).SharedBytes, Decoding(card, 1, 8, 1, dim, 8).SharedBytes+staticBytes); most > card.SharedBytes {
			t.Errorf("heads of %d need %d bytes", dim, most)
		}
	}
}
