package corpus

import (
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/minigpt-go/minigpt/internal/text/records"
)

// The files of testdata are pyarrow's, from scripts/reference/parquet_golden.py.
func fixture(t *testing.T, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestParquetEqualsItsJSONLines(t *testing.T) {
	want, _ := readOne(t, "rows.jsonl", fixture(t, "rows.jsonl"), "")
	snappy := fixture(t, "snappy.parquet")
	for name, content := range map[string]string{
		"snappy.parquet": snappy, "unnamed": snappy, "packed.parquet.gz": gzipped(snappy), "packed.parquet.zst": inZstd(snappy),
		"zstd.parquet": fixture(t, "zstd-v2.parquet"), "gzip.parquet": fixture(t, "gzip-plain.parquet"), "delta.parquet": fixture(t, "delta.parquet"),
	} {
		got, err := readOne(t, name, content, "")
		if err != nil || len(got.Documents) < 400 || !slices.Equal(got.Documents, want.Documents) || got.Fingerprint != want.Fingerprint {
			t.Errorf("%s: got %d documents of %d, %v", name, len(got.Documents), len(want.Documents), err)
		}
	}
}

func TestParquetColumns(t *testing.T) {
	paths := []string{"testdata/snappy.parquet"}
	got, err := readAll(t.Context(), paths, Options{Shapes: records.Shapes{TextField: "title"}})
	if err != nil || !slices.Equal(got.Documents, slices.Repeat([]string{"t0", "t1", "t2"}, 200)) {
		t.Errorf("got %d titles, %v", len(got.Documents), err)
	}
	for field, want := range map[string]string{
		"body": `no "body", only the fields ["id" "image" "meta" "tags" "text" "title"]; name one with --text-field`,
		"id":   "is not a string", "tags": "is not a string", "meta": "is not a string", "image": "row 1 has",
	} {
		if _, err := readAll(t.Context(), paths, Options{Shapes: records.Shapes{TextField: field}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func TestParquetWithoutText(t *testing.T) {
	whole := fixture(t, "gzip-plain.parquet")
	for content, want := range map[string]string{
		fixture(t, "empty.parquet"):          "there is no text",
		whole[:len(whole)-9]:                 "damaged or cut short",
		whole[:900] + "xxxx" + whole[904:]:   "damaged or cut short",
		"version https://git-lfs.github.com": "damaged or cut short",
	} {
		if _, err := readOne(t, "a.parquet", content, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d bytes: got %v, want %q", len(content), err, want)
		}
	}
}

func TestParquetConversationsEqualTheirJSONLines(t *testing.T) {
	want, _ := readChats(t, "chats.jsonl", fixture(t, "chats.jsonl"))
	for _, name := range []string{"messages", "sharegpt", "alpaca"} {
		got, err := readChats(t, "a.parquet", fixture(t, name+".parquet"))
		if err != nil || len(got.Chats) != 300 || !reflect.DeepEqual(got.Chats, want.Chats) {
			t.Errorf("%s: got %d conversations, %v", name, len(got.Chats), err)
		}
	}
}

func TestADamagedCountSizesNoAllocation(t *testing.T) {
	whole := fixture(t, "snappy.parquet")
	path := writeFiles(t, map[string]string{"a.parquet": ""}) + "/a.parquet"
	file, err := parquet.OpenFile(strings.NewReader(whole), int64(len(whole)))
	if err != nil {
		t.Fatal(err)
	}
	chunk := file.Metadata().RowGroups[0].Columns[file.Root().Column("text").Index()].MetaData
	// Each count in a page's header becomes a billion, in one place or another.
	for _, page := range []int{int(chunk.DictionaryPageOffset), int(chunk.DataPageOffset)} {
		for at := page; at < page+16; at++ {
			for width := 1; width <= 2; width++ {
				damaged := whole[:at] + "\x80\xa8\xd6\xb9\x07" + whole[at+width:page+100] + whole[page+100+5-width:]
				if err := os.WriteFile(path, []byte(damaged), 0o666); err != nil {
					t.Fatal(err)
				}
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				_, err := readAll(t.Context(), []string{path}, Options{})
				if runtime.ReadMemStats(&after); err == nil || after.TotalAlloc-before.TotalAlloc > 64<<20 {
					t.Errorf("at %d: allocated %d bytes, %v", at, after.TotalAlloc-before.TotalAlloc, err)
				}
			}
		}
	}
}
