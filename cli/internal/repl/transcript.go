package repl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

const (
	transcriptFormat   = "minigpt-transcript"
	transcriptVersion  = 1
	maxTranscriptBytes = 256 << 20
)

// transcript is the stored form of a conversation. It holds text and no ids, so that
// another model can take it up.
type transcript struct {
	Format  string  `json:"format"`
	Version int     `json:"version"`
	Chat    bool    `json:"chat"`
	System  *string `json:"system,omitempty"`
	Turns   []turn  `json:"turns"`
}

func (s *Session) transcript() transcript {
	return transcript{transcriptFormat, transcriptVersion, s.history.isChat(), s.history.system, append([]turn{}, s.history.turns...)}
}

func readTranscript(path string) (t transcript, err error) {
	notTranscript := fmt.Errorf("%s is not a transcript", path)
	info, err := os.Stat(path)
	if err != nil {
		return t, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxTranscriptBytes {
		return t, notTranscript
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return t, err
	}
	if data, err = textfile.Decode(data, textfile.Unchecked); err == nil {
		err = json.Unmarshal(data, &t)
	}
	switch {
	case t.Format == transcriptFormat && t.Version > transcriptVersion:
		return t, fmt.Errorf("%s is a transcript of version %d, which needs a newer minigpt", path, t.Version)
	case err != nil || t.Format != transcriptFormat || t.Version < 1:
		return t, notTranscript
	}
	return t, nil
}

func (s *Session) save(_ context.Context, argument string) error {
	path, err := pathOf(argument)
	if err != nil {
		return err
	}
	if _, err := readTranscript(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; it was left alone, so choose another name", err)
	}
	err = atomicfile.WriteThrough(path, func(w io.Writer) error {
		encoder := textfile.NewJSONEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(s.transcript())
	})
	if err == nil {
		s.out.notef("Saved %s to %s.", countTurns(len(s.history.turns)), path)
	}
	return err
}

func (s *Session) load(_ context.Context, argument string) error {
	path, err := pathOf(argument)
	if err != nil {
		return err
	}
	t, err := readTranscript(path)
	switch {
	case err != nil:
		return fmt.Errorf("%w; give a file that /save wrote", err)
	case t.Chat && !s.history.isChat():
		return fmt.Errorf("%s holds a chat; load it in a chat with an instruct model", path)
	case !t.Chat && s.history.isChat():
		return fmt.Errorf("%s holds plain text; start with --chat=false to load it", path)
	}
	s.history.system = t.System
	s.history.replaceTurns(t.Turns)
	s.out.notef("Loaded %s; /show prints the conversation.", countTurns(len(t.Turns)))
	return nil
}

func countTurns(n int) string {
	if n == 1 {
		return "1 turn"
	}
	return fmt.Sprintf("%d turns", n)
}

func pathOf(argument string) (string, error) {
	path := unquote(strings.TrimSpace(argument))
	if path == "" {
		return "", errors.New("the file's name is missing; add one, such as chat.json")
	}
	return expandHome(path), nil
}

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}
