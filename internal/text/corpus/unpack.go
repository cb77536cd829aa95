package corpus

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// packingOf names the compression of a file that starts with head, if it has any.
func packingOf(head []byte) string {
	switch magic := string(head[:min(len(head), 4)]); {
	case strings.HasPrefix(magic, "\x1f\x8b\x08"):
		return "gzip"
	case magic == "\x28\xb5\x2f\xfd", len(magic) == 4 && magic[0]>>4 == 5 && magic[1:] == "\x2a\x4d\x18": // pzstd starts with a skippable frame
		return "zstd"
	}
	return ""
}

// extension is that of the name, in lower case and without a compressor's.
func extension(path string) string {
	path = strings.ToLower(path)
	switch ext := filepath.Ext(path); ext {
	case ".gz", ".zst", ".zstd":
		return filepath.Ext(strings.TrimSuffix(path, ext))
	default:
		return ext
	}
}

// An unpacker keeps its buffers from file to file, of which there may be millions.
type unpacker struct {
	stored, unpacked *bufio.Reader
	gzip             gzip.Reader
	zstd             *zstd.Decoder
}

func newUnpacker() (*unpacker, error) {
	// One at a time needs no goroutine, and so no closing. The window is that of zstd --long=31.
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(1<<31))
	return &unpacker{stored: bufio.NewReaderSize(nil, 64<<10), unpacked: bufio.NewReaderSize(nil, sniffBytes), zstd: decoder}, err
}

// open returns the content of file, and whether it was compressed.
func (u *unpacker) open(file io.Reader) (content *bufio.Reader, packed bool, err error) {
	u.stored.Reset(file)
	magic, _ := u.stored.Peek(4) // the next read meets the error again
	var source io.Reader
	packing := packingOf(magic)
	switch packing {
	case "gzip":
		source, err = &u.gzip, u.gzip.Reset(u.stored)
	case "zstd":
		source, err = u.zstd, u.zstd.Reset(u.stored)
	default:
		return u.stored, false, nil
	}
	if err != nil {
		return nil, true, explainPacking(packing, err)
	}
	u.unpacked.Reset(readerFunc(func(p []byte) (int, error) {
		n, err := source.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = explainPacking(packing, err)
		}
		return n, err
	}))
	return u.unpacked, true, nil
}

func explainPacking(packing string, err error) error {
	if _, fromFile := errors.AsType[*fs.PathError](err); fromFile {
		return err
	}
	// Not wrapped, so that an unexpected end is never taken for the end.
	return fmt.Errorf("its %s data is damaged or cut short (%s); fetch or pack it again", packing, err.Error())
}
