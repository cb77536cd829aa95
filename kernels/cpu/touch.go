package cpu

import (
	"bytes"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// Touch counts a byte, because the standard library does that at memory's speed.
func (d *device) Touch(t backend.Tensor) error {
	const piece = 1 << 20
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.closed {
		return errClosed
	}
	data := t.Buffer.(backend.HostBuffer).Bytes()[t.Offset:][:t.Size()]
	counts := make([]int, d.pool.Size())
	d.pool.Run(ceilDiv(len(data), piece), func(worker, i int) {
		counts[worker] += bytes.Count(data[i*piece:min((i+1)*piece, len(data))], []byte{0})
	})
	return nil
}
