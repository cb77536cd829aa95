package corpus

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/text/records"
)

func TestTablesOfText(t *testing.T) {
	for name, c := range map[string][]string{
		"ids.csv":      {"id,text\n1,\"a, \"\"b\"\"\"\n2,\n3, c \n", `a, "b"`, " c "},
		"single.csv":   {"Tales\n\nText\na, b; c\n\"d\ne\"\ntext\n", "a, b; c", "d\ne", "text"},
		"spaced.csv":   {"\"a, b\",text\n1, c\n", " c"},
		"inches.csv":   {"text;id\na 5\" nail;1\nb;2\n", `a 5" nail`, "b"},
		"unquoted.tsv": {"id\ttext\n1\t\"Hi,\" she said\n2\tb\n", `"Hi," she said`, "b"},
	} {
		if got, err := readOne(t, name, c[0], ""); err != nil || !slices.Equal(got.Documents, c[1:]) {
			t.Errorf("%s: got %q, %v", name, got.Documents, err)
		}
	}
}

func TestBrokenRecordsNameTheirPlace(t *testing.T) {
	long := "id,text\n" + strings.Repeat("1,\"a\nb\"\n", 50_000)
	for _, c := range [][3]string{
		{"a.csv", long + "2,a, b\n", "line 100002 does not have the header's 2 columns, but 3"},
		{"a.csv", "text,id\n\na\nb,1\n", "line 3 does not have"},
		{"a.csv", "id,text,\n1,a, b,\n", "line 2 has text in column 3"},
		{"a.csv", "id,text\n1,\"a\n2,b\n", "line 2 has a quoted cell that is not closed"},
		{"a.tsv", "id\ttext\n1\t\"a\n2\t\"b\" c\n", "line 2 has a quoted cell"},
		{"a.csv", "id,kind,body\n1,text,a\n", `header row has the fields ["id" "kind" "body"], but the shapes known`},
		{"a.csv", "id,body\n1,\"a\ntext\nb\"\n", `has the fields ["id" "body"]`},
		{"a.csv", "text,Text\na,b\n", "twice"},
		{"a.csv", "id,text\n", "there is no text"},
		{"a.csv", "id,text\n1,caf\xe9\n", "--encoding"},
		{"a.csv", "messages\n\"[{'role': 'user'}]\"\n", "line 2 has messages that are not a list of objects in JSON"},
		{"a.json", `[{"text": "a"}, {"body": "b"}]`, `line 1 (record 2) has the fields ["body"]`},
		{"a.json", "[\n{\"text\": \"a\"},\n]", "line 3 (record 2) is not valid JSON"},
		{"a.json", "[\n{\"text\": \"a\"}\n{\"text\": \"a\"}]", "line 3 (record 2) is not valid JSON"},
		{"a.json", `[{"text": "a"}`, "ends too soon"},
		{"a.json", `{"text": "a"}]`, "is not valid JSON"},
		{"a.json", `[null]`, "not a JSON object"},
		{"a.json", `{"question": "a", "answer": ["b"]}`, `"answer" that is not text`},
		{"a.tsv", "id\ttext\n1\t\"a\n2\tb\n3\t5\"\n", "line 2 starts a quoted cell whose lines each look like a row"},
		{"a.csv", "prompt,completion\n[{'role': 1}],a\n", "line 2 has messages that are not"},
		{"a.txt.xz", "\xfd7zXZ\x00\x00", "xz archive; unpack it"},
		{"a.txt.bz2", "BZh91AY&SY", "bzip2 archive"},
		{"a.zip", "PK\x03\x04", "zip archive"},
		{"a.xlsx", "PK\x03\x04", "save it as CSV"},
		{"a.tar.gz", gzipped(strings.Repeat("\x00", 257) + "ustar\x00"), "tar archive"},
	} {
		if _, err := readOne(t, c[0], c[1], ""); err == nil || !strings.Contains(err.Error(), c[2]) || !strings.Contains(err.Error(), c[0]) {
			t.Errorf("got %v, want %q", err, c[2])
		}
	}
}

func TestWhatIsReadAsTextIsSaid(t *testing.T) {
	const record = `{"text": "a"}` + "\n"
	dir := writeFiles(t, map[string]string{
		"main.go": strings.Repeat("package main\n", 9), "package.json": `{"name": "a"}`, "t.csv": "x,y\n", "records.txt": record, "z.png": "\x89\x00\x01",
	})
	got, err := readAll(t.Context(), []string{dir}, Options{})
	if err != nil || len(got.Documents) != 4 || got.Documents[2] != record || len(got.Warnings) != 3 {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i, want := range []string{"skipped 1 binary file", "no records in 2 JSON or CSV files", "records.txt) seems to hold records"} {
		if !strings.Contains(got.Warnings[i], want) {
			t.Errorf("got %q, want %q", got.Warnings[i], want)
		}
	}

	broken := writeFiles(t, map[string]string{"a.txt": strings.Repeat("text ", 99), "b.csv": "id,text\n1,a, b\n"})
	if _, err := readAll(t.Context(), []string{broken}, Options{}); err == nil || !strings.Contains(err.Error(), "b.csv: line 2") {
		t.Errorf("a broken shard: %v", err)
	}
	shards := []string{writeFiles(t, map[string]string{"a.csv": "id,body\n1,a\n", "b.jsonl": ""})}
	if _, err := readAll(t.Context(), shards, Options{}); !errors.Is(err, records.ErrUnknownShape) {
		t.Errorf("a folder of unknown records: %v", err)
	}
	if got, err := readAll(t.Context(), shards, Options{Raw: true}); err != nil || got.Documents[0] != "id,body\n1,a\n" || got.Warnings != nil {
		t.Errorf("raw: %+v, %v", got, err)
	}
}

func TestTextComesFirstUnlessConversationsAreAskedFor(t *testing.T) {
	dir := []string{writeFiles(t, map[string]string{"a.csv": "instruction,output,text\na,b,c\n"})}
	got, err := readAll(t.Context(), dir, Options{})
	if err != nil || got.Documents[0] != "c" || !strings.Contains(fmt.Sprint(got.Warnings), "--conversations") {
		t.Errorf("got %+v, %v", got, err)
	}
	got, err = readAll(t.Context(), dir, Options{Shapes: records.Shapes{PreferConversations: true}})
	const want = `Data:  1 Alpaca record, read as conversations from ["instruction" "output"], leaving out ["text"]`
	if err != nil || got.Understood[0] != want || !strings.HasSuffix(got.Understood[1], `a.csv, line 2: user "a", assistant "b"`) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestASilentPipeCanBeLeft(t *testing.T) {
	r, w, _ := os.Pipe()
	defer r.Close()
	defer w.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := Open(ctx, []string{fmt.Sprint("/dev/fd/", r.Fd())}, Options{})
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("this system has no /dev/fd")
	} else if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestARowTakesTheShapeThatItFills(t *testing.T) {
	for name, content := range map[string]string{
		"a.csv":   "text,instruction,output,question,answer,id\n,a,b,,,1\n,,,c,d,2\n,,,,,3\n",
		"a.jsonl": `{"text": null, "instruction": "a", "output": "b"} {"instruction": "", "output": null, "question": "c", "answer": "d", "id": 1} {"text": ""}`,
	} {
		got, err := readChats(t, name, content)
		if said := fmt.Sprint(got.Understood); err != nil || len(got.Chats) != 2 || !strings.Contains(said, "1 blank record") || !strings.Contains(said, `"id"`) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
