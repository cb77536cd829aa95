package corpus

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

// Options say how to read.
type Options struct {
	// Encoding is that of the files with no byte order mark; empty means UTF-8.
	Encoding string
	// Shapes chooses among a record's fields.
	Shapes records.Shapes
	// Raw makes one document of every file of text, whatever its name.
	Raw bool
	// Version1 reads as the runs of resume.state 1 did.
	Version1 bool
	// Ignore, if set, picks files and folders in folders to leave out. Names that
	// start with a dot always are.
	Ignore func(path string) bool
}

// Text is files that are ready to be scanned. Close it after use.
type Text struct {
	// Stamp changes with the options and with any file's path, size or times. It is
	// empty where those say nothing of the content, as of a pipe.
	Stamp string
	// StoredBytes is the size of the files.
	StoredBytes int64

	paths     []string
	options   Options
	encoding  textfile.Encoding
	pipes     map[string]*spool
	documents []string // in place of files
	changed   time.Time
}

// Check finds a missing path or an unknown encoding without reading anything.
func Check(paths []string, encoding string) error {
	if _, err := textfile.Lookup(encoding); err != nil {
		return err
	}
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			return cannotRead(path, err)
		}
	}
	return nil
}

// Open lists the files. It reads only pipes, which it copies to temporary files.
func Open(ctx context.Context, paths []string, options Options) (*Text, error) {
	encoding, err := textfile.Lookup(options.Encoding)
	if err != nil {
		return nil, err
	}
	t := &Text{paths: paths, options: options, encoding: encoding, pipes: map[string]*spool{}}
	stamp := sha256.New()
	fmt.Fprintf(stamp, "%q %#v %t %t\n", encoding.Name, options.Shapes, options.Raw, options.Version1)
	here, _ := os.Getwd() // without it, the sizes and times still tell files apart
	err = t.walk(ctx, func(e entry) error {
		if e.named && !e.info.Mode().IsRegular() {
			return t.savePipe(ctx, e.path)
		}
		changed := changeTime(e.info)
		if !filepath.IsAbs(e.path) {
			e.path = filepath.Join(here, e.path)
		}
		fmt.Fprintf(stamp, "%q %t %d %d %d\n", filepath.Clean(e.path), e.named, e.info.Size(), e.info.ModTime().UnixNano(), changed.UnixNano())
		if t.StoredBytes += e.info.Size(); changed.After(t.changed) {
			t.changed = changed
		}
		return nil
	})
	if err != nil {
		t.Close()
		return nil, err
	}
	if len(t.pipes) == 0 {
		t.Stamp = hex.EncodeToString(stamp.Sum(nil))
	}
	return t, nil
}

// Settle waits until any further write would change the Stamp, since file times
// advance in ticks. Call it before a scan whose result is kept under that stamp.
func (t *Text) Settle() {
	tick := 20 * time.Millisecond
	if t.changed.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	time.Sleep(min(time.Until(t.changed.Add(tick)), tick))
}

// Close deletes the copies of pipes.
func (t *Text) Close() {
	for _, copied := range t.pipes {
		copied.close()
	}
}
