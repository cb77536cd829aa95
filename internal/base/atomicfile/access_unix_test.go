//go:build unix

package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFile(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	info, err := os.Lstat(path)
	check(t, err)
	if got, _ := os.ReadFile(path); string(got) != content || info.Mode() != mode {
		t.Errorf("got %q with %v, want %q with %v", got, info.Mode(), content, mode)
	}
}

func TestPermissionsAreKept(t *testing.T) {
	for _, mode := range []fs.FileMode{0o600, 0o666, 0o750} {
		path := filepath.Join(t.TempDir(), "file")
		check(t, errors.Join(WriteBytes(path, nil), os.Chmod(path, mode), WriteBytes(path, []byte("new"))))
		wantFile(t, path, "new", mode)
	}
}

func TestTheOwnerIsKept(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	path := filepath.Join(t.TempDir(), "file")
	check(t, errors.Join(WriteBytes(path, nil), os.Chown(path, 12, 34), WriteBytes(path, nil)))
	info, err := os.Stat(path)
	check(t, err)
	if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 12 || owner.Gid != 34 {
		t.Errorf("it belongs to %d:%d", owner.Uid, owner.Gid)
	}
}

func TestOnlyWriteThroughFollowsALink(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "link")
	check(t, errors.Join(os.WriteFile(target, nil, 0o600), os.Symlink(target, link)))
	check(t, WriteThrough(link, func(w io.Writer) error { _, err := io.WriteString(w, "through"); return err }))
	check(t, WriteBytes(link, []byte("over")))
	wantFile(t, target, "through", 0o600)
	wantFile(t, link, "over", 0o600)
}

func TestAPipeIsNotReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(path, 0o600))
	if err := WriteBytes(path, nil); err == nil || !strings.Contains(err.Error(), "ordinary file") {
		t.Errorf("got %v", err)
	}
}
