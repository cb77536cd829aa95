// Package amx says whether the process may use Intel's matrix unit, and describes the shapes of its tiles.
package amx

import "sync"

// Rows and RowBytes are the largest tile.
const Rows, RowBytes = 16, 64

// Usable asks the system for the unit the first time. It is false except on Linux.
var Usable = sync.OnceValue(request)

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
