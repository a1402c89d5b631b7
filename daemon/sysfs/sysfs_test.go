package sysfs

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestWriteCreatesNothing(t *testing.T) {
	if err := Write("1", filepath.Join(t.TempDir(), "delete")); !Gone(err) {
		t.Errorf("got %v", err)
	}
}

func TestPlainWord(t *testing.T) {
	for word, want := range map[string]bool{
		"36001405abc": true, "1IET_0001#2": true, "dm-3": true,
		"": false, "..": false, "a b": false, `a"`: false, "a\nb": false, "a/b": false, "é": false, strings.Repeat("a", 128): false,
	} {
		if PlainWord(word) != want {
			t.Errorf("PlainWord(%q) is not %v", word, want)
		}
	}
}

func TestTidyLeavesOneHarmlessLine(t *testing.T) {
	if got := Tidy(" a\n\x1b[2Jb\xff\x00"); got != "a [2Jb?" {
		t.Errorf("got %q", got)
	}
}
