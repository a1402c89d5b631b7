//go:build lab

package scenarios

import (
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// snapshotInUse adds a copy of a filesystem, as an array takes one while it is mounted and has a journal to replay.
func (u user) snapshotInUse(array *shelf, name, fs string) (volume, *lab.Disk) {
	u.t.Helper()
	original, from := array.used("original", fs)
	snapshot, to := array.blank(name, fs)
	data := u.newPlace()
	u.attach(original, "--directory", data)
	u.Shell(`date >"$1/journalled"; sync "$1/journalled"; cp --sparse=always "$2" "$3"`, data, from.File, to.File)
	u.unmount(data)
	return snapshot, to
}

func TestReadOnlyExt4WritesNothing(t *testing.T) { readOnlyWritesNothing(t, "ext4") }

func TestReadOnlyXFSWritesNothing(t *testing.T) { readOnlyWritesNothing(t, "xfs") }

func readOnlyWritesNothing(t *testing.T, fs string) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	snapshot, disk := u.snapshotInUse(array, "snapshot", fs)
	sum := disk.Checksum()
	look := func(flags ...string) {
		t.Helper()
		u.mount("snapshot", data, flags...)
		u.checkMounted(data, fs, "ro")
		equal(t, "the device is read-only", u.number("blockdev", "--getro", snapshot.device()), 1)
		u.checkNote(data)
		u.unmount(data)
	}

	// A read-only volume makes every mount so.
	u.attach(snapshot, "--read-only")
	refused(t, u.tryMount("snapshot", data), "Failed", "norecovery")
	look("-o", "norecovery")
	u.detach("snapshot")

	u.attach(snapshot)
	refused(t, u.tryMount("snapshot", data, "--read-only"), "Failed", "norecovery")
	look("--read-only", "-o", "norecovery")
	equal(t, "the disk's checksum", disk.Checksum(), sum)

	refused(t, u.tryMount("snapshot", data), "Busy", "--assume-unmounted")
	equal(t, "the checksum after a refusal", disk.Checksum(), sum)
	u.mount("snapshot", data, "--assume-unmounted")
	u.Must("test", "-s", data+"/journalled")
	u.unmount(data)

	sum = disk.Checksum()
	look("--read-only")
	equal(t, "the checksum of the clean filesystem", disk.Checksum(), sum)
}

func TestWriteProtectedLUNIsMountedReadOnly(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	golden, goldenDisk := array.used("golden", "ext4")
	empty, _ := array.blank("empty", "ext4")
	array.WriteProtect(golden.lun, true)
	array.WriteProtect(empty.lun, true)
	checks, formats := u.watchProgram("e2fsck", ""), u.watchProgram("mkfs.ext4", "")
	sum := goldenDisk.Checksum()

	u.attach(golden, "--read-only", "--directory", data)

	u.checkMounted(data, "ext4", "ro")
	u.checkNote(data)
	u.unmount(data)
	refused(t, u.tryAttach(empty, "--read-only", "--directory", data, "--format"), "Failed", "read-only")
	equal(t, "runs of e2fsck and mkfs", checks()+formats(), 0)
	equal(t, "the disk's checksum", goldenDisk.Checksum(), sum)
}
