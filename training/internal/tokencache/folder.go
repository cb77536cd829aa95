package tokencache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
)

const (
	variable   = "MINIGPT_CACHE"
	folderName = "token-cache"
	lockFile   = "lock"
	keptFor    = 30 * 24 * time.Hour // after an entry's last use
)

// entryName keeps the sweep from anything that is not ours.
var entryName = regexp.MustCompile(`^(text|tokenizer|tokens)-[0-9a-f]{32}$`)

// cacheDir is the cache's folder, which may not exist.
func cacheDir() (string, error) {
	root := os.Getenv(variable)
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		root = filepath.Join(user, "minigpt")
	}
	return filepath.Abs(filepath.Join(root, folderName))
}

// IsDir reports whether path is a cache's folder, which must not become data.
func IsDir(path string) bool {
	if filepath.Base(path) != folderName {
		return false
	}
	entries, _ := os.ReadDir(path)
	return len(entries) > 0 && entryName.MatchString(entries[0].Name())
}

func unusable(err error) error {
	return fmt.Errorf("a text this large needs the token cache (%w); make room there, or set %s to another folder", err, variable)
}

func (k key) makeDir() error {
	err := k.err
	if err == nil {
		err = os.MkdirAll(k.dir(), 0o777)
	}
	if err != nil {
		return unusable(err)
	}
	return nil
}

// ensure returns once found does, having stored the entry unless another process did.
func (t *Text) ensure(ctx context.Context, k key, found func() bool, fill func(io.Writer) (any, error)) error {
	if found() {
		return nil
	}
	unlock, err := t.lock(ctx, k)
	if err != nil {
		return err
	}
	defer unlock()
	if found() {
		return nil
	}
	if _, err := os.Stat(k.file()); err == nil {
		t.progress(fmt.Sprintf("The token cache's %s is damaged, and is being made again.", k.file()), 0, 0)
	}
	sweep(k.root)
	// Where locks bind one host alone, another takes the partial file for a leftover.
	for retries := 2; ; retries-- {
		err := k.store(fill)
		vanished := errors.Is(err, fs.ErrNotExist)
		switch {
		case (err == nil || vanished) && found():
			return nil
		case err == nil:
			return unusable(fmt.Errorf("cannot map %s into memory", k.file()))
		case !vanished || retries == 0:
			return err
		}
	}
}

func lockOf(dir string) *flock.Flock {
	return flock.New(filepath.Join(dir, lockFile), flock.SetPermissions(0o666))
}

// lock waits to be the entry's only builder. The system drops the lock when the
// process ends, however it ends.
func (t *Text) lock(ctx context.Context, k key) (unlock func(), err error) {
	if err := k.makeDir(); err != nil {
		return nil, err
	}
	if t.Follower {
		time.Sleep(500 * time.Millisecond)
	}
	lock := lockOf(k.dir())
	locked, err := lock.TryLock()
	if err == nil && !locked {
		t.progress("Waiting for another process that is preparing the same text.", 0, 0)
		locked, _ = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	if !locked {
		// Some shared file systems have no locks. Building twice is only wasteful.
		return func() {}, ctx.Err()
	}
	_ = atomicfile.RemoveLeftovers(k.dir())
	return func() { _ = lock.Unlock() }, nil
}

// sweep deletes what killed processes left, and entries that have long been unused.
// What it cannot delete harms no run.
func sweep(root string) {
	for _, dir := range entryDirs(root) {
		info, err := os.Stat(dir)
		lock := lockOf(dir)
		if locked, _ := lock.TryLock(); !locked {
			continue
		}
		_ = atomicfile.RemoveLeftovers(dir)
		_ = lock.Unlock()
		if err == nil && time.Since(info.ModTime()) > keptFor {
			_ = os.RemoveAll(dir)
		}
	}
}

func entryDirs(root string) (dirs []string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if entry.IsDir() && entryName.MatchString(entry.Name()) {
			dirs = append(dirs, filepath.Join(root, entry.Name()))
		}
	}
	return dirs
}

func totalSize(root string) (bytes int64) {
	for _, dir := range entryDirs(root) {
		if info, err := os.Stat(filepath.Join(dir, entryFile)); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}
