package human

import "testing"

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Bytes(0), "0 B"}, {Bytes(999), "999 B"}, {Bytes(999_600), "1.0 MB"}, {Bytes(25_000_000_000), "25 GB"},
		{Bytes(1<<63 - 1), "9.2 EB"},
		{Count(999), "999"}, {Count(1234567), "1,234,567"}, {Count(-123456), "-123,456"},
		{Escape("a\tb\n\x1b[2J\r\u009b\u202e\xffé\ufffd\""), "a\tb\n" + `\x1b[2J\r\u009b\u202e\xff` + "é\ufffd\""},
		{EscapeLine("a\tb\n"), `a\tb\n`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
