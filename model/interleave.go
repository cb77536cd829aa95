package model

import "github.com/minigpt-go/minigpt/internal/compute/graph"

// fileOffset is where a model folder has the byte at an offset in p's data, of size
// bytes in all, and how many follow it in the same order.
func fileOffset(p *graph.Param, offset, size int) (at, run int) {
	heads := p.InterleavedHeads
	if heads == 0 {
		return offset, size - offset
	}
	headBytes := size / (3 * heads)
	index, within := offset/headBytes, offset%headBytes
	return (index%heads*3+index/heads)*headBytes + within, headBytes - within
}

// readInOrder fills data with the tensor's bytes from an offset on, in the order that p has in memory.
func (s stored) readInOrder(p *graph.Param, data []byte, offset int) error {
	for len(data) > 0 {
		at, run := fileOffset(p, offset, len(s.Data))
		run = min(run, len(data))
		if err := s.file.ReadAt(s.Name, data[:run], at); err != nil {
			return err
		}
		data, offset = data[run:], offset+run
	}
	return nil
}

// inFileOrder is p's data as a model folder holds it.
func inFileOrder(p *graph.Param) []byte {
	if p.InterleavedHeads == 0 {
		return p.Data
	}
	data := make([]byte, len(p.Data))
	for offset := 0; offset < len(data); {
		at, run := fileOffset(p, offset, len(data))
		offset += copy(data[at:], p.Data[offset:][:run])
	}
	return data
}
