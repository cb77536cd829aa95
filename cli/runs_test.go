package cli

import "testing"

func TestColumnsHoldAnyName(t *testing.T) {
	got := alignColumns([][]string{{"日本", "a"}, {"\x1b[2J\n", "b"}})
	if want := "日本       a\n" + `\x1b[2J\n  b` + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
