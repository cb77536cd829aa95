package hub

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
)

// repoCache is one model's part of the cache:
//
//	models--OWNER--NAME/refs/REVISION           holds a commit hash
//	models--OWNER--NAME/blobs/ETAG              the contents of a file
//	models--OWNER--NAME/snapshots/COMMIT/FILE   links to a blob
//	models--OWNER--NAME/.no_exist/COMMIT/FILE   marks a file that the commit lacks
//	.locks/models--OWNER--NAME/ETAG.lock        is held while a blob is written
type repoCache struct{ dir, locks string }

func (c *Client) cacheOf(id ID) repoCache {
	name := "models--" + id.Owner + "--" + id.Name
	return repoCache{filepath.Join(c.cacheDir, name), filepath.Join(c.cacheDir, ".locks", name)}
}

func (r repoCache) ref(id ID) string        { return filepath.Join(r.dir, "refs", id.Revision) }
func (r repoCache) blob(etag string) string { return filepath.Join(r.dir, "blobs", etag) }
func (r repoCache) lock(etag string) string { return filepath.Join(r.locks, etag+".lock") }

func (r repoCache) file(commit, name string) string {
	return filepath.Join(r.dir, "snapshots", commit, name)
}

func (r repoCache) absence(commit, name string) string {
	return filepath.Join(r.dir, ".no_exist", commit, name)
}

// commitOf is the commit that the revision last named, or "".
func (r repoCache) commitOf(id ID) string {
	if id.pinned() {
		return id.Revision
	}
	text, _ := os.ReadFile(r.ref(id)) // the hub can mend a ref that cannot be read
	if commit := strings.TrimSpace(string(text)); commitPattern.MatchString(commit) {
		return commit
	}
	return ""
}

func (r repoCache) setCommit(id ID, commit string) {
	if r.commitOf(id) != commit {
		remember(r.ref(id), commit)
	}
}

// remember writes what the hub can tell us again, so a read-only cache is no failure.
func remember(path, text string) {
	if makeParents(path) == nil {
		_ = atomicfile.WriteBytes(path, []byte(text))
	}
}

func makeParents(paths ...string) error {
	for _, path := range paths {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool { return sizeOf(path) >= 0 }

// sizeOf is -1 for a file that is not there.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return -1
	}
	return info.Size()
}

// link puts a blob into a snapshot. Without symbolic links a fresh blob is moved,
// and an older one, to which other snapshots may point, is copied.
func (c *Client) link(blob, path string, fresh bool) error {
	if exists(path) && sizeOf(path) >= sizeOf(blob) {
		return nil
	}
	_ = os.Remove(path) // a link whose blob was deleted, or a short copy
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if !c.noSymlinks {
		if err := os.Symlink(target, path); err == nil || errors.Is(err, fs.ErrExist) { // another host was first
			return nil
		}
	}
	if fresh {
		return os.Rename(blob, path)
	}
	return copyFile(blob, path)
}

func copyFile(from, path string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}

// InCache reports whether path is or would be inside a cached model. It goes by the layout,
// so that it knows any cache, not only the one that the environment names.
func InCache(path string) (bool, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return false, err
	}
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if _, err := os.Lstat(filepath.Join(path, "snapshots")); err == nil && strings.HasPrefix(filepath.Base(path), "models--") {
			return true, nil
		}
	}
	return false, nil
}
