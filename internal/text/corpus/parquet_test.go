package corpus

import (
	"os"
	"slices"
	"strings"
	"testing"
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
		if err != nil || len(got.Documents) < 400 || !slices.Equal(got.Documents, want.Documents) || got.Summary != want.Summary {
			t.Errorf("%s: got %d documents of %d, %v", name, len(got.Documents), len(want.Documents), err)
		}
	}
}

func TestParquetColumns(t *testing.T) {
	paths := []string{"testdata/snappy.parquet"}
	got, err := readAll(t.Context(), paths, Options{TextField: "title"})
	if err != nil || !slices.Equal(got.Documents, slices.Repeat([]string{"t0", "t1", "t2"}, 200)) {
		t.Errorf("got %d titles, %v", len(got.Documents), err)
	}
	for field, want := range map[string]string{
		"body": `no "body", only the columns ["meta" "tags" "id" "text" "title" "image"]; name one with --text-field`,
		"id":   "does not hold strings", "tags": "does not hold strings", "meta": "does not hold strings", "image": "row 1 has",
	} {
		if _, err := readAll(t.Context(), paths, Options{TextField: field}); err == nil || !strings.Contains(err.Error(), want) {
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
