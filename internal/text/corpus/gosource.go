package corpus

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// goFolders hold everyday Go, with few tables and little that is tied to a system.
var goFolders = []string{
	"archive", "bufio", "bytes", "container", "context", "database", "encoding", "errors", "expvar", "flag", "fmt",
	"go", "html", "io", "log", "mime", "net/http", "net/mail", "net/rpc", "net/smtp", "net/textproto", "net/url",
	"os/exec", "path", "regexp", "slices", "sort", "strings", "testing", "text",
}

// GoSource reads the hand-written code of some of Go's standard library, from
// the installation that the go command names.
func GoSource(ctx context.Context) (*Text, error) {
	output, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, errors.New("there is no working go command whose source could be learnt from; name some text with --data")
	}
	root := filepath.Join(strings.TrimSpace(string(output)), "src")
	documents, err := readGoSource(os.DirFS(root))
	if err != nil || len(documents) == 0 {
		return nil, fmt.Errorf("cannot read Go's own source in %s; name some text with --data", root)
	}
	return &Text{paths: []string{root}, documents: documents}, nil
}

func readGoSource(source fs.FS) ([]string, error) {
	var names []string
	for _, folder := range goFolders {
		err := fs.WalkDir(source, folder, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), "_")):
				return fs.SkipDir
			case !entry.IsDir() && path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go"):
				names = append(names, name)
			}
			return nil
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	// A fixed shuffle, so that the held-out end is like the rest.
	slices.SortFunc(names, func(a, b string) int {
		x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
		return bytes.Compare(x[:], y[:])
	})
	var documents []string
	for _, name := range names {
		data, err := fs.ReadFile(source, name)
		if err != nil {
			return nil, err
		}
		text, err := Decode(data)
		if err != nil || strings.Contains(text, "\n// Code generated ") || strings.HasPrefix(text, "// Code generated ") {
			continue
		}
		const mostBytesPerFunction = 3000 // beyond which a file is tables or prose
		if code := withoutCommentLines(text); len(code) < mostBytesPerFunction*strings.Count(code, "\nfunc ") {
			documents = append(documents, code)
		}
	}
	return documents, nil
}

// withoutCommentLines spares a minute's model from learning English as well.
func withoutCommentLines(text string) string {
	var code strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "//") {
			code.WriteString(line)
		}
	}
	return strings.TrimLeft(code.String(), "\n")
}
