package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

const (
	lengthBytes    = 8
	maxHeaderBytes = 16 << 20
	metadataKey    = "__metadata__"
)

var typeNames = [...]string{dtype.F32: "F32", dtype.BF16: "BF16", dtype.F16: "F16"}

// entry is one tensor in the header. Its offsets count from the header's end.
type entry struct {
	Type    string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

func (e entry) floatType() (dtype.Type, bool) {
	index := slices.Index(typeNames[:], e.Type)
	return dtype.Type(index), index >= 0
}

type header struct {
	metadata  map[string]string
	entries   map[string]entry
	names     []string // in the order of their data
	dataStart int64
}

// readHeader reads and checks the header of a file of this size.
func readHeader(file io.ReaderAt, size int64) (*header, error) {
	if size < lengthBytes {
		return nil, fmt.Errorf("it is truncated to %d bytes", size)
	}
	var prefix [lengthBytes]byte
	if _, err := file.ReadAt(prefix[:], 0); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	switch {
	case string(prefix[:]) == "version ":
		return nil, errors.New("it is a Git LFS pointer that stands in for the real file")
	case length > maxHeaderBytes:
		return nil, fmt.Errorf("it claims a header of %d bytes, and the limit is %d", length, maxHeaderBytes)
	case int64(length) > size-lengthBytes:
		return nil, errors.New("it is truncated inside its header")
	}
	text := make([]byte, length)
	if _, err := file.ReadAt(text, lengthBytes); err != nil {
		return nil, err
	}
	h := &header{entries: map[string]entry{}, dataStart: lengthBytes + int64(length)}
	if err := h.decode(text); err != nil {
		return nil, err
	}
	if err := h.checkCoverage(size - h.dataStart); err != nil {
		return nil, err
	}
	return h, nil
}

// decode goes key by key, because unmarshalling into a map would hide duplicates.
func (h *header) decode(text []byte) error {
	errSyntax := errors.New("its header is not a JSON object")
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, err := decoder.Token(); err != nil || first != json.Delim('{') || !json.Valid(text) {
		return errSyntax
	}
	for decoder.More() {
		key, err := decoder.Token()
		name, ok := key.(string)
		if err != nil || !ok {
			return errSyntax
		}
		if name == metadataKey {
			if decoder.Decode(&h.metadata) != nil {
				return errors.New("its metadata is not a map of strings")
			}
			continue
		}
		var e entry
		if decoder.Decode(&e) != nil || len(e.Offsets) != 2 {
			return fmt.Errorf("the entry of tensor %.100q is malformed", name)
		}
		if _, taken := h.entries[name]; taken {
			return fmt.Errorf("tensor %.100q is listed twice", name)
		}
		if e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
			return fmt.Errorf("tensor %.100q has the impossible offsets %v", name, e.Offsets)
		}
		if typ, ok := e.floatType(); ok && !fills(e.Shape, typ, e.Offsets[1]-e.Offsets[0]) {
			return fmt.Errorf("the shape of tensor %.100q does not agree with its offsets %v", name, e.Offsets)
		}
		h.entries[name] = e
		h.names = append(h.names, name)
	}
	return nil
}

// checkCoverage makes sure that each byte of data belongs to exactly one tensor.
func (h *header) checkCoverage(dataBytes int64) error {
	slices.SortFunc(h.names, func(a, b string) int {
		return cmp.Or(slices.Compare(h.entries[a].Offsets, h.entries[b].Offsets), cmp.Compare(a, b))
	})
	var end int64
	for _, name := range h.names {
		offsets := h.entries[name].Offsets
		if offsets[0] != end {
			return fmt.Errorf("tensor %.100q starts at offset %d instead of %d", name, offsets[0], end)
		}
		if end = offsets[1]; end > dataBytes {
			return fmt.Errorf("it is truncated inside tensor %.100q", name)
		}
	}
	if end != dataBytes {
		return fmt.Errorf("its last %d bytes belong to no tensor", dataBytes-end)
	}
	return nil
}

// fills reports whether a tensor of this shape and type takes exactly size bytes.
func fills(shape []int, typ dtype.Type, size int64) bool {
	product := uint64(typ.Size())
	for _, dim := range shape {
		var overflow uint64
		if overflow, product = bits.Mul64(product, uint64(dim)); overflow != 0 || dim < 0 {
			return false
		}
	}
	return product == uint64(size)
}
