package multipath

import (
	"os"
	"testing"
)

func TestTornLastLineOfTheWWIDsIsEnded(t *testing.T) {
	for content, want := range map[string]string{"": "", "/36/\n": "/36/\n", "/36/\n\x00\x00": "/36/\n\x00\x00\n"} {
		m := newMachine(t)
		if err := os.WriteFile(m.Path("wwids"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		m.check(m.AddPaths(t.Context(), "37", nil), "")
		if got, _ := os.ReadFile(m.Path("wwids")); string(got) != want {
			t.Errorf("%q became %q", content, got)
		}
	}
}

func TestAWWIDIsListedOnceOnALineOfItsOwn(t *testing.T) {
	for _, c := range []struct{ wwid, before, added string }{
		{"37", "", ""}, // multipathd has yet to write its header
		{"37", "#\n/36/\n", "/37/\n"},
		{"37", "#\n/37/\n/36/\n", ""},
		{"37", "#\n#37/\n/137/\n", "/37/\n"},
		{"37", "#\n/36", ""},
		{"37/\n/38", "#\n", ""},
	} {
		m := newMachine(t)
		if err := os.WriteFile(m.Path("wwids"), []byte(c.before), 0o600); err != nil {
			t.Fatal(err)
		}
		said := m.listWWID(c.wwid)
		if got, _ := os.ReadFile(m.Path("wwids")); string(got) != c.before+c.added || said != (c.added != "") {
			t.Errorf("%q became %q, and the answer was %t", c.before, got, said)
		}
	}
}
