package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sync/errgroup"
)

// parallelFiles is how many files are asked about or downloaded at once.
const parallelFiles = 8

// A Snapshot is one commit of a model, whose files come into Dir as they are asked for.
type Snapshot struct {
	client *Client
	id     ID
	cache  repoCache
	commit string
	listed []string // the commit's files, if the hub has told them
	// cacheOnly forbids requests; hurried allows one short try at each question.
	cacheOnly, hurried bool
}

// Dir is the snapshot's folder in the cache.
func (s *Snapshot) Dir() string { return s.cache.file(s.commit, "") }

// Online reports whether Get downloads anything.
func (s *Snapshot) Online() bool { return !s.cacheOnly }

// Has reports whether a file is in Dir.
func (s *Snapshot) Has(name string) bool {
	return isSafePath(name) && exists(s.cache.file(s.commit, name))
}

// Offers reports whether the commit has a file, without downloading it.
func (s *Snapshot) Offers(ctx context.Context, name string) bool {
	if s.cacheOnly || s.Has(name) {
		return s.Has(name)
	}
	file, err := s.describe(ctx, s.commit, name)
	return err == nil && !file.absent
}

// Missing is the error for a needed file that Get did not bring. The advice is for
// when the hub lacks it. The error matches [fs.ErrNotExist].
func (s *Snapshot) Missing(name, advice string) error {
	if s.cacheOnly && !exists(s.cache.absence(s.commit, name)) {
		return s.notCached(name + " of")
	}
	return explain(fs.ErrNotExist, "%s has no %s; %s", s.id, name, advice)
}

func (s *Snapshot) notCached(what string) error {
	return explain(fs.ErrNotExist, "%s %s is not in the cache at %s; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it",
		what, s.id, s.client.cacheDir)
}

// Get brings into Dir those of the files that the commit has.
func (s *Snapshot) Get(ctx context.Context, names ...string) error {
	for _, name := range names {
		if !isSafePath(name) {
			return fmt.Errorf("%s names the file %.100q, which is outside its folder; use another model", s.id, name)
		}
	}
	if s.cacheOnly {
		return nil
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		group.Go(func() error { return s.get(groupCtx, name) })
	}
	err := group.Wait()
	return cmp.Or(context.Cause(ctx), err)
}

func (s *Snapshot) get(ctx context.Context, name string) error {
	if cached := s.Has(name); (cached && !seemsCut(s.cache.file(s.commit, name))) || (!cached && exists(s.cache.absence(s.commit, name))) {
		return nil
	}
	file, err := s.describe(ctx, s.commit, name)
	switch {
	case err != nil:
		return err
	case file.commit != "" && file.commit != s.commit:
		return s.client.notAHub("another commit than the one asked for")
	case file.absent:
		// A mirror's bare 404 may only mean that it has no copy, which must not be remembered.
		if file.commit != "" {
			remember(s.cache.absence(s.commit, name), "")
		}
		return nil
	}
	err = s.store(ctx, file)
	if _, local := errors.AsType[*fs.PathError](err); local {
		return fmt.Errorf("cannot write to the cache (%w); make room there, or set HF_HUB_CACHE to another folder", err)
	}
	return err
}

// resolve learns the revision's commit, which the answer about any file names.
// A mirror names it only for a file that exists.
func (s *Snapshot) resolve(ctx context.Context) error {
	names := []string{"config.json", "tokenizer.json", "adapter_config.json"}
	if s.id.Tag != "" {
		s.list(ctx)
		names = s.id.usualNames()
	}
	if s.id.pinned() {
		s.commit = s.id.Revision
	}
	if s.commit != "" {
		return nil
	}
	for _, name := range names {
		file, err := s.describe(ctx, s.id.Revision, name)
		if s.commit = file.commit; err != nil || s.commit != "" {
			return err
		}
	}
	if s.id.Revision != defaultRevision {
		return explain(fs.ErrNotExist, "%s has no model %s or no revision %q of it; check both names",
			s.client.endpoint.Host, s.id.repo(), s.id.Revision)
	}
	return s.client.noModel(s.id)
}
