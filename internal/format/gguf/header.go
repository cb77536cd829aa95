package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

const (
	magic            = "GGUF"
	defaultAlignment = 32
	maxHeaderBytes   = 256 << 20
	maxEntries       = 1 << 16 // keys, or tensors
	maxArrayLength   = 1 << 22
	maxElements      = 1 << 40
)

// ErrCutShort says that a file ends within its header or its tensors.
var ErrCutShort = errors.New("it is cut short")

// A Header is all of a file but its tensors' data.
type Header struct {
	Metadata Metadata
	entries  map[string]entry
}

type entry struct {
	shape  []int // outermost first
	typ    uint32
	offset int64 // in the file
}

// A decoder keeps its first error, and then reads zeros.
type decoder struct {
	in *bufio.Reader
	// read counts bytes, and end is the file's or the limit's.
	read, end int64
	err       error
	texts     strings.Builder // backs many strings
}

func (d *decoder) require(ok bool, format string, args ...any) bool {
	if !ok && d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
	return d.err == nil
}

// has reports whether count things of that size lie ahead, and so whether they may be allocated.
func (d *decoder) has(count uint64, size int) bool {
	if d.err == nil && count > uint64(d.end-d.read)/uint64(size) {
		d.err = ErrCutShort
	}
	return d.err == nil
}

func (d *decoder) number(size int) uint64 {
	var bytes [8]byte
	if d.has(1, size) {
		var ahead []byte
		ahead, d.err = d.in.Peek(size)
		n, _ := d.in.Discard(copy(bytes[:], ahead))
		d.read += int64(n)
	}
	return binary.LittleEndian.Uint64(bytes[:])
}

func (d *decoder) text() string {
	length := d.number(8)
	if !d.has(length, 1) {
		return ""
	}
	if left := int(length); d.texts.Cap()-d.texts.Len() < left {
		d.texts = strings.Builder{}
		d.texts.Grow(max(left, 32<<10))
	}
	start := d.texts.Len()
	for left := int(length); left > 0 && d.err == nil; {
		var ahead []byte
		ahead, d.err = d.in.Peek(min(left, d.in.Size()))
		d.texts.Write(ahead)
		n, _ := d.in.Discard(len(ahead))
		left, d.read = left-n, d.read+int64(n)
	}
	return d.texts.String()[start:]
}

func (d *decoder) value(key string) any {
	kind, count := d.number(4), uint64(1)
	isArray := kind == arrayValue
	if isArray {
		kind, count = d.number(4), d.number(8)
	}
	if !d.require(kind < uint64(len(valueTypes)) && kind != arrayValue && count <= maxArrayLength, "its key %.80q has an unknown type or over %d values", key, maxArrayLength) {
		return nil
	}
	typ := valueTypes[kind]
	leastSize := min(int(typ.Size()), 8)
	if !d.has(count, leastSize) {
		return nil
	}
	values := reflect.MakeSlice(reflect.SliceOf(typ), int(count), int(count))
	if texts, ok := values.Interface().([]string); ok {
		for i := range texts {
			texts[i] = d.text()
		}
	} else {
		d.err, d.read = binary.Read(d.in, binary.LittleEndian, values.Interface()), d.read+int64(count)*int64(leastSize)
	}
	if isArray {
		return values.Interface()
	}
	return values.Index(0).Interface()
}

func (d *decoder) entry(name string) (e entry) {
	dimensions, elements := d.number(4), uint64(1)
	d.require(dimensions <= 4, "its tensor %.80q has %d dimensions", name, dimensions)
	for i := uint64(0); i < dimensions && d.err == nil; i++ {
		size := d.number(8)
		if d.require(size > 0 && size <= maxElements/elements, "its tensor %.80q has a side of %d", name, size) {
			e.shape, elements = slices.Insert(e.shape, 0, int(size)), elements*size
		}
	}
	e.typ, e.offset = uint32(d.number(4)), int64(d.number(8))
	d.require(e.offset >= 0 && e.offset < 1<<50, "its tensor %.80q lies outside it", name)
	return e
}

// ReadHeader reads the start of a file of that size.
func ReadHeader(file io.Reader, size int64) (*Header, error) {
	d := &decoder{in: bufio.NewReaderSize(file, 64<<10), end: min(size, maxHeaderBytes)}
	if start, _ := d.in.Peek(len(magic)); string(start) != magic {
		return nil, errors.New("it does not start with GGUF")
	}
	d.number(len(magic))
	version := d.number(4)
	d.require(version&0xffff != 0 || version == 0, "it is big-endian")
	d.require(version == 2 || version == 3, "it is of version %d, not 2 or 3", version)
	tensors, keys := d.number(8), d.number(8)
	d.require(max(tensors, keys) <= maxEntries, "it claims %d tensors and %d keys", tensors, keys)

	h := &Header{Metadata: Metadata{}, entries: map[string]entry{}}
	for ; keys > 0 && d.err == nil; keys-- {
		key := d.text()
		d.require(h.Metadata[key] == nil, "it has the key %.80q twice", key)
		h.Metadata[key] = d.value(key)
	}
	for ; tensors > 0 && d.err == nil; tensors-- {
		name := d.text()
		d.require(!h.Has(name), "it has the tensor %.80q twice", name)
		h.entries[name] = d.entry(name)
	}
	alignment, given := h.Metadata.Int("general.alignment")
	if !given {
		alignment = defaultAlignment
	}
	if !d.require(alignment > 0 && alignment <= 1<<20 && alignment&(alignment-1) == 0, "its alignment is %d", alignment) {
		return nil, d.err
	}
	for name, e := range h.entries {
		d.require(e.offset%int64(alignment) == 0, "its tensor %.80q is out of alignment", name)
		e.offset += d.read + padding(d.read, int64(alignment))
		h.entries[name] = e
	}
	if d.err != nil {
		return nil, d.err
	}
	return h, nil
}

func padding(size, alignment int64) int64 { return -size & (alignment - 1) }

// Add takes in the next part of a split set. The metadata is the first part's.
func (h *Header) Add(part *Header) error {
	if h.entries == nil {
		h.Metadata, h.entries = part.Metadata, map[string]entry{}
	}
	for name, e := range part.entries {
		if h.Has(name) {
			return fmt.Errorf("repeats the tensor %.80q of an earlier part; use the parts of one set", name)
		}
		h.entries[name] = e
	}
	return nil
}

// Has reports whether there is such a tensor.
func (h *Header) Has(name string) bool {
	_, ok := h.entries[name]
	return ok
}

// Names lists the tensors, sorted.
func (h *Header) Names() []string { return slices.Sorted(maps.Keys(h.entries)) }

// Shape is a tensor's, outermost first, or nil.
func (h *Header) Shape(name string) []int { return slices.Clone(h.entries[name].shape) }

// CheckTypes refuses the first tensor that cannot be read.
func (h *Header) CheckTypes() error {
	for _, name := range h.Names() {
		if _, ok := typeOf(h.entries[name].typ); !ok {
			return fmt.Errorf("the tensor %.80q is of type %s, which is not supported; use a file of %s, such as a Q4_K_M",
				name, typeName(h.entries[name].typ), human.Or(Types()))
		}
	}
	return nil
}

// size is false for an unknown type, and for rows that are not whole blocks.
func (e entry) size() (int64, bool) {
	typ, known := typeOf(e.typ)
	_, block := typ.Block()
	elements, cols := 1, 1
	for _, cols = range e.shape {
		elements *= cols
	}
	return int64(typ.MatrixSize(elements/cols, cols)), known && cols%block == 0
}

// checkExtents refuses tensors that overlap or pass the end of the file.
func (h *Header) checkExtents(fileSize int64) error {
	names := h.Names()
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(h.entries[a].offset, h.entries[b].offset) })
	end := int64(0)
	for _, name := range names {
		e := h.entries[name]
		size, ok := e.size()
		if _, known := typeOf(e.typ); !known {
			continue
		} else if !ok || e.offset < end {
			return fmt.Errorf("its tensor %.80q overlaps another, or is not whole blocks", name)
		}
		if end = e.offset + size; end > fileSize {
			return fmt.Errorf("%w, within the tensor %.80q", ErrCutShort, name)
		}
	}
	return nil
}
