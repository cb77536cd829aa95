package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
	"github.com/minigpt-go/minigpt/model"
)

func wantExit(t *testing.T, want int, args, message string) {
	t.Helper()
	if code, _, stderr := runInProcess(t, args); code != want || !strings.Contains(stderr, message) {
		t.Errorf("%s gave %d: %s", args, code, stderr)
	}
}

func TestExportKeepsEveryPartOfItsSource(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, part := range gguf.Parts("s-00001-of-00003.gguf") {
		wantNoError(t, os.WriteFile(part+".blob", nil, 0o666))
		if err := os.Symlink(part+".blob", part); err != nil {
			t.Skip("this system makes no links:", err)
		}
	}
	wantNoError(t, os.Rename("s-00001-of-00003.gguf.blob", "first.gguf"))
	wantNoError(t, os.Symlink("first.gguf", "s-00001-of-00003.gguf.blob"))
	wantExit(t, exitUsage, "export -m s-00002-of-00003.gguf --overwrite --out s-00001-of-00003.gguf", "split set")
	wantExit(t, exitUsage, "export -m s-00002-of-00003.gguf --overwrite --out first.gguf", "holds the model to export")
}

func TestExportLeavesTheHubsCacheAlone(t *testing.T) {
	publishModel(t)
	t.Chdir(t.TempDir())
	dir, err := model.Fetch(t.Context(), hubtest.ID, model.FetchOptions{})
	wantNoError(t, err)
	for _, out := range []string{dir, filepath.Join(dir, "new.gguf")} {
		wantExit(t, exitUsage, "export -m "+hubtest.ID+" --overwrite --out "+out, "inside the cache")
	}
}

func wantNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
