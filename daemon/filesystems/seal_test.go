package filesystems

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

// The attribute itself needs root, so the lab's scenarios cover it. These tests cover the markers.

func newSealer(t *testing.T) (f *Filesystems, root string) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	f, err = New()
	if err != nil {
		t.Fatal(err)
	}
	f.markers = root + "/sealed"
	return f, root
}

func checkSealed(t *testing.T, f *Filesystems, failure error, want ...string) {
	t.Helper()
	if failure != nil {
		t.Fatal(failure)
	}
	got, err := f.ImmutablePaths()
	slices.Sort(got)
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("sealed: %q, %v; want %q", got, err, want)
	}
}

func TestMarkerThatWasNotWrittenInFullIsIgnored(t *testing.T) {
	f, root := newSealer(t)
	checkSealed(t, f, f.writeMarker(root+"/data"), root+"/data")
	checkSealed(t, f, os.WriteFile(f.markerOf(root+"/data"), []byte(root), 0o600))
}

func TestMarkerStaysWhileItsDirectoryIsOutOfReach(t *testing.T) {
	f, root := newSealer(t)
	inner := root + "/db/wal"
	checkSealed(t, f, f.writeMarker(inner), inner)
	checkSealed(t, f, f.ClearImmutable(t.Context(), inner), inner)
}

func TestSealLeavesAloneWhatNoMountCouldUse(t *testing.T) {
	f, root := newSealer(t)
	checkSealed(t, f, os.MkdirAll(root+"/full/stray", 0o700))
	checkSealed(t, f, os.Symlink("full/stray", root+"/link"))

	checkSealed(t, f, f.SetImmutable(t.Context(), volume.Mount{Directory: root + "/full"}, true))
	checkSealed(t, f, f.SetImmutable(t.Context(), volume.Mount{Directory: root + "/missing"}, false))
	_, err := os.Stat(root + "/missing")
	if err == nil {
		t.Error("the directory was made")
	}
	err = f.SetImmutable(t.Context(), volume.Mount{Directory: root + "/link"}, true)
	if err == nil {
		t.Error("a symbolic link was followed")
	}
	checkSealed(t, f, nil)
}
