package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// inTestModels moves to a folder that has the test models.
func inTestModels(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := writeTestModels("."); err != nil {
		t.Fatal(err)
	}
}

func tryGenerate(ctx context.Context, in io.Reader, args ...string) (code int, results, notes string) {
	var out, err strings.Builder
	code = run(ctx, &streams{in: in, out: &out, err: &err}, append([]string{"generate", "--threads", "1"}, args...))
	return code, out.String(), err.String()
}

func TestGroupsOfPromptsEqualOneCall(t *testing.T) {
	inTestModels(t)
	const samples = 3
	var prompts []string
	var lines strings.Builder
	for i := range 2*groupSize(samples) + 5 {
		prompts = append(prompts, fmt.Sprint("p", i*i))
		fmt.Fprintf(&lines, "{\"id\": %d, \"prompt\": %q}\n", i, prompts[i])
	}
	m, modelErr := model.Open("seeded", model.Options{})
	tok, tokenizerErr := tokenizer.Open("seeded")
	device, deviceErr := kernels.Open(kernels.Options{Threads: 1})
	if modelErr != nil || tokenizerErr != nil || deviceErr != nil {
		t.Fatal(modelErr, tokenizerErr, deviceErr)
	}
	defer m.Close()
	defer device.Close()
	options := inference.ModelOptions(m)
	options.MaxTokens, options.Samples, options.Seeds, options.LogProbs = 3, samples, []uint64{9}, true
	want, err := inference.Generate(t.Context(), m, tok, device, prompts, options)
	if err != nil {
		t.Fatal(err)
	}

	code, results, notes := tryGenerate(t.Context(), strings.NewReader(lines.String()), strings.Fields("-m seeded -n 3 --samples 3 --seed 9 --json --prompts -")...)
	if code != 0 || strings.Count(results, "\n") != len(want) {
		t.Fatalf("exit code %d with %d lines: %s", code, strings.Count(results, "\n"), notes)
	}
	for i, line := range slices.Collect(strings.Lines(results)) {
		var got sampleReport
		if err := json.Unmarshal([]byte(line), &got); err != nil || string(got.ID) != fmt.Sprint(i/samples) ||
			!slices.Equal(got.TokenIDs, want[i].TokenIDs) || !slices.EqualFunc(got.LogProbs, want[i].LogProbs, func(a, b float64) bool { return math.Abs(a-b) < 1e-5 }) {
			t.Fatalf("result %d is %s, want %+v", i, line, want[i])
		}
	}
}

func TestLateBrokenPromptComesBeforeAnyResult(t *testing.T) {
	inTestModels(t)
	for name, lines := range map[string][2]string{
		"p.txt":       {"a\r\n", "\xff"},
		"p.jsonl":     {`{"prompt": "a"}` + "\n", `{"prompt": 1}`},
		"latin.jsonl": {`{"prompt": "a"}` + "\n", "{\"prompt\": \"\xe9\"}"},
		"chat.jsonl":  {`{"prompt": "a"}` + "\n", `{"messages": [{"role": "user", "content": "no template"}]}`},
	} {
		if err := os.WriteFile(name, []byte(strings.Repeat(lines[0], 3000)+lines[1]), 0o644); err != nil {
			t.Fatal(err)
		}
		code, results, notes := tryGenerate(t.Context(), nil, "-m", "scripted", "--prompts", name)
		if code != exitFailure || results != "" || !strings.Contains(notes, name+": line 3001") {
			t.Errorf("%s: exit code %d, %d bytes of results and the notes %q", name, code, len(results), notes)
		}
	}
}

func TestCompressedPromptsAreNamedAsSuch(t *testing.T) {
	file := newPromptFile(&streams{}, "p.jsonl.gz", strings.NewReader("\x1f\x8b\x08"))
	if err := file.each(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "unpack it") {
		t.Errorf("it gave %v", err)
	}
}

// endless repeats its text.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestEndlessInputIsStreamedOrRefused(t *testing.T) {
	inTestModels(t)
	for _, line := range []string{"a\n", `{"prompt": "a"}`} {
		ctx, cancel := context.WithCancel(t.Context())
		out := &interruptingWriter{interrupt: func() error { cancel(); return nil }}
		s := &streams{in: &endless{text: strings.Repeat(line, 1000)}, out: out, err: io.Discard}
		if code := run(ctx, s, strings.Fields("generate -m scripted --prompts -")); code != exitInterrupted || len(out.writes) < 3 {
			t.Errorf("%q: exit code %d after %d writes", line, code, len(out.writes))
		}
		cancel()
	}
	for _, args := range []string{"-m scripted --prompts -", "-m scripted -"} {
		code, _, notes := tryGenerate(t.Context(), &endless{text: strings.Repeat("\x00", 1<<16)}, strings.Fields(args)...)
		if code != exitFailure || !strings.Contains(notes, "64 MiB") {
			t.Errorf("%s: exit code %d and the notes %q", args, code, notes)
		}
	}
}

// interruptingReader is a silent pipe, during whose first read comes Ctrl-C.
type interruptingReader struct {
	interrupt func()
	end       <-chan struct{}
}

func (r interruptingReader) Read([]byte) (int, error) {
	r.interrupt()
	<-r.end
	return 0, io.EOF
}

func TestInterruptEndsTheWaitForPrompts(t *testing.T) {
	inTestModels(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if code, _, notes := tryGenerate(ctx, interruptingReader{cancel, t.Context().Done()}, "-m", "scripted", "--prompts", "-"); code != exitInterrupted {
		t.Errorf("exit code %d and the notes %q", code, notes)
	}
}

func TestUnreadInputBringsAHint(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("what polling says of a closed pipe differs between systems")
	}
	inTestModels(t)
	for _, c := range []struct {
		input, args  string
		closed, want bool
	}{
		{"a", "", true, true}, {"a", "x", true, true}, {"a", "x", false, true}, {"", "", false, true},
		{"", "x", false, false}, {"", "", true, false}, {"a", "-", true, false},
	} {
		reader, writer, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		if _, _ = writer.WriteString(c.input); c.closed {
			writer.Close()
		}
		code, _, notes := tryGenerate(t.Context(), reader, strings.Fields("-m scripted "+c.args)...)
		if code != 0 || strings.Contains(notes, "give - as the prompt") != c.want {
			t.Errorf("%+v: exit code %d and the notes %q", c, code, notes)
		}
		reader.Close()
		writer.Close()
	}
	file, err := os.Open(filepath.Join("scripted", "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, _, notes := tryGenerate(t.Context(), file, "-m", "scripted"); !strings.Contains(notes, "give - as the prompt") {
		t.Errorf("a redirected file gave the notes %q", notes)
	}
}
