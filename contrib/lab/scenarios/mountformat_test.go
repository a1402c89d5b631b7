//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestDiskWithAnythingOnItIsNeverFormatted(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, disk := array.blank("db", "ext4")
	u.attach(db)

	for _, content := range []struct{ what, script, word string }{
		{"ext4 without its first block", `mkfs.ext4 -q "$1"; dd if=/dev/zero of="$1" bs=4K count=1 conv=notrunc`, "data"},
		{"ext4 on a LUN that has shrunk", `mkfs.ext4 -q "$1" 64M; truncate --size="$2" "$1"`, "shrunk"},
		{"an LVM volume", `loop=$(losetup --find --show "$1"); trap 'losetup --detach "$loop"' EXIT; pvcreate "$loop"`, "LVM"},
		{"a LUKS header", `printf 'LUKS\272\276\0\1aes' | dd of="$1" conv=notrunc`, "LUKS"},
		{"a partition table", `echo 'label: gpt' | sfdisk --quiet --no-tell-kernel "$1"`, "gpt"},
		{"random bytes", `dd if=/dev/urandom of="$1" bs=1M count=1 conv=notrunc`, "data"},
		{"one byte far from both ends", `printf x | dd of="$1" bs=1 seek=20000003 conv=notrunc`, "data"},
	} {
		t.Log("the disk holds", content.what)
		u.Shell(`truncate --size=0 "$1"; truncate --size="$2" "$1"; `+content.script, disk.File, fmt.Sprint(disk.Size))
		sum := disk.Checksum()

		refused(t, u.tryMount("db", data, "--format"), "NotBlank", content.word)

		equal(t, "the disk's checksum", disk.Checksum(), sum)
	}
	equal(t, "the mounts", u.mounts("db"), []mountStatus{})
	u.detach("db")
	u.CheckClean(array)
}

func TestKnownFilesystemIsNeverReplaced(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, disk := array.used("db", "ext4")
	u.attach(db)
	sum := disk.Checksum()

	refused(t, u.tryMount("db", data, "--fs", "xfs", "--format"), "NotBlank", "ext4")
	equal(t, "the disk's checksum", disk.Checksum(), sum)

	// An array that has lost its pool may serve zeros until it is mended.
	u.mount("db", data)
	u.unmount(data)
	u.Shell(`truncate --size=0 "$1"; truncate --size="$2" "$1"`, disk.File, fmt.Sprint(disk.Size))
	sum = disk.Checksum()
	u.restart("lund")

	refused(t, u.tryMount("db", data, "--format"), "NotBlank", "ext4")
	equal(t, "the disk's checksum", disk.Checksum(), sum)
}

func TestSilentBlkidDoesNotMakeADiskBlank(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, _ := array.used("db", "ext4")
	vm, partitioned := array.blank("vm", "")
	u.Shell(`echo 'label: gpt' | sfdisk --quiet --no-tell-kernel "$1"`, partitioned.File)
	sum := partitioned.Checksum()
	u.attach(db)
	u.attach(vm)

	for _, exit := range []string{"exit 0", "exit 2"} {
		probes := u.watchProgram("blkid", exit)

		u.mount("db", data, "--format")
		u.checkNote(data)
		u.unmount(data)
		refused(t, u.tryMount("vm", data, "--format"), "NotBlank")

		equal(t, "the silent blkid was asked", probes() > 0, true)
	}
	equal(t, "the partitioned disk's checksum", partitioned.Checksum(), sum)
}

func TestUnreadableDiskIsNotBlank(t *testing.T) {
	s, u := begin(t)
	array, data, disk := newShelf(s), u.newPlace(), s.NewFragileDisk()
	fillDisk(s, disk.Disk, "ext4")
	formats := u.watchProgram("mkfs.ext4", "")
	db := array.put("db", disk.Disk)
	u.attach(db, "--ride-out", "0s") // so that reads fail, and do not wait
	sum := disk.Checksum()

	disk.Break()

	r := u.tryMount("db", data, "--format", "--timeout", "5s")
	if r.Code != 1 || strings.Contains(r.Stderr, "NotBlank") {
		t.Fatalf("want a failure that claims nothing of the content, but %v", r)
	}
	equal(t, "the disk's checksum", disk.Checksum(), sum)

	disk.Mend()

	s.Until("the disk to be readable", func() bool {
		return u.Run("dd", "if="+db.device(), "of=/dev/null", "bs=4K", "count=1", "iflag=direct").Code == 0
	})
	u.mount("db", data, "--format")
	u.checkNote(data)
	equal(t, "runs of mkfs", formats(), 0)
}

func TestSlowFormatOutlastsItsCaller(t *testing.T) {
	s, u := begin(t)
	array, data := newShelf(s), u.newPlace()
	db, _ := array.blank("db", "ext4")
	u.attach(db)
	gate := u.Start("flock", "/run/mkfs.gate", "sh", "-c", "echo shut; exec sleep infinity")
	gate.WaitForOutput("shut")
	formats := u.watchProgram("mkfs.ext4", "flock /run/mkfs.gate true")

	refused(t, u.tryMount("db", data, "--format", "--timeout", "2s"), "Timeout")
	s.Until("mkfs to have begun", func() bool { return formats() > 0 })
	repeat := u.Start(mountCommand("db", data, "--format")...)
	refused(t, u.tryMount("db", data, "--format", "--timeout", "1s"), "Timeout", "formatting")
	u.waitMount("db", "mounting")
	equal(t, "the patient caller has its answer", repeat.Peek().Exited, false)

	gate.Stop(syscall.SIGTERM)

	succeeded(t, repeat.Wait())
	u.checkMounted(data, "ext4", "rw")
	equal(t, "runs of mkfs", formats(), 1)
}

func TestExt4FormatThatACrashCutShortIsFinished(t *testing.T) { crashDuringFormat(t, "ext4") }

func TestXFSFormatThatACrashCutShortIsFinished(t *testing.T) { crashDuringFormat(t, "xfs") }

func crashDuringFormat(t *testing.T, fs string) {
	s, u := begin(t)
	array, place := newShelf(s), u.newPlace()
	db, disk := array.blank("db", fs)
	data, trace := place+"/data", place+"/trace"
	u.amendUnit("[Service]\nSystemCallFilter=ptrace process_vm_readv\n") // for strace
	u.attach(db)
	// By its twentieth write either mkfs has left data on the disk, and is far from done.
	formats := u.watchProgram("mkfs."+fs,
		`[ -z "$first" ] || exec strace --output=`+trace+` --trace=pwrite64 --inject=pwrite64:signal=STOP:when=20 $real "$@"`)
	command := mountCommand("db", data, "--fs", fs, "--format")

	u.crashDuring(command, "grep -qs 'stopped by SIGSTOP' "+trace)

	u.Must(command...)
	u.checkMounted(data, fs, "rw")
	equal(t, "runs of mkfs", formats(), 2)
	u.writeNote(data)
	u.unmount(data)
	checkSound(t, s, disk, fs)
}
