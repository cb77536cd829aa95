package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const lockPoll = 50 * time.Millisecond

// store puts a file into the snapshot, downloading its blob unless the cache has it.
func (s *Snapshot) store(ctx context.Context, file remoteFile) error {
	blob, path := s.cache.blob(file.etag), s.cache.file(s.commit, file.name)
	if err := makeParents(blob, path, s.cache.lock(file.etag)); err != nil {
		return err
	}
	lock := flock.New(s.cache.lock(file.etag), flock.SetPermissions(0o664))
	defer lock.Close()
	if err := s.await(ctx, lock, file); err != nil {
		return err
	}
	if file.isAt(path) { // another process was first
		return nil
	}
	fresh := !file.isAt(blob)
	if fresh {
		if err := s.fetchBlob(ctx, file, blob); err != nil {
			if file.isAt(path) { // another host was first, and moved the blob
				return nil
			}
			return err
		}
	}
	return s.client.link(blob, path, fresh)
}

// fetchBlob renames a verified download into place.
func (s *Snapshot) fetchBlob(ctx context.Context, file remoteFile, blob string) error {
	partial := claimPartial(blob)
	err := s.download(ctx, file, partial)
	if err == nil {
		err = os.Rename(partial, blob)
	}
	if err != nil && !file.isAt(blob) { // a host that finishes first removes our file
		_ = os.Rename(partial, blob+partialSuffix)
		return err
	}
	for _, path := range partialsOf(blob) {
		_ = os.Remove(path)
	}
	return nil
}

// isAt goes by the size, or by the checksum if the size is not known.
func (f remoteFile) isAt(path string) bool {
	size := sizeOf(path)
	if f.size != unknownSize || size < 0 {
		return size >= 0 && size == f.size
	}
	contents, err := os.Open(path)
	if err != nil {
		return false
	}
	defer contents.Close()
	intact, err := matchesEtag(contents, size, f.etag)
	return intact && err == nil
}

// await takes a blob's lock, and meanwhile reports the progress of whoever holds it.
func (s *Snapshot) await(ctx context.Context, lock *flock.Flock, file remoteFile) error {
	for {
		// A file system that has no locks, as on some clusters, leaves the checksum as the only guard.
		if locked, err := lock.TryLock(); locked || errors.Is(err, errors.ErrUnsupported) {
			return nil
		} else if err != nil {
			return err
		}
		_, done := longestPartial(s.cache.blob(file.etag))
		s.client.report(file, done)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

// download completes and verifies the file at path.
func (s *Snapshot) download(ctx context.Context, file remoteFile, path string) error {
	// What an earlier run left may be at fault, so a mismatch gets one try from the start.
	for range 2 {
		if intact, err := s.complete(ctx, file, path); intact || err != nil {
			return err
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s of %s arrived damaged twice: its size or checksum is not the hub's; check any proxy or mirror, and try again",
		file.name, s.id)
}

func (s *Snapshot) complete(ctx context.Context, file remoteFile, path string) (intact bool, err error) {
	out, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return false, err
	}
	defer out.Close()
	t := &transfer{snapshot: s, file: file, out: out}
	if t.done, err = out.Seek(0, io.SeekEnd); err != nil {
		return false, err
	}
	furthest := t.done
	err = s.client.retry(ctx, maxAttempts, func() (bool, error) {
		err := t.resume(ctx)
		advanced := t.done > furthest
		furthest = max(furthest, t.done)
		return advanced, err
	})
	if err != nil || (t.done != file.size && file.size != unknownSize) {
		return false, err
	}
	if err := out.Sync(); err != nil {
		return false, err
	}
	return matchesEtag(io.NewSectionReader(out, 0, t.done), t.done, file.etag)
}

// A transfer is a file of which done bytes are on disk.
type transfer struct {
	snapshot *Snapshot
	file     remoteFile
	out      *os.File
	done     int64
}

// resume makes one request for the rest. It goes by way of the hub each time,
// because the address that the hub redirects to expires.
func (t *transfer) resume(ctx context.Context) error {
	sized := t.file.size != unknownSize
	if sized && t.done >= t.file.size {
		return nil
	}
	s, client := t.snapshot, t.snapshot.client
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(client.stallTimeout, func() { cancel(silence(client.stallTimeout)) })
	defer watchdog.Stop()

	client.report(t.file, t.done)
	response, err := s.request(ctx, http.MethodGet, s.commit, t.file.name, t.done)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := t.seekTo(response); err != nil {
		return err
	}
	buffer := make([]byte, 256<<10)
	for {
		watchdog.Reset(client.stallTimeout)
		n, err := response.Body.Read(buffer)
		watchdog.Stop() // a slow disk is no stall
		if t.done += int64(n); sized && t.done > t.file.size {
			return nil // the caller sees the wrong size
		}
		if _, err := t.out.Write(buffer[:n]); err != nil {
			return err
		}
		client.report(t.file, t.done)
		switch {
		case err != nil && t.done == t.file.size, errors.Is(err, io.EOF) && !sized:
			return nil
		case errors.Is(err, io.EOF):
			return client.unreachable(ctx, io.ErrUnexpectedEOF)
		case err != nil:
			return client.unreachable(ctx, err)
		}
	}
}

// seekTo moves to where the response's body belongs: the start, if the server did not honour the range.
func (t *transfer) seekTo(response *http.Response) error {
	client := t.snapshot.client
	var failure error
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusPartialContent, http.StatusRequestedRangeNotSatisfiable:
		if strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
			return nil
		}
		failure = transientError{error: client.notAHub("the wrong part of a file")}
	default:
		return client.refusal(t.snapshot.id, response)
	}
	t.done = 0
	if _, err := t.out.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := t.out.Truncate(0); err != nil {
		return err
	}
	return failure
}

// digestFor returns the hash that an etag is, which on the hub is the SHA-256 of a large file
// and Git's hash of a small one. It is nil for a mirror's own kind of etag, which proves nothing.
func digestFor(etag string, size int64) hash.Hash {
	switch sum, err := hex.DecodeString(etag); {
	case err == nil && len(sum) == sha256.Size:
		return sha256.New()
	case err == nil && len(sum) == sha1.Size:
		digest := sha1.New()
		fmt.Fprintf(digest, "blob %d\x00", size)
		return digest
	}
	return nil
}

func matchesEtag(contents io.Reader, size int64, etag string) (bool, error) {
	digest := digestFor(etag, size)
	if digest == nil {
		return true, nil
	}
	_, err := io.Copy(digest, contents)
	return strings.EqualFold(hex.EncodeToString(digest.Sum(nil)), etag), err
}
