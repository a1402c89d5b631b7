package udevhold

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// runWait runs lund-wait on a hold file that nobody locks. It returns the seconds slept, and whether the disk was deleted.
func runWait(t *testing.T, content string, age time.Duration) (slept int, deleted bool) {
	t.Helper()
	script, err := os.ReadFile("../../packaging/udev/lund-wait") // read here, so that the test cache sees it change
	dir := t.TempDir()
	hold, at := filepath.Join(dir, name), time.Now().Add(-age)
	err = errors.Join(err,
		os.WriteFile(filepath.Join(dir, "sleep"), []byte("#!/bin/sh\necho slept\n"), 0o755),
		os.WriteFile(hold, []byte(content), 0o600),
		os.Chtimes(hold, at, at))
	if err != nil {
		t.Fatal(err)
	}
	wait := exec.CommandContext(t.Context(), "sh", "-c", string(script), "lund-wait", hold, dir)
	wait.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	out, err := wait.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	deleted = sysfs.Text(dir, "delete") == "1"
	if deleted && sysfs.Inode(hold) != 0 {
		t.Error("the hold file is left, so the next disk there would be deleted too")
	}
	return strings.Count(string(out), "slept"), deleted
}

func TestUdevDeletesADiskThatIsUndecidedAMinuteAfterItsScan(t *testing.T) {
	for name, c := range map[string]struct {
		content string
		age     time.Duration
		slept   int
		deleted bool
	}{
		"a recent scan":   {age: -time.Hour, slept: 60, deleted: true}, // so that it cannot grow old in the test
		"an old scan":     {age: 2 * time.Minute, deleted: true},
		"a released disk": {content: ".LUND_SERIAL=7\n", age: 2 * time.Minute},
	} {
		slept, deleted := runWait(t, c.content, c.age)
		if slept != c.slept || deleted != c.deleted {
			t.Errorf("for %s it waited %d s, want %d; deleted: %v", name, slept, c.slept, deleted)
		}
	}
}
