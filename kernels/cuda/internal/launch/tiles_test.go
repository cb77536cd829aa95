package launch

import (
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// The sizes are worked out as tile.cuh does: 128 bytes for each bit, 64 of scales, and 64 for each extra.
func TestTiledBytesAreThoseOfTheKernels(t *testing.T) {
	fourTiles := func(bits, extras int) int { return 4*(128*bits+64) + 64*extras }
	sizes := map[dtype.Type]int{
		dtype.Int8: fourTiles(8, 0), dtype.Q8_0: fourTiles(8, 0), dtype.Q4_0: fourTiles(4, 0), dtype.Q5_0: fourTiles(5, 0),
		dtype.Q4_1: fourTiles(4, 4), dtype.Q5_1: fourTiles(5, 4),
		dtype.Q4_K: fourTiles(4, 1), dtype.Q5_K: fourTiles(5, 1), dtype.Q6_K: fourTiles(6, 1),
	}
	for _, typ := range TiledTypes {
		if got, want := TiledBytes(typ, 17, 480), 4*sizes[typ]; got != want {
			t.Errorf("%v: got %d bytes, want %d", typ, got, want)
		}
	}
}
