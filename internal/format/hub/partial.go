package hub

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

// A download writes to BLOB.RANDOM.incomplete, which no other process writes, since a lock
// may bind only one host. One that stops leaves BLOB.incomplete for the next to claim.
const partialSuffix = ".incomplete"

// claimPartial returns the name of a new partial file that holds what has arrived so far, if anything.
func claimPartial(blob string) string {
	own := blob + "." + rand.Text() + partialSuffix
	if os.Rename(blob+partialSuffix, own) != nil {
		// Any other was left by a killed process, or is still being written, so it is only read.
		if longest, size := longestPartial(blob); size > 0 {
			_ = copyFile(longest, own) // or else start from nothing
		}
	}
	return own
}

func partialsOf(blob string) (paths []string) {
	entries, _ := os.ReadDir(filepath.Dir(blob))
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, filepath.Base(blob)+".") && strings.HasSuffix(name, partialSuffix) {
			paths = append(paths, filepath.Join(filepath.Dir(blob), name))
		}
	}
	return paths
}

func longestPartial(blob string) (longest string, size int64) {
	for _, path := range partialsOf(blob) {
		if n := sizeOf(path); n > size {
			longest, size = path, n
		}
	}
	return longest, size
}

// seemsCut reports whether a file in the cache looks cut short. It reads little, and only
// decides whether to ask the hub for the size.
func seemsCut(path string) bool {
	switch filepath.Ext(path) {
	case ".safetensors":
		file, err := safetensors.Open(path)
		return err != nil || file.Close() != nil
	case ".json":
		file, err := os.Open(path)
		if err != nil {
			return true
		}
		defer file.Close()
		tail := make([]byte, 64)
		n, _ := file.ReadAt(tail, max(sizeOf(path)-int64(len(tail)), 0))
		return !bytes.HasSuffix(bytes.TrimSpace(tail[:n]), []byte("}"))
	}
	return sizeOf(path) <= 0
}
