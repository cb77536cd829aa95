package corpus

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(content), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// gathered is a scan's result with its documents joined up.
type gathered struct {
	Summary
	Documents []string
	Chats     [][]chat.Message
	Whole     []chat.Conversation
}

func (g *gathered) add(piece Piece) error {
	if piece.Text == "" || !utf8.ValidString(piece.Text) {
		return errors.New("a piece is empty or cuts a character")
	}
	if piece.First {
		g.Documents = append(g.Documents, "")
	}
	g.Documents[len(g.Documents)-1] += piece.Text
	return nil
}

func (g *gathered) visitor() Visitor {
	return Visitor{Piece: g.add, Conversation: func(c Conversation) error {
		var messages []chat.Message
		for _, turn := range c.Turns {
			messages = append(messages, turn.Message)
		}
		g.Chats, g.Whole = append(g.Chats, messages), append(g.Whole, c.Conversation)
		return nil
	}}
}

func readAll(ctx context.Context, paths []string, options Options) (g gathered, err error) {
	text, err := Open(ctx, paths, options)
	if err != nil {
		return g, err
	}
	defer text.Close()
	g.Summary, err = text.Scan(ctx, g.visitor())
	return g, err
}

func inZstd(text string) string {
	w, _ := zstd.NewWriter(nil)
	return string(w.EncodeAll([]byte(text), nil))
}

func readOne(t *testing.T, name, content, encoding string) (gathered, error) {
	t.Helper()
	path := filepath.Join(writeFiles(t, map[string]string{name: content}), name)
	return readAll(t.Context(), []string{path}, Options{Encoding: encoding})
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestMessyFilesReadAsTheCleanOne(t *testing.T) {
	const text, record = "café 🙂\nline two\n", `{"id": 1, "text": "café \ud83d\ude42\nline two\n"}`
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	for _, c := range []struct{ name, content, encoding string }{
		{"plain.txt", text, ""},
		{"bom.txt", "\ufeff" + text, ""},
		{"crlf.txt", crlf, ""},
		{"cr.txt", strings.ReplaceAll(text, "\n", "\r"), ""},
		{"le.txt", inUTF16("\ufeff"+crlf, binary.LittleEndian), ""},
		{"be.txt", inUTF16("\ufeff"+text, binary.BigEndian), ""},
		{"unmarked.txt", inUTF16(text, binary.LittleEndian), "UTF-16LE"},
		{"mark-wins.txt", "\ufeff" + text, "latin1"},
		{"text.gz", gzipped(text), ""},
		{"members.gz", gzipped(text[:4]) + gzipped(text[4:]), ""},
		{"one.jsonl", record, ""},
		{"blank.JSONL", "\ufeff\r\n" + record + "\r\n  \r\n" + `{"text": ""}` + "\n\ufeff" + `{"text": null}`, ""},
		{"crlf-inside.jsonl", strings.ReplaceAll(record, `\n`, `\r\n`), ""},
		{"utf16.jsonl.gz", gzipped(inUTF16("\ufeff"+record, binary.LittleEndian)), ""},
		{"c4.json.gz", gzipped(record), ""},
		{"frames.zst", "\x50\x2a\x4d\x18\x01\x00\x00\x00?" + inZstd(text[:4]) + inZstd(text[4:]), ""},
		{"pile.jsonl.zst", inZstd(record), ""},
	} {
		got, err := readOne(t, c.name, c.content, c.encoding)
		if err != nil || !slices.Equal(got.Documents, []string{text}) {
			t.Errorf("%s: got %q, %v", c.name, got.Documents, err)
		}
	}
}

func TestAStrayNULIsText(t *testing.T) {
	text := "a\x00" + strings.Repeat("日", sniffBytes) + "\x00"
	if got, err := readOne(t, "a.txt", "x"+text, ""); err != nil || got.Documents[0] != "x"+text {
		t.Errorf("got %v", err)
	}
}

func TestLegacyEncodings(t *testing.T) {
	for _, c := range []struct{ encoding, content, want string }{
		{"windows-1252", "caf\xe9 \x80", "café €"},
		{"latin-1", "caf\xe9", "café"},
		{"shift_jis", "\x93\xfa\x96\x7b", "日本"},
		{"cp437", "caf\x82", "café"},
	} {
		if got, err := readOne(t, "a.txt", c.content, c.encoding); err != nil || got.Documents[0] != c.want {
			t.Errorf("%s: got %q, %v", c.encoding, got.Documents, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	packed, long := gzipped(strings.Repeat("some text ", 5000)), strings.Repeat(`{"text":""}`+"\n", 50_000)
	for _, c := range []struct{ name, content, encoding, want string }{
		{"a.txt", "caf\xe9 au lait", "", "a.txt: byte 0xe9 at offset 3 is not UTF-8; name the encoding, as in --encoding"},
		{"a.txt", "\ufeffab\xff", "", "offset 5"},
		{"a.txt", "\xff\xfea\x00b", "", "offset 4 are not UTF-16"},
		{"a.txt", "\xff\xfe\x3d\xd8a\x00", "", "offset 2 are not UTF-16"},
		{"a.txt", inUTF16("text", binary.LittleEndian), "", "--encoding utf-16le"},
		{"a.txt", "ok\n\x93", "shift_jis", "line 2 is not shift_jis"},
		{"a.txt", "text", "klingon", `unknown encoding "klingon"`},
		{"a.txt", "", "", "there is no text in"},
		{"a.gz", packed[:len(packed)-9], "", "damaged or cut short"},
		{"a.jsonl", "{\"text\": \"a\"}\n\n{\"text\": \"b", "", "line 3 is not valid JSON"},
		{"a.jsonl", `{"body": "a", "id": 1}`, "", `line 1 has the fields ["body" "id"], but the shapes known are text;`},
		{"a.jsonl", `{"text": 7}`, "", "not a string"},
		{"a.jsonl", `["a"]`, "", "not a JSON object"},
		{"a.zst", inZstd(long)[:30], "", "its zstd data is damaged or cut short"},
		{"a.txt", long + "\xff", "", "offset 600000 "},
		{"a.txt", long + "\xe6\x97", "", "offset 600000 "},
		{"a.txt", inUTF16("\ufeff"+long, binary.LittleEndian) + "\x3d\xd8", "", "offset 1200002 "},
		{"a.txt", long + "\x93", "shift_jis", "line 50001 "},
		{"a.jsonl", long + "\n7", "", "line 50002 is not a JSON object"},
		{"a.jsonl", long + "\xff", "", "a.jsonl: byte 0xff at offset 600000 "},
	} {
		if _, err := readOne(t, c.name, c.content, c.encoding); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestFolders(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"b.txt": "four", "a/z.md": "three", "a/r.jsonl": `{"text":"one"}` + "\n" + `{"text":"two"}`,
		"c.json": `{"not": "records"}`, "empty.txt": "", "ignored.txt": "no", ".git/HEAD": "no", ".hidden": "no",
		"image.png": "\x89PNG\r\n\x1a\n\x00\x00", "packed.tar.gz": gzipped("name\x00\x00\x00"), "paper.pdf": "%PDF-1.7\n%\xe2\xe3",
	})
	if err := os.Symlink(dir, filepath.Join(dir, "a", "loop")); err != nil {
		t.Logf("going on without a loop of links: %v", err)
	}
	got, err := readAll(t.Context(), []string{dir}, Options{Ignore: func(path string) bool { return filepath.Base(path) == "ignored.txt" }})
	want := []string{"one", "two", "three", "four", `{"not": "records"}`}
	if err != nil || !slices.Equal(got.Documents, want) || got.Files != 5 || got.Skipped != 3 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReadingStops(t *testing.T) {
	dir := writeFiles(t, map[string]string{"a.jsonl": strings.Repeat(plainChat, 3)})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := readAll(ctx, []string{dir}, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
}

func TestBlocksEndAnywhere(t *testing.T) {
	const text = "é🙂\n日\r\r\n本\r\na\r"
	for _, c := range []struct{ encoding, unit, want string }{
		{"utf-8", text, "é🙂\n日\r\n本\na\r"},
		{"utf-16be", inUTF16(text, binary.BigEndian), "é🙂\n日\r\n本\na\r"},
		{"shift_jis", "\x93\xfa\r\n\x96\x7ba", "日\n本a"},
		{"utf-8", "é\ra\r", "é\na\n"},
	} {
		charset, _ := textfile.Lookup(c.encoding)
		for size := 12; size < 40; size++ {
			d, got := newBlockReader(charset, strings.NewReader(strings.Repeat(c.unit, 9)), make([]byte, size)), ""
			for block, err := d.next(); err == nil; block, err = d.next() {
				got += block
			}
			if got != strings.Repeat(c.want, 9) {
				t.Errorf("%s in blocks of %d: got %q", c.encoding, size, got)
			}
		}
	}
}

func TestALongRecordEqualsItsText(t *testing.T) {
	text := strings.Repeat("日本", pieceBytes/2)
	plain, _ := readOne(t, "a.txt", text, "")
	got, err := readOne(t, "a.json", `{"text": "`+text+`"}`, "")
	if err != nil || !slices.Equal(got.Documents, []string{text}) || got.Fingerprint != plain.Fingerprint {
		t.Errorf("got %+v, %v; want %+v", got.Summary, err, plain.Summary)
	}
}

func TestTextField(t *testing.T) {
	dir := writeFiles(t, map[string]string{"a.json": `{"body": "a", "text": "b", "messages": [{}]}`})
	if got, err := readAll(t.Context(), []string{dir}, Options{Shapes: records.Shapes{TextField: "Body", PreferMessages: true}}); err != nil || !slices.Equal(got.Documents, []string{"a"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	const want = `line 1 has no "bodies", only the fields ["body" "messages" "text"]`
	if _, err := readAll(t.Context(), []string{dir}, Options{Shapes: records.Shapes{TextField: "bodies"}}); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v", err)
	}
}

func TestAPipeCanBeScannedTwice(t *testing.T) {
	r, w, _ := os.Pipe()
	defer r.Close()
	_, _ = w.WriteString(gzipped(`{"text": "a"}`))
	_ = w.Close()
	text, err := Open(t.Context(), []string{fmt.Sprint("/dev/fd/", r.Fd())}, Options{})
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("this system has no /dev/fd")
	}
	defer text.Close()
	var got gathered
	for range 2 {
		_, err = text.Scan(t.Context(), got.visitor())
	}
	if err != nil || text.Stamp != "" || !slices.Equal(got.Documents, []string{"a", "a"}) {
		t.Errorf("got %q with the stamp %q, %v", got.Documents, text.Stamp, err)
	}
}

func TestFingerprintSeesTextAndBoundaries(t *testing.T) {
	of := func(pieceBytes int, documents ...string) string {
		f := newFingerprint()
		for _, document := range documents {
			for at := 0; at < len(document); at += pieceBytes {
				f.add(document[at:min(at+pieceBytes, len(document))], at == 0)
			}
		}
		return f.finish()
	}
	part := strings.Repeat("a", 16<<20)
	if base := of(1, "ab", "c"); base == of(1, "a", "bc") || base == of(1, "ab", "d") || of(1<<20, part, "b") == of(1<<20, part+"b") {
		t.Error("different documents share a fingerprint")
	}
	if of(1<<20, part+"b") != of(999_999, part+"b") {
		t.Error("the size of the pieces matters")
	}
}

func TestGoSourceTakesHandWrittenCode(t *testing.T) {
	const code = "package p\n\nfunc F() {}\n"
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	got, err := readGoSource(fstest.MapFS{
		"fmt/print.go": file("// Copyright\n\n" + code), "fmt/print_test.go": file(code), "go/testdata/a.go": file(code),
		"fmt/made.go":  file("// Code generated by stringer. DO NOT EDIT.\n" + code),
		"fmt/table.go": file(code + strings.Repeat("0x00,\n", 1000)), "runtime/proc.go": file(code),
	})
	if err != nil || !slices.Equal(got, []string{code}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestGoSource(t *testing.T) {
	text, err := GoSource(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	got, err := text.Scan(t.Context(), Visitor{})
	if size := got.Bytes; err != nil || size < 1e6 || size > 6e6 {
		t.Errorf("got %d bytes, %v", size, err)
	}
	t.Setenv("PATH", t.TempDir())
	if _, err := GoSource(t.Context()); err == nil || !strings.Contains(err.Error(), "--data") {
		t.Errorf("without Go: %v", err)
	}
}
