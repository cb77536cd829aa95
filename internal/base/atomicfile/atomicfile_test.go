package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFailedWriteKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	if err := WriteBytes(path, []byte("old")); err != nil {
		t.Fatal(err)
	}
	full := errors.New("disk full")
	err := Write(path, func(w io.Writer) error {
		_, _ = w.Write(make([]byte, 1<<20))
		return full
	})
	if !errors.Is(err, full) {
		t.Fatalf("got %v", err)
	}
	content, _ := os.ReadFile(path)
	entries, _ := os.ReadDir(dir)
	if string(content) != "old" || len(entries) != 1 {
		t.Errorf("left %.10q and %d files", content, len(entries))
	}
}

func TestErrorNamesTheRealFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "file")
	err := WriteBytes(path, nil)
	if err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), partialSuffix) {
		t.Errorf("got %v", err)
	}
}

func TestRemoveLeftoversSparesOtherFiles(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"keep", ".x" + partialSuffix} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if err := RemoveLeftovers(dir); err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != "keep" {
		t.Errorf("left %v", entries)
	}
}
