package filesystems

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

// The attribute itself needs root, so the lab's scenarios cover it. These tests cover the markers.

func newWithMarkers(t *testing.T) (f *Filesystems, root string) {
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

func checkImmutable(t *testing.T, f *Filesystems, failure error, want ...string) {
	t.Helper()
	if failure != nil {
		t.Fatal(failure)
	}
	got, err := f.ImmutablePaths()
	slices.Sort(got)
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("immutable: %q, %v; want %q", got, err, want)
	}
}

func TestMarkerThatWasNotWrittenInFullIsIgnored(t *testing.T) {
	f, root := newWithMarkers(t)
	checkImmutable(t, f, f.writeMarker(root+"/data"), root+"/data")
	checkImmutable(t, f, os.WriteFile(f.markerOf(root+"/data"), []byte(root), 0o600))
}

func TestMarkerStaysWhileItsDirectoryIsOutOfReach(t *testing.T) {
	f, root := newWithMarkers(t)
	inner := root + "/db/wal"
	checkImmutable(t, f, f.writeMarker(inner), inner)
	checkImmutable(t, f, f.ClearImmutable(t.Context(), inner), inner)
}

func TestSetImmutableLeavesAloneWhatNoMountCouldUse(t *testing.T) {
	f, root := newWithMarkers(t)
	checkImmutable(t, f, os.MkdirAll(root+"/full/stray", 0o700))
	checkImmutable(t, f, os.Symlink("full/stray", root+"/link"))

	checkImmutable(t, f, f.SetImmutable(t.Context(), volume.Mount{Directory: root + "/full"}, true))
	checkImmutable(t, f, f.SetImmutable(t.Context(), volume.Mount{Directory: root + "/missing"}, false))
	_, err := os.Stat(root + "/missing")
	if err == nil {
		t.Error("the directory was made")
	}
	err = f.SetImmutable(t.Context(), volume.Mount{Directory: root + "/link"}, true)
	if err == nil {
		t.Error("a symbolic link was followed")
	}
	checkImmutable(t, f, nil)
}
