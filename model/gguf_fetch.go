package model

import (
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
		parts := gguf.Parts(name)
		if err := checkGGUFHeaders(ctx, s, parts); err != nil {
			return fmt.Errorf("%s: %w", id, err)
		}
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

// checkGGUFHeaders refuses what the headers show to be unsupported, before the weights are downloaded.
func checkGGUFHeaders(ctx context.Context, s *hub.Snapshot, parts []string) error {
	var whole gguf.Header
	for _, part := range parts {
		var h *gguf.Header
		s.Peek(ctx, part, func(file io.Reader) { h, _ = gguf.ReadHeader(file, math.MaxInt64) })
		if h == nil {
			return nil // it is cached, or it may be the network's fault, and Open will tell if not
		}
		if err := whole.Add(h); err != nil {
			return fmt.Errorf("%s %w", part, err)
		}
	}
	var m Model
	if err := m.readGGUFConfig(&whole, nil); err != nil {
		return err
	}
	if _, err := m.config.matchGGUFTensors(&whole); err != nil {
		return err
	}
	_, err := bpe.FromGGUF(whole.Metadata)
	return err
}
