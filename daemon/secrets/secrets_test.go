package secrets

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestSecretFiles(t *testing.T) {
	dir := t.TempDir()
	for content, want := range map[string]volume.Secret{"a b\n": "a b", "ab\r\n": "ab", "ab": "ab", "\n": "", strings.Repeat("a", 256): ""} {
		if err := os.WriteFile(filepath.Join(dir, "s"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadFile(filepath.Join(dir, "s")); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", content, string(got), err)
		}
	}
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"s": "absolute", dir + "/pipe": "regular", dir + "/none": "no such file"} {
		if _, err := ReadFile(path); volume.KindOf(err) != volume.InvalidArgs || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}
