package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
)

// Scripts get their models from "minigpt test-models", which only the test binary has.
func init() {
	commands = append(commands, func(*streams) *cobra.Command {
		return &cobra.Command{Use: "test-models", Hidden: true, RunE: func(*cobra.Command, []string) error { return writeTestModels(".") }}
	})
}

// writeTestModels makes two folders. The model in "seeded" is random. The one in
// "scripted" continues "a" with "bcd", "x" with "ENDing" and "!" with an escape
// character, each followed by EOS, and repeats "z" for ever.
func writeTestModels(root string) error {
	const en, ding, eos = testmodel.FirstPiece, testmodel.FirstPiece + 1, testmodel.EOS
	config := testmodel.Config(model.GPT2, 264, 16)
	seeded, seededErr := testmodel.Seeded(config, 1)
	scripted, scriptedErr := testmodel.Scripted(config,
		[]int32{'a', 'b', 'c', 'd', eos, 'c'}, []int32{'x', en, ding, eos}, []int32{'!', 0x1b, eos}, []int32{'z', 'z'})
	if err := errors.Join(seededErr, scriptedErr); err != nil {
		return err
	}
	for name, m := range map[string]*model.Model{"seeded": seeded, "scripted": scripted} {
		dir := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(dir, 0o755), m.Save(dir), testmodel.WriteTokenizer(dir, "EN", "Ding")); err != nil {
			return err
		}
	}
	return nil
}

// splitPrompts reads text from a pipe that gives a byte at a time.
func splitPrompts(t *testing.T, text string) (prompts []string, err error) {
	file := newPromptFile(&streams{}, "file", iotest.OneByteReader(strings.NewReader(text)))
	err = file.each(t.Context(), func(p prompt) error { prompts = append(prompts, p.text); return nil })
	return prompts, err
}

func TestMessyPromptFilesEqualTheCleanOne(t *testing.T) {
	for _, text := range []string{
		"a \né\n",
		"a \né",
		"\ufeffa \r\né\r\n",
		"\n \t\na \r\ré\n\n",
		"\xff\xfea\x00 \x00\r\x00\n\x00\xe9\x00",
		"\xfe\xff\x00a\x00 \x00\n\x00\xe9",
	} {
		if got, err := splitPrompts(t, text); err != nil || !slices.Equal(got, []string{"a ", "é"}) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":              "no prompts",
		"\ufeff\r\n":    "no prompts",
		"a\n\xe9":       "line 2",
		"\ufeffa\n\xe9": "line 2",
		"a\x00b\x00":    "line 1",
	} {
		if _, err := splitPrompts(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

// interruptingWriter calls interrupt at its third write.
type interruptingWriter struct {
	writes    []string
	interrupt func() error
}

func (w *interruptingWriter) Write(p []byte) (int, error) {
	if w.writes = append(w.writes, string(p)); len(w.writes) == 3 {
		return len(p), w.interrupt()
	}
	return len(p), nil
}

func TestGenerateStreamsUntilInterrupted(t *testing.T) {
	root := t.TempDir()
	if err := writeTestModels(root); err != nil {
		t.Fatal(err)
	}
	for _, wantCode := range []int{exitInterrupted, exitFailure} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		out := &interruptingWriter{interrupt: func() error {
			if wantCode == exitFailure {
				return errors.New("the disk is full")
			}
			cancel()
			return nil
		}}
		var notes strings.Builder
		code := run(ctx, &streams{out: out, err: &notes}, []string{"generate", "-m", filepath.Join(root, "scripted"), "z"})
		if code != wantCode || !slices.Equal(out.writes, []string{"zz", "z", "z", "\n"}) {
			t.Errorf("exit code %d after the writes %q and the notes %q", code, out.writes, notes.String())
		}
	}
}
