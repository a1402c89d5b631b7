//go:build lab

package scenarios

import (
	"strconv"
	"syscall"
	"testing"
)

func TestExt4FromBlankToGrown(t *testing.T) { fromBlankToGrown(t, "ext4", "commit=17") }

func TestXFSFromBlankToGrown(t *testing.T) { fromBlankToGrown(t, "xfs", "logbufs=4") }

func fromBlankToGrown(t *testing.T, fs, ownOption string) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	db, disk := array.blank("db", fs)
	data, view := place+"/not/yet/made", place+"/view"
	u.attach(db)
	refused(t, u.tryMount("db", data, "--fs", fs), "Failed", "--format")

	flags := []string{"--fs", fs, "--format", "-o", "noatime,nosuid," + ownOption}
	u.mount("db", data, flags...)

	first := u.checkMounted(data, fs, "rw", "noatime", "nosuid", ownOption)
	equal(t, "the mounts", u.mounts("db"), []mountStatus{{Directory: data, FS: fs, State: "mounted", Options: []string{"noatime", "nosuid", ownOption}}})
	u.writeNote(data)
	u.mount("db", data, flags...)
	equal(t, "the mount after a repeated call", u.checkMounted(data, fs), first)

	u.mount("db", view, "--read-only")
	u.checkNote(view)
	contains(t, "a write to the read-only mount", u.Run("touch", view+"/new").Stderr, "Read-only")

	tenant := u.occupy(data)
	disk.Resize(2 * disk.Size)
	equal(t, "what resize prints", u.number("lunctl", "resize", "db"), disk.Size)
	u.Must("fallocate", "--length", strconv.FormatInt(disk.Size/2, 10), data+"/as-large-as-the-old-disk")
	tenant.Stop(syscall.SIGTERM)

	u.unmount(data)
	u.checkNote(view)
	u.unmount(view)
	checkSound(t, s, disk, fs)

	u.mount("db", data, "--format")
	u.checkNote(data)
	u.unmount(data)
	u.detach("db")
	u.CheckClean(array)
}

func TestEachMountIsUndoneByItsDirectoryAlone(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	db, _ := array.used("db", "ext4")
	a, b, c := place+"/a", place+"/b", place+"/c"
	// As pods come and go: no call but the first attaches, and none but the last detaches.
	for _, directory := range []string{a, b, c} {
		u.attach(db, "--directory", directory, "--auto-detach")
	}
	u.unmount(a)
	tenant, before := u.occupy(b), u.checkMounted(b, "ext4")

	u.restart("lund")

	refused(t, u.Run("lunctl", "unmount", b), "Busy", "sleep")
	equal(t, "the mount in use", u.checkMounted(b, "ext4"), before)
	tenant.Stop(syscall.SIGTERM)
	u.unmount(b)
	u.unmount(b)
	u.checkNote(c)
	u.unmount(c)
	u.CheckClean(array)
}

func TestAttachThatCannotMountLeavesNothing(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, _ := array.blank("db", "ext4")

	refused(t, u.tryAttach(db, "--directory", u.newPlace(), "--auto-detach"), "Failed", "--format")

	u.CheckClean(array)
}

func TestBlockVolumeIsBoundToAFile(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	vm, disk := array.blank("vm", "")
	file := place + "/disk"

	u.attach(vm, "--directory", file, "--block")

	u.checkMounted(file, "devtmpfs")
	equal(t, "the mount is of a block device", u.waitMount("vm", "mounted").Block, true)
	u.CheckIO(file, disk)
	refused(t, u.tryMount("vm", place+"/files", "--format"), "Conflict")
	refused(t, u.Run("lunctl", "detach", "vm"), "Busy", file)
	u.unmount(file)

	sum := disk.Checksum()
	u.mount("vm", file, "--block", "--read-only")
	equal(t, "exit code of a write", u.Run("dd", "if=/dev/urandom", "of="+file, "bs=4K", "count=1", "oflag=direct").Code, 1)
	u.unmount(file)
	equal(t, "the disk's checksum", disk.Checksum(), sum)
	u.detach("vm")
	u.CheckClean(array)
}

func TestExt4IsRepairedOnlyWhereThatIsSafe(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	db, disk := array.used("db", "ext4")
	a, b := place+"/a", place+"/b"
	damage := func(command string) {
		const hasErrors = "2"
		u.Shell(`printf '%s\n' "$2" "set_super_value state $3" | debugfs -w -f - "$1"`, disk.File, command, hasErrors)
	}
	damage("set_inode_field note links_count 5")
	checks, formats := u.watchProgram("e2fsck", ""), u.watchProgram("mkfs.ext4", "")

	u.attach(db, "--directory", a, "-o", "ro")
	equal(t, "the note's links in a read-only mount", u.number("stat", "--format=%h", a+"/note"), 5)
	u.unmount(a)

	u.mount("db", a)
	equal(t, "the note's links in a writable mount", u.number("stat", "--format=%h", a+"/note"), 1)
	u.mount("db", b)
	equal(t, "runs of e2fsck", checks(), 1)
	u.unmount(a)
	u.unmount(b)

	damage("clri <2>") // the root directory
	refused(t, u.tryMount("db", a, "--format"), "Failed", "e2fsck")
	equal(t, "runs of mkfs", formats(), 0)
}

func TestDetachOfAMountedVolumeNeedsForce(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, disk := array.blank("db", "ext4")
	u.attach(db, "--directory", data, "--format")
	u.writeNote(data)

	refused(t, u.Run("lunctl", "detach", "db"), "Busy", data)
	u.checkNote(data)

	u.detach("db", "--force")

	equal(t, "the mounts", u.hostMounts(data), nil)
	u.CheckClean(array)
	checkSound(t, s, disk, "ext4")

	// Force also ends a mount that is in use, with writes that have nowhere to go.
	u.attach(db, "--directory", data, "--ride-out", "forever")
	u.checkNote(data)
	tenant := u.occupy(data)
	u.Shell(`echo lost >"$1/unsynced"`, data)
	stopPortals(array.Target)
	u.waitOutage("db", "I/O is held")

	u.forceDetach("db")

	equal(t, "the mounts", u.hostMounts(data), nil)
	tenant.Stop(syscall.SIGTERM)
	u.WaitClean(array)
}

func TestMountThatOthersRemoveComesBack(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, disk := array.used("db", "ext4")
	u.attach(db, "--directory", data, "-o", "noexec")
	isBack := func() {
		t.Helper()
		s.Until("the mount to be back", func() bool { return u.hostMounts(data) != nil })
		u.waitMount("db", "mounted")
		u.checkMounted(data, "ext4", "rw", "noexec")
		u.checkNote(data)
		u.Shell(`date >"$1/date"; sync "$1/date"`, data)
	}

	u.Must("umount", data)
	isBack()

	// When Debian's unit stops, it unmounts what it finds on iSCSI disks.
	s.Defer(func() { u.Must("systemctl", "stop", "open-iscsi") })
	u.Shell(`systemctl start open-iscsi; systemctl is-active open-iscsi`)
	u.restart("open-iscsi")
	u.waitWhole(db, disk)
	isBack()

	u.unmount(data)
	u.detach("db")
	u.CheckClean(array)
}

func TestFilesystemThatDiesInAnOutageIsReported(t *testing.T) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	hasty := []string{"ext4", "xfs"}
	for _, fs := range hasty {
		v, _ := array.used(fs, fs)
		u.attach(v, "--directory", place+"/"+fs, "--ride-out", "0s")
		u.Must("touch", place+"/"+fs+"/busy") // now, since a failed read would not kill XFS
	}
	patient, _ := array.used("patient", "ext4")
	u.attach(patient, "--directory", place+"/patient")

	stopPortals(array.Target)

	held := u.Start("sh", "-ec", `echo held >"$0"; sync "$0"`, place+"/patient/new")
	for _, fs := range hasty {
		s.Until(fs+" to take no more changes", func() bool {
			return u.Run("sh", "-ec", `touch "$0" && sync "$0" || true; mktemp "$0.XXXXXX"`, place+"/"+fs+"/busy").Code != 0
		})
	}
	startPortals(array.Target)

	succeeded(t, held.Wait())
	u.waitFor("patient", "healthy 1/1")
	for _, fs := range hasty {
		data := place + "/" + fs
		contains(t, "the reason", u.waitFor(fs, "failed 1/1").Reason, data, "filesystem")
		contains(t, "the mount's error", u.waitMount(fs, "failed").LastError, "unmount")
		refused(t, u.tryMount(fs, data), "Failed", "unmount")

		u.unmount(data)
		u.mount(fs, data)

		u.checkNote(data)
		u.Shell(`date >"$1/date"; sync "$1/date"`, data)
		u.waitFor(fs, "healthy 1/1")
	}
}
