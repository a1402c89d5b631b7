package hints

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestWithLundDeadUdevWaitsOnlyForARecentScan(t *testing.T) {
	script, err := os.ReadFile("../../packaging/udev/lund-wait") // read here, so that the test cache sees it change
	if err != nil {
		t.Fatal(err)
	}
	for age, want := range map[time.Duration]int{-time.Hour: 60, 2 * time.Minute: 0} { // one that cannot grow old in the test
		dir := t.TempDir()
		hint, at := filepath.Join(dir, name), time.Now().Add(-age)
		for _, err := range []error{
			os.WriteFile(filepath.Join(dir, "sleep"), []byte("#!/bin/sh\necho slept\n"), 0o755),
			os.WriteFile(hint, nil, 0o600), os.Chtimes(hint, at, at),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		wait := exec.CommandContext(t.Context(), "sh", "-c", string(script), "lund-wait", hint)
		wait.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
		out, err := wait.CombinedOutput()
		if got := strings.Count(string(out), "slept"); err != nil || got != want {
			t.Errorf("for a hint %v old it waited %d s, want %d (%v)", age, got, want, err)
		}
	}
}
