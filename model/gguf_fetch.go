package model

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/hub"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

func fetchGGUF(ctx context.Context, client *hub.Client, id hub.ID) (string, error) {
	names := map[string]string{} // by the snapshot's folder
	dir, err := client.Fetch(ctx, id, func(s *hub.Snapshot) error {
		name, err := s.Tagged(ctx)
		if err != nil {
			return err
		}
		if err := s.Peek(ctx, name, checkGGUFStart); err != nil {
			return fmt.Errorf("%s: %w", id, err)
		}
		parts := gguf.Parts(name)
		if err := s.Get(ctx, parts...); err != nil {
			return err
		}
		if i := slices.IndexFunc(parts, func(part string) bool { return !s.Has(part) }); i >= 0 {
			return s.Missing(parts[i], "its other parts call for that one, so try another tag")
		}
		names[s.Dir()] = name
		return nil
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, names[dir]), nil
}

// checkGGUFStart refuses what the header shows to be unsupported, before the weights are downloaded.
func checkGGUFStart(file io.Reader) error {
	h, err := gguf.ReadHeader(file, math.MaxInt64)
	if err != nil {
		return nil //nolint:nilerr // it may be the network's fault, and Open will tell if not
	}
	if _, err = ggufFamily(h.Metadata); err == nil {
		_, err = bpe.FromGGUF(h.Metadata)
	}
	return cmp.Or(err, h.CheckTypes())
}
