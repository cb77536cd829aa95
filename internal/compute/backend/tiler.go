package backend

import "github.com/minigpt-go/minigpt/internal/base/dtype"

// Tiler is a Backend that keeps quantised matrices in a layout of its own. Its steps take
// only those that WriteTiles made.
type Tiler interface {
	// TiledBytes is the room that m needs. Matrices may lie end to end.
	TiledBytes(m dtype.Matrix) int
	// WriteTiles stores m in a buffer. Meanwhile it takes as much memory again as m.Data.
	WriteTiles(to Buffer, offset int, m dtype.Matrix) (Tensor, error)
}
