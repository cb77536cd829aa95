package records

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'a'
	}
	e.read += len(p)
	return len(p), nil
}

func TestATapeEndsALongRecord(t *testing.T) {
	source := &endless{}
	tape := newTape(source)
	tape.kept = make([]byte, MaxBytes-10, MaxBytes+1<<20) // untouched, so it costs no memory
	if _, err := io.Copy(io.Discard, tape); !errors.Is(err, errLong) || source.read > 1<<20 {
		t.Errorf("read %d bytes, %v", source.read, err)
	}
}

// Whatever encoding/csv writes comes back, with each row's line.
func TestTablesRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", ",", ";", "\t", `"`, "\n", " ", "é", "text"}
	for _, separator := range ",;\t" {
		var file strings.Builder
		w := csv.NewWriter(&file)
		w.Comma = separator
		_ = w.Write([]string{"line", "text"})
		var want []string
		for line := 2; len(want) < 2000; line++ {
			text := ""
			for range random.IntN(6) {
				text += pieces[random.IntN(len(pieces))]
			}
			if separator == '\t' && strings.Contains(text, "\n") { // or it may be ambiguous
				text = strings.ReplaceAll(text, "\t", "")
			}
			_ = w.Write([]string{fmt.Sprint(line), text})
			want, line = append(want, text), line+strings.Count(text, "\n")
		}
		w.Flush()
		var got []string
		err := ReadTable(iotest.HalfReader(strings.NewReader(file.String())), Shapes{}, func(r Record, line int) error {
			if got = append(got, r["text"].cell); r["line"].cell != fmt.Sprint(line) {
				return fmt.Errorf("line %s is said to be %d", r["line"].cell, line)
			}
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %d rows, %v", separator, len(got), err)
		}
	}
}

func FuzzReaders(f *testing.F) {
	for _, seed := range []string{`[{"text": "a"}]`, `{"prompt": [{}], "completion": 1}`, "id,text\n1,\"a\"\n", "t\n\nquestion;answer;\na\"b;c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		visit := func(r Record, line int) error {
			if line < 1 || line > 1+strings.Count(text, "\n") {
				t.Errorf("a record on line %d", line)
			}
			_, err := Shapes{}.Read(r)
			return err
		}
		_, _ = ReadJSON(strings.NewReader(text), visit), ReadTable(strings.NewReader(text), Shapes{}, visit)
	})
}
