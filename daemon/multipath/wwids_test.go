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
