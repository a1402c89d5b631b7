package lab

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAFaultOfTheEmulatorHasAGuestBootedAgain(t *testing.T) {
	for lastWords, want := range map[string]int{
		"Oops: int3: 0000 [#1] PREEMPT SMP NOPTI":     maxBoots,
		"Kernel panic - not syncing: VFS: no root fs": 1,
	} {
		dir := t.TempDir()
		err := os.WriteFile(filepath.Join(dir, "qemu-system-x86_64"), []byte("#!/bin/sh\necho '"+lastWords+"'\n"), 0o700)
		if err != nil {
			t.Fatal(err)
		}
		t.Setenv("PATH", dir)
		g := &guest{lab: &Lab{dir: dir}, machine: secondHost}

		err = g.boot()

		boots := strings.Count(g.console(), lastWords)
		if err == nil || boots != want {
			t.Errorf("after %q: %d boots, want %d: %v", lastWords, boots, want, err)
		}
	}
}
