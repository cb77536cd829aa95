package bpe

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// goSource is 50 MB of text that every machine with Go has.
func goSource(b *testing.B) string {
	b.Helper()
	root := strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())))
	var text strings.Builder
	err := filepath.WalkDir(filepath.Join(root, "src")+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && text.Len() < 50e6 && !entry.IsDir() && strings.HasSuffix(path, ".go") {
			text.Write(must(os.ReadFile(path)))
		}
		return err
	})
	return must(text.String(), err)
}

func BenchmarkOpen(b *testing.B) {
	for _, name := range publishedNames {
		b.Run(name, func(b *testing.B) {
			dir := publishedFolder(b, name)
			for b.Loop() {
				must(Open(dir))
			}
		})
	}
}

func BenchmarkEncodeCold(b *testing.B) {
	text := goSource(b)
	for _, name := range publishedNames {
		b.Run(name, func(b *testing.B) {
			tok := must(Open(publishedFolder(b, name)))
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				tok.encoders.idle = nil
				must(tok.EncodePlain(text))
			}
		})
	}
}

func BenchmarkTrain(b *testing.B) {
	text := goSource(b)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		trained(b, 32_000, text)
	}
}
