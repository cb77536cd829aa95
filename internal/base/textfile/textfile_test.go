package textfile

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextAndErrorsHoweverTheBytesArrive(t *testing.T) {
	for _, c := range []struct{ encoding, data, text, err string }{
		{"", "", "", ""},
		{"", "\ufeff", "", ""},
		{"latin1", "\ufeffé\ufffd\r\n", "é\ufffd\r\n", ""},
		{"", "\xff\xfe\xfd\xff\x3d\xd8\x42\xde", "\ufffd🙂", ""},
		{"", "\xfe\xff\x00\xe9", "é", ""},
		{"", "\xff\xfe\x00\x00\xfd\xff\x00\x00", "\ufffd", ""},
		{"", "\x00\x00\xfe\xff\x00\x01\xf6\x42", "🙂", ""},
		{"latin1", "\xff", "ÿ", ""},
		{"gb18030", "\x84\x31\xa4\x37", "\ufffd", ""},
		{"", "\ufffd\xef\xbf", "\ufffd", "byte 0xef at offset 3 "},
		{"", "\xff\xfe\xfd\xff\x3d\xd8a\x00", "\ufffd", "offset 4 are not UTF-16"},
		{"", "\x00\x00\xfe\xff\x00\x00\x00\n\x00\x11\x00\x00", "\n", "line 2 is not utf-32"},
		{"shift_jis", "a\n\x93", "a\n", "line 2 is not shift_jis"},
	} {
		e, err := Lookup(c.encoding)
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range []io.Reader{strings.NewReader(c.data), iotest.OneByteReader(strings.NewReader(c.data))} {
			text, err := io.ReadAll(NewReader(r, e))
			if string(text) != c.text || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
				t.Errorf("%q gave %q, %v", c.data, text, err)
			}
		}
	}
}

func TestUncheckedNeverFails(t *testing.T) {
	if text, err := Decode([]byte("\ufeffa\xff"), Unchecked); string(text) != "a\xff" || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
	if text, err := Decode([]byte("\xff\xfe\x3d\xd8a\x00"), Unchecked); string(text) != "\ufffda" || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
}

type unread struct{ *testing.T }

func (u unread) Read([]byte) (int, error) {
	u.Error("the reader waited for more")
	return 0, io.EOF
}

func TestAShortLineIsNotHeldBack(t *testing.T) {
	for _, line := range []string{"\n", "\ufeff\n", "\xff\xfe\n\x00"} {
		text := make([]byte, 8)
		if n, err := NewReader(io.MultiReader(strings.NewReader(line), unread{t}), Unchecked).Read(text); string(text[:n]) != "\n" {
			t.Errorf("%q gave %q, %v", line, text[:n], err)
		}
	}
}
