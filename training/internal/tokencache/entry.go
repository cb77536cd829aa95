package tokencache

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/edsrzf/mmap-go"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
)

// format ends every entry and is part of every key. Raise its number whenever the
// layout changes, or the same files would give another text, tokenizer or ids.
const format = "minigpt-cache-3\n"

// An entry's file is data, a JSON description, and a footer: the length of the data,
// the checksum of both and the format.
const (
	entryFile   = "entry"
	footerBytes = 8 + 4 + len(format)
)

// A key names the folder of one entry.
type key struct {
	root, name string
	err        error // there is no root
}

func newKey(kind string, inputs ...any) key {
	hash := sha256.New()
	fmt.Fprintf(hash, "%s%#v", format, inputs)
	root, err := cacheDir()
	return key{root, fmt.Sprintf("%s-%.16x", kind, hash.Sum(nil)), err}
}

func (k key) dir() string  { return filepath.Join(k.root, k.name) }
func (k key) file() string { return filepath.Join(k.dir(), entryFile) }

// store writes the entry whole or not at all. Fill writes the data and returns the description.
func (k key) store(fill func(io.Writer) (any, error)) error {
	if err := k.makeDir(); err != nil {
		return err
	}
	var fillErr error
	err := atomicfile.Write(k.file(), func(w io.Writer) error {
		data := &countingWriter{w: w}
		description, err := fill(data)
		if err != nil {
			if data.err == nil {
				fillErr = err
			}
			return err
		}
		encoded, err := json.Marshal(description)
		if err != nil {
			return err
		}
		footer := binary.LittleEndian.AppendUint64(nil, data.n)
		footer = binary.LittleEndian.AppendUint32(footer, crc32.Update(data.sum, crc32.IEEETable, encoded))
		_, err = w.Write(append(append(encoded, footer...), format...))
		return err
	})
	if err != nil && fillErr == nil {
		return unusable(err)
	}
	return fillErr
}

type countingWriter struct {
	w   io.Writer
	n   uint64
	sum uint32
	err error
}

func (c *countingWriter) Write(p []byte) (n int, err error) {
	n, c.err = c.w.Write(p)
	c.n, c.sum = c.n+uint64(n), crc32.Update(c.sum, crc32.IEEETable, p[:n])
	return n, c.err
}

// open maps the entry's data and decodes its description, if it is there and whole.
func (k key) open(description any) (data []byte, release func(), ok bool) {
	if k.err != nil {
		return nil, nil, false
	}
	file, err := os.Open(k.file())
	if err != nil {
		return nil, nil, false
	}
	defer file.Close()
	mapping, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return nil, nil, false
	}
	release = func() { _ = mapping.Unmap() }
	if data, ok = parseEntry(file, mapping, description); !ok {
		release()
		return nil, nil, false
	}
	_ = os.Chtimes(k.dir(), time.Time{}, time.Now()) // it is in use; a read-only cache need not know
	return data, release, true
}

func parseEntry(file io.Reader, mapping []byte, description any) (data []byte, ok bool) {
	if len(mapping) < footerBytes {
		return nil, false
	}
	body, footer := mapping[:len(mapping)-footerBytes], mapping[len(mapping)-footerBytes:]
	length, sum := binary.LittleEndian.Uint64(footer), crc32.NewIEEE()
	// Reading the file, and not the mapping, keeps its pages out of the process's memory.
	_, err := io.CopyBuffer(sum, io.LimitReader(file, int64(len(body))), make([]byte, min(len(mapping), 256<<10)))
	if err != nil || string(footer[12:]) != format || length > uint64(len(body)) || binary.LittleEndian.Uint32(footer[8:]) != sum.Sum32() {
		return nil, false
	}
	return body[:length], json.Unmarshal(body[length:], description) == nil
}

// load is open for an entry that is all description.
func (k key) load(description any) bool {
	_, release, ok := k.open(description)
	if ok {
		release()
	}
	return ok
}

func (k key) forget() {
	if k.err == nil {
		_ = os.Remove(k.file())
	}
}
