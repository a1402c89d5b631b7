package filesystems

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestMountPoints(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	err = errors.Join(err, os.Mkdir(root+"/empty", 0o700), os.Mkdir(root+"/full", 0o700), os.Symlink("empty", root+"/link"),
		os.WriteFile(root+"/full/data", []byte("x"), 0o600), os.WriteFile(root+"/file", nil, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		mount volume.Mount
		want  string
	}{
		{volume.Mount{Directory: "/link"}, "symbolic link"},
		{volume.Mount{Directory: "/link/new"}, "symbolic link"},
		{volume.Mount{Directory: "/empty"}, ""},
		{volume.Mount{Directory: "/new/deep"}, ""},
		{volume.Mount{Directory: "/full"}, "not empty"},
		{volume.Mount{Directory: "/full", NonEmpty: true}, ""},
		{volume.Mount{Directory: "/file"}, "not a directory"},
		{volume.Mount{Directory: "/file", Block: true}, ""},
		{volume.Mount{Directory: "/other/raw", Block: true}, ""},
		{volume.Mount{Directory: "/empty", Block: true}, "not a regular file"},
		{volume.Mount{Directory: "/full/data", Block: true}, "not empty"},
	} {
		c.mount.Directory = root + c.mount.Directory
		fd, err := openMountPoint(c.mount, true)
		if err != nil {
			if c.want == "" || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%+v gave %v", c.mount, err)
			}
			continue
		}
		if opened, _ := os.Readlink(pathOf(fd)); c.want != "" || opened != c.mount.Directory {
			t.Errorf("%+v opened %s", c.mount, opened)
		}
		sysfs.Close(fd)
	}
}

func TestOptionsAreSorted(t *testing.T) {
	attrs, options := sortOptions(volume.Mount{Options: volume.SplitOptions("defaults,ro,noexec,exec,nodev,strictatime,noatime,_netdev,data=ordered")})
	if attrs != unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME || !slices.Equal(options, []string{"data=ordered"}) {
		t.Errorf("got %#x and %q", attrs, options)
	}
}

func TestMountsAreTracedToTheirDevices(t *testing.T) {
	tree := sysfstest.New(t)
	tree.Put("", sysfstest.Files{"dev/block/254:3": "-> ../../devices/virtual/block/dm-3"})
	table, err := parseTable(strings.NewReader(`1 0 254:3 / /a\040b ro,relatime - ext4 /dev/mapper/x rw
2 0 254:3 /sub /bound rw - ext4 /dev/mapper/x rw
3 0 8:16 / /gone rw - xfs /dev/sdb rw
4 0 0:5 /dm-3 /raw rw - devtmpfs udev rw
5 0 0:5 /dm-4//deleted /stale rw - devtmpfs udev rw
`))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []host.Mounted{
		{ID: 1, Directory: "/a b", Device: "dm-3", FS: "ext4", Source: "/dev/mapper/x", ReadOnly: true},
		{ID: 2, Directory: "/bound", FS: "ext4", Source: "/dev/mapper/x"},
		{ID: 3, Directory: "/gone", Orphan: true, FS: "xfs", Source: "/dev/sdb"},
		{ID: 4, Directory: "/raw", Device: "dm-3", Source: "/dev/dm-3"},
		{ID: 5, Directory: "/stale", Orphan: true, Source: "/dev/dm-4"},
	} {
		if got := (&Filesystems{sys: tree.Root}).describe(table[want.Directory][0]); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
