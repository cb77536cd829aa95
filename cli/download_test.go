package cli

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
)

func TestCommandsDownloadWhatTheyNeed(t *testing.T) {
	server := publishModel(t)
	expect := func(command, downloads, note string) {
		t.Helper()
		var out, notes strings.Builder
		s := &streams{in: strings.NewReader("a"), out: &out, err: &notes}
		code := run(t.Context(), s, append(strings.Fields(command), "-m", hubtest.ID))
		_, got := server.Traffic()
		if code != 0 || out.Len() == 0 || strings.Join(got, " ") != downloads || !strings.Contains(notes.String(), note) {
			t.Errorf("%s: exit %d after downloading %q, want %q and the note %q\n%s", command, code, got, downloads, note, &notes)
		}
	}
	expect("tokenizer encode", "tokenizer.json", "Downloading owner/name.")
	expect("bench generate --random-weights --prompt-tokens 2 -n 2", "config.json", "Downloading")
	expect("info", "model.safetensors", "Downloading")
	server.Close()
	expect("info", "", "warning: using the cached copy of owner/name")
}

func TestUnusableTokenizerSparesTheWeights(t *testing.T) {
	files := hubtest.ReadFolder(t, "../model/testdata/forms/llama32-bf16")
	files["tokenizer.json"] = []byte(`{"model": {"type": "Unigram"}}`)
	server := hubtest.New(t)
	server.Publish("main", files)
	var notes strings.Builder
	code := run(t.Context(), &streams{out: &notes, err: &notes}, []string{"generate", "-m", hubtest.ID, "a"})
	_, downloads := server.Traffic()
	if code != exitFailure || !strings.Contains(notes.String(), "tokenizer.json") || slices.Contains(downloads, "model.safetensors") {
		t.Errorf("exit %d after downloading %q\n%s", code, downloads, &notes)
	}
}

func TestSlipsInOtherFlagsSpareTheDownload(t *testing.T) {
	server := hubtest.New(t)
	server.Publish("main", hubtest.ReadFolder(t, "../model/testdata/forms/llama32-bf16"))
	for _, command := range []string{"train --init", "eval -m"} {
		for flags, want := range map[string]int{
			"--data missing.txt":          exitFailure,
			"--data . --encoding klingon": exitUsage,
			"--data . --device abacus":    exitUsage,
		} {
			var notes strings.Builder
			args := strings.Fields(command + " " + hubtest.ID + " " + flags)
			code := run(t.Context(), &streams{out: &notes, err: &notes}, args)
			if _, downloads := server.Traffic(); code != want || len(downloads) > 0 {
				t.Errorf("%s: exit %d after downloading %q, want %d and nothing\n%s", args, code, downloads, want, &notes)
			}
		}
	}
}

func tinyModelFiles(t *testing.T) map[string][]byte {
	dir := t.TempDir()
	if err := testmodel.WriteTokenizer(dir); err != nil {
		t.Fatal(err)
	}
	files := hubtest.ReadFolder(t, "../model/testdata/forms/llama32-bf16")
	files["tokenizer.json"] = hubtest.ReadFolder(t, dir)["tokenizer.json"]
	delete(files, "generation_config.json")
	return files
}

func publishModel(t *testing.T) *hubtest.Hub {
	server := hubtest.New(t)
	server.Publish("main", tinyModelFiles(t))
	return server
}

func fineTunePublished(t *testing.T, flags string) (code int, notes string) {
	var out strings.Builder
	args := strings.Fields("train --data cli.go --init " + hubtest.ID + " " + flags)
	return run(t.Context(), &streams{out: &out, err: &out}, args), out.String()
}

func TestSlipsInAFineTuneSpareTheDownload(t *testing.T) {
	for _, slip := range []struct {
		flags, says string
		code        int
	}{
		{"--set lr=0.1", "did you mean learning_rate", exitUsage},
		{"--steps many", "steps must be a whole number", exitUsage},
		{"--config missing.yaml", "neither a file nor a preset", exitUsage},
		{"--out cli.go", "is a file", exitFailure},
		{"--out ../training/testdata/state-v1", "already holds a run", exitFailure},
	} {
		server := publishModel(t)
		code, notes := fineTunePublished(t, slip.flags)
		_, downloads := server.Traffic()
		if code != slip.code || !strings.Contains(notes, slip.says) || len(downloads) > 0 {
			t.Errorf("%s: exit %d after downloading %q\n%s", slip.flags, code, downloads, notes)
		}
	}
}

func TestPipedConfigOutlastsTheDownload(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a pipe has no path under /dev/fd on Windows")
	}
	publishModel(t)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	fmt.Fprintln(writer, "layers: 999")
	writer.Close()
	code, notes := fineTunePublished(t, fmt.Sprintf("--out %s --config /dev/fd/%d", t.TempDir(), reader.Fd()))
	if code != exitUsage || !strings.Contains(notes, "not 999") {
		t.Errorf("exit %d, want the piped config's layers refused\n%s", code, notes)
	}
}
