package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// dataAlignment starts the data on a cache line once the file is mapped.
const dataAlignment = 64

// Write stores tensors and metadata. The same input gives the same bytes.
func Write(w io.Writer, tensors []Tensor, metadata map[string]string) error {
	// The format allows no padding between tensors; widest first keeps each aligned.
	tensors = slices.Clone(tensors)
	slices.SortStableFunc(tensors, func(a, b Tensor) int { return b.Type.Size() - a.Type.Size() })

	header, err := encodeHeader(tensors, metadata)
	if err != nil {
		return err
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	for _, t := range tensors {
		if _, err := w.Write(t.Data); err != nil {
			return err
		}
	}
	return nil
}

func encodeHeader(tensors []Tensor, metadata map[string]string) ([]byte, error) {
	fields := make(map[string]any, len(tensors)+1)
	if len(metadata) > 0 {
		fields[metadataKey] = metadata
	}
	var offset int64
	for _, t := range tensors {
		size := int64(len(t.Data))
		if _, taken := fields[t.Name]; taken || t.Name == metadataKey {
			return nil, fmt.Errorf("the tensor name %q is taken", t.Name)
		}
		if !fills(t.Shape, t.Type, size) {
			return nil, fmt.Errorf("tensor %q has %d bytes, which is not %v of %s", t.Name, size, t.Shape, t.Type)
		}
		shape := append([]int{}, t.Shape...) // a scalar's is [], not null
		fields[t.Name] = entry{Type: typeNames[t.Type], Shape: shape, Offsets: []int64{offset, offset + size}}
		offset += size
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	for (lengthBytes+len(text))%dataAlignment != 0 {
		text = append(text, ' ')
	}
	if len(text) > maxHeaderBytes {
		return nil, fmt.Errorf("a header of %d bytes is over the limit of %d", len(text), maxHeaderBytes)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}
