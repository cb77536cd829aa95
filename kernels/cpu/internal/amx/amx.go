// Package amx says whether the process may use Intel's matrix unit, and describes the shapes of its tiles.
package amx

import "sync"

// Rows and RowBytes are the largest tile.
const Rows, RowBytes = 16, 64

// Granted must be true before the unit is used. It asks the system the first time, which from then on
// refuses the process small signal stacks, so call it only for work that needs the unit.
var Granted = sync.OnceValue(request)

// Shape is a tile's size. One with no rows is unused.
type Shape struct{ Rows, RowBytes int }

// Config is what LDTILECFG takes.
func Config(tiles [8]Shape) *[64]byte {
	config := &[64]byte{0: 1} // the only palette
	for i, tile := range tiles {
		if tile.Rows > 0 {
			config[16+2*i], config[48+i] = byte(tile.RowBytes), byte(tile.Rows)
		}
	}
	return config
}
