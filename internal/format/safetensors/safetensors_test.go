package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/mapfile"
)

var sample = []Tensor{
	{Name: "odd", Type: dtype.BF16, Shape: []int{3}, Data: []byte{1, 2, 3, 4, 5, 6}},
	{Name: "matrix", Type: dtype.F32, Shape: []int{1, 2}, Data: []byte{7, 8, 9, 10, 11, 12, 13, 14}},
	{Name: "scalar", Type: dtype.F16, Shape: []int{}, Data: []byte{15, 16}},
	{Name: "empty", Type: dtype.F32, Shape: []int{0, 5}, Data: []byte{}},
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encode(t testing.TB, tensors []Tensor, metadata map[string]string) []byte {
	t.Helper()
	var file bytes.Buffer
	check(t, Write(&file, tensors, metadata))
	return file.Bytes()
}

// assemble makes a file from a header and that many zero bytes.
func assemble(header string, dataBytes int) []byte {
	file := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	return append(append(file, header...), make([]byte, dataBytes)...)
}

func openBytes(t *testing.T, content []byte) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o666))
	file, err := Open(path)
	if err == nil {
		t.Cleanup(func() { check(t, file.Close()) })
	}
	return file, err
}

func TestRoundTrip(t *testing.T) {
	metadata := map[string]string{"format": "pt", "note": "<é>\n"}
	content := encode(t, sample, metadata)
	if !bytes.Equal(content, encode(t, sample, metadata)) {
		t.Error("the same input gave different bytes")
	}
	file, err := openBytes(t, content)
	check(t, err)
	if !reflect.DeepEqual(file.Metadata(), metadata) || len(file.Names()) != len(sample) {
		t.Errorf("got the metadata %v and the names %v", file.Metadata(), file.Names())
	}
	for _, want := range sample {
		got, err := file.Tensor(want.Name)
		check(t, err)
		if !reflect.DeepEqual(got, want) || uintptr(unsafe.Pointer(unsafe.SliceData(got.Data)))%uintptr(got.Type.Size()) != 0 {
			t.Errorf("got %v at %p, want %v, aligned", got, got.Data, want)
		}
	}

	part := make([]byte, 3)
	check(t, file.ReadAt("matrix", part, 5))
	if !bytes.Equal(part, []byte{12, 13, 14}) {
		t.Errorf("ReadAt gave %v", part)
	}
	if file.ReadAt("matrix", part, 6) == nil {
		t.Error("ReadAt went past the tensor's end")
	}
	check(t, file.Close())
	if _, err := file.Tensor("matrix"); err == nil {
		t.Error("a closed file gave a tensor")
	}
}

func TestOtherTypesFailOnlyWhenAskedFor(t *testing.T) {
	file, err := openBytes(t, assemble(`{"mask":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]},
		"w":{"dtype":"F32","shape":[1],"data_offsets":[3,7]}}`, 7))
	check(t, err)
	_, err = file.Tensor("w")
	check(t, err)
	for name, want := range map[string]string{"mask": `type "BOOL"`, "absent": `no tensor "absent"`} {
		if _, err := file.Tensor(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func entryOf(name, shape, offsets string) string {
	return `"` + name + `":{"dtype":"F32","shape":[` + shape + `],"data_offsets":[` + offsets + `]}`
}

var damaged = []struct {
	want    string
	content []byte
}{
	{"truncated to 0 bytes", nil},
	{"claims a header", bytes.Repeat([]byte{0xff}, 16)},
	{"claims a header", binary.LittleEndian.AppendUint64(nil, maxHeaderBytes+1)},
	{"inside its header", binary.LittleEndian.AppendUint64(nil, maxHeaderBytes)},
	{"not a JSON object", assemble(``, 1)},
	{"not a JSON object", assemble(`[]`, 0)},
	{"not a JSON object", assemble(`{}{}`, 0)},
	{"not a JSON object", assemble(`{"a":`+strings.Repeat("[", 20000), 0)},
	{"metadata", assemble(`{"__metadata__":{"a":1}}`, 0)},
	{`"a" is malformed`, assemble(`{"a":null}`, 0)},
	{`"a" is malformed`, assemble(`{`+entryOf("a", "1", "0,4,8")+`}`, 4)},
	{`"a" is malformed`, assemble(`{`+entryOf("a", "1", "0,18446744073709551620")+`}`, 4)},
	{"impossible offsets", assemble(`{`+entryOf("a", "1", "-4,0")+`}`, 4)},
	{"impossible offsets", assemble(`{`+entryOf("a", "1", "4,0")+`}`, 4)},
	{"does not agree", assemble(`{`+entryOf("a", "2", "0,4")+`}`, 4)},
	{"does not agree", assemble(`{`+entryOf("a", "-1,-1", "0,4")+`}`, 4)},
	{"does not agree", assemble(`{`+entryOf("a", "4611686018427387905", "0,4")+`}`, 4)},
	{`truncated inside tensor "a"`, assemble(`{`+entryOf("a", "1000000000000", "0,4000000000000")+`}`, 4)},
	{"listed twice", assemble(`{`+entryOf("a", "1", "0,4")+`,`+entryOf("a", "1", "4,8")+`}`, 8)},
	{`"b" starts at offset 0`, assemble(`{`+entryOf("a", "1", "0,4")+`,`+entryOf("b", "1", "0,4")+`}`, 4)},
	{`"a" starts at offset 4`, assemble(`{`+entryOf("a", "1", "4,8")+`}`, 8)},
	{"belong to no tensor", assemble(`{`+entryOf("a", "1", "0,4")+`}`, 5)},
}

func TestDamagedFiles(t *testing.T) {
	for _, test := range damaged {
		if _, err := openBytes(t, test.content); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.80q: got %v, want %q", test.content, err, test.want)
		}
	}
	content := encode(t, sample, nil)
	for size := range int64(len(content)) {
		if _, err := readHeader(bytes.NewReader(content[:size]), size); err == nil || !strings.Contains(err.Error(), "truncated") {
			t.Errorf("cut to %d bytes: got %v", size, err)
		}
	}
	if _, err := Open(t.TempDir()); err == nil || !strings.Contains(err.Error(), "regular file") {
		t.Errorf("a folder: got %v", err)
	}
}

func TestWriteRefusesBadTensorsBeforeWriting(t *testing.T) {
	for _, tensors := range [][]Tensor{
		{sample[0], sample[0]},
		{{Name: metadataKey, Shape: []int{0}}},
		{{Name: "short", Shape: []int{2}, Data: make([]byte, 4)}},
	} {
		var file bytes.Buffer
		if err := Write(&file, tensors, nil); err == nil || file.Len() > 0 {
			t.Errorf("%v: wrote %d bytes with the error %v", tensors, file.Len(), err)
		}
	}
}

// FuzzRead checks that the tensors of a file that is accepted lie inside it and
// have the size of their shapes.
func FuzzRead(f *testing.F) {
	f.Add(encode(f, sample, map[string]string{"format": "pt"}))
	for _, test := range damaged {
		f.Add(test.content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		header, err := readHeader(bytes.NewReader(content), int64(len(content)))
		if err != nil {
			return
		}
		file := &File{header: header, file: &mapfile.File{File: os.Stdin, Data: content[:len(content):len(content)]}}
		for _, name := range file.Names() {
			if _, readable := header.entries[name].floatType(); !readable {
				continue
			}
			tensor, err := file.Tensor(name)
			check(t, err)
			size := float64(tensor.Type.Size())
			for _, dim := range tensor.Shape {
				size *= float64(dim)
			}
			if size != float64(len(tensor.Data)) {
				t.Errorf("%q has %d bytes for the shape %v", name, len(tensor.Data), tensor.Shape)
			}
		}
	})
}

func TestAnOpenFileCanBeMovedAside(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	var contents bytes.Buffer
	want := Tensor{Name: "a", Type: dtype.F32, Shape: []int{1}, Data: []byte{1, 2, 3, 4}}
	if err := errors.Join(Write(&contents, []Tensor{want}, nil), os.WriteFile(path, contents.Bytes(), 0o666)); err != nil {
		t.Fatal(err)
	}
	file, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	moving := os.Rename(path, path+".old")
	if got, err := file.Tensor("a"); moving != nil || err != nil || !bytes.Equal(got.Data, want.Data) {
		t.Errorf("got %v, %v and %v", moving, got, err)
	}
}
