package filesystems

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestARemountChangesOnlyWhatTheFilesystemCanAndLacks(t *testing.T) {
	listed, givenBefore := []string{"rw", "discard", "allocsize=65536k"}, []string{"allocsize=64m"}
	for _, c := range []struct {
		fs, option string
		want       []string
		kind       volume.Kind
	}{
		{volume.Ext4, "nodev", nil, ""},
		{volume.Ext4, "discard", nil, ""},
		{volume.Ext4, "commit=9", []string{"commit=9"}, ""},
		{volume.XFS, "discard", nil, ""},
		{volume.XFS, "allocsize=64m", nil, ""},
		{volume.XFS, "inode32", []string{"inode32"}, ""},
		{volume.XFS, "logbufs=4", nil, volume.Conflict},
	} {
		got, err := filesystemChanges(c.fs, []string{c.option}, listed, givenBefore)
		if !slices.Equal(got, c.want) || volume.KindOf(err) != c.kind {
			t.Errorf("%s with %s: got %v, %v", c.fs, c.option, got, err)
		}
	}
}

func TestLinksAreFollowedToTheirEnd(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil || os.MkdirAll(top+"/real/db", 0o700) != nil || os.Symlink("real", top+"/link") != nil {
		t.Fatal("cannot make the directories")
	}
	for path, want := range map[string]string{"/link/db": "/real/db", "/real/db": "/real/db", "/link/absent": "/link/absent"} {
		got, err := new(Filesystems).FollowLinks(t.Context(), top+path)
		if err != nil || got != (host.Destination{Path: top + want}) {
			t.Errorf("%s leads to %+v, %v", path, got, err)
		}
	}
}
