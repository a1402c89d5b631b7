package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFailedWriteKeepsTheOldFileAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	must(t, WriteSynced(path, []byte("old"), 0o600))
	must(t, os.Symlink("/dev/full", path+Partial))

	err := Write(path, []byte("new"), 0o600)

	data, _ := os.ReadFile(path)
	entries, _ := os.ReadDir(dir)
	if !errors.Is(err, syscall.ENOSPC) || string(data) != "old" || len(entries) != 1 {
		t.Errorf("got %v, the content %q and the files %v", err, data, entries)
	}
}

func TestALinkIsReplacedAndRemovedAfterACrash(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "link")
	for _, target := range []string{"old", "new"} {
		must(t, Symlink(target, path))
		got, _ := os.Readlink(path)
		if got != target {
			t.Errorf("the link leads to %q, want %q", got, target)
		}
		must(t, os.Symlink("unfinished", temporaryLink(path)))
	}
	must(t, RemoveSymlink(path))
	must(t, RemoveSymlink(path))
	entries, _ := os.ReadDir(dir)
	if len(entries) != 0 {
		t.Errorf("%v are left", entries)
	}
}
