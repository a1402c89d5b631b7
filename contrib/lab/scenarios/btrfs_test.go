//go:build lab

package scenarios

import (
	"fmt"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// btrfsSize is a little more than the least that mkfs.btrfs accepts.
const btrfsSize = 128 << 20

func TestBtrfsIsFormattedMountedAndGrown(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	disk := s.NewDisk(lab.DiskSpec{Size: btrfsSize})
	db, place, inner := array.put("db", disk), u.newPlace(), u.newPlace()

	u.attach(db, "--directory", place, "--format", "--fs", "btrfs", "-o", "compress=zstd:1,noatime")
	u.checkMounted(place, "btrfs", "compress=zstd:1", "noatime")
	u.Must("btrfs", "subvolume", "create", place+"/@data")
	u.writeNote(place + "/@data")
	u.mount("db", inner, "-o", "subvol=@data")
	u.checkNote(inner)
	refused(t, u.tryMount("db", inner, "-o", "subvol=other"), "Conflict", "subvolume")
	refused(t, u.Run("lunctl", "detach", "db"), "Busy", place)

	writer := u.startFileWriter(place)
	u.restart("lund")
	u.waitHealthy("db")
	disk.Resize(2 * btrfsSize)
	u.Must("lunctl", "resize", "db")
	equal(t, "the filesystem's size", u.Shell(`df --output=size --block-size=1 "$1" | tail -n 1 | xargs`, place), fmt.Sprint(2*btrfsSize))
	writer.Finish()
	u.unmount(inner)
	u.unmount(place)

	before := disk.Checksum()
	u.mount("db", place, "--read-only")
	u.checkNote(place + "/@data")
	u.unmount(place)
	refused(t, u.tryMount("db", place, "--format", "--fs", "ext4"), "NotBlank", "btrfs")
	equal(t, "the checksum after a read-only mount and a refusal", disk.Checksum(), before)
	u.detach("db")
	s.Host.Must("btrfs", "check", "--readonly", disk.File)
	u.CheckClean(array.Target)
}

func TestABtrfsThatFindsNoPlaceIsNotLeftMarked(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	disk := s.NewDisk(lab.DiskSpec{Size: btrfsSize})
	s.Host.Must("mkfs.btrfs", "--quiet", disk.File)
	u.attach(array.put("db", disk))
	readOnly, place := u.newPlace(), u.newPlace()
	u.Must("mount", "--types=tmpfs", "--read-only", "none", readOnly)
	s.Defer(func() { u.Must("umount", readOnly) })

	refused(t, u.tryMount("db", readOnly+"/db"), "Failed", "read-only file system")

	u.mount("db", place)
	u.unmount(place)
	u.detach("db")
	u.CheckClean(array.Target)
}

func TestASecondHostIsRefusedABtrfs(t *testing.T) {
	s, b := begin(t)
	host, a := b.onSecondHost()
	array := newShelf(s)
	disk := s.NewDisk(lab.DiskSpec{Size: btrfsSize})
	s.Host.Must("mkfs.btrfs", "--quiet", disk.File)
	db, there, here := array.put("db", disk), a.newPlace(), b.newPlace()
	a.attach(db, "--persistent", "--directory", there)
	a.writeNote(there)
	b.attach(db)

	refused(t, b.tryMount("db", here), "Busy", "--assume-unmounted")
	a.unmount(there)
	b.mount("db", here)
	b.checkNote(here)
	refused(t, a.tryMount("db", there), "Busy", "--assume-unmounted")
	b.Must("umount", here) // not through lund, which has to clear its mark all the same
	b.detach("db")
	a.mount("db", there)

	a.Must("sync")
	host.PowerLoss()
	refused(t, b.tryAttach(db, "--directory", here), "Busy", "--assume-unmounted")
	host.Boot()
	a.waitBooted()
	a.waitMount("db", "mounted")
	a.checkNote(there)
	a.unmount(there)
	a.detach("db")
	a.CheckClean(array.Target)
	b.CheckClean(array.Target)
}

func TestABtrfsThatDiesInAnOutageIsReported(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	disk := s.NewDisk(lab.DiskSpec{Size: btrfsSize})
	db, place := array.put("db", disk), u.newPlace()
	u.attach(db, "--directory", place, "--format", "--fs", "btrfs", "--ride-out", "0")
	u.writeNote(place)
	u.Must("sync", "--file-system", place)

	stopPortals(array.Target)
	u.waitOutage("db", "")
	u.Run("sh", "-c", `touch "$0/lost"; sync --file-system "$0"`, place)
	startPortals(array.Target)

	u.waitBecause("db", "failed", "gone read-only")
	u.unmount(place)
	u.mount("db", place)
	u.checkNote(place)
	u.unmount(place)
	u.detach("db")
	u.CheckClean(array.Target)
}
