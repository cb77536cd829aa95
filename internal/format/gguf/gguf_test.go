package gguf

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

var everyKind = Metadata{
	"a": uint8(1), "b": int8(-1), "c": uint16(2), "d": int16(-2), "e": uint32(3), "f": int32(-3), "g": float32(1e-5), "h": true,
	"i": "café", "j": uint64(4), "k": int64(-4), "l": 0.5, "m": []string{"", "x", strings.Repeat("y", 100_000)}, "n": []int32{1, 2}, "o": []bool{},
}

func sample(t testing.TB, metadata Metadata) []byte {
	var file bytes.Buffer
	data := func(size int) func() ([]byte, error) {
		return func() ([]byte, error) { return bytes.Repeat([]byte{7}, size), nil }
	}
	err := Write(&file, metadata, []Source{{"q", dtype.Q4_0, []int{3, 32}, data(54)}, {"v", dtype.F32, []int{8}, data(32)}})
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func openBytes(t *testing.T, data []byte) (*File, error) {
	path := filepath.Join(t.TempDir(), "a.gguf")
	if err := os.WriteFile(path, data, 0o666); err != nil {
		t.Fatal(err)
	}
	file, err := Open(path)
	if err == nil {
		t.Cleanup(func() { _ = file.Close() })
	}
	return file, err
}

func TestRoundTrip(t *testing.T) {
	file, err := openBytes(t, sample(t, everyKind))
	if err != nil || !reflect.DeepEqual(file.Metadata, everyKind) {
		t.Fatalf("got %.200v, %v", file, err)
	}
	q, err := file.Tensor("q")
	if err != nil || q.Type != dtype.Q4_0 || !slices.Equal(q.Shape, []int{3, 32}) || !bytes.Equal(q.Data, bytes.Repeat([]byte{7}, 54)) {
		t.Errorf("got %+v, %v", q, err)
	}
	if got, _ := file.Metadata.Float("g"); got != 1e-5 {
		t.Errorf("got %v", got)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	whole := sample(t, Metadata{"m": []string{"x"}, "n": []int32{1}})
	for length := range whole {
		if _, err := openBytes(t, whole[:length]); err == nil {
			t.Errorf("%d of %d bytes open", length, len(whole))
		}
	}
}

func TestADamagedCountSizesNoAllocation(t *testing.T) {
	whole := sample(t, Metadata{"i": "x", "m": []string{"x"}, "n": []float64{1}})
	for at := range whole {
		damaged := slices.Clone(whole)
		damaged[at] = 0x3f
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = ReadHeader(bytes.NewReader(damaged), int64(len(damaged)))
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("a change at %d allocates %d bytes", at, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestAnUnknownTypeIsNamed(t *testing.T) {
	whole := sample(t, nil)
	whole[24+8+1+4+16] = 23
	file, err := openBytes(t, whole)
	if err == nil {
		_, err = file.Tensor("q")
	}
	if err == nil || !strings.Contains(err.Error(), `"q" is of type IQ4_XS`) {
		t.Errorf("got %v", err)
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add(sample(f, Metadata{"general.alignment": uint32(32), "m": []string{"x"}, "n": []int32{1}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := ReadHeader(bytes.NewReader(data), int64(len(data)))
		if err != nil || h.checkExtents(int64(len(data))) != nil {
			return
		}
		for name, e := range h.entries {
			if size, ok := e.size(); ok && (size <= 0 || e.offset+size > int64(len(data))) {
				t.Errorf("%q lies outside the file", name)
			}
		}
	})
}
