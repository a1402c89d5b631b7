//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestFencingHealsUnderIO(t *testing.T) {
	s, u := begin(t)
	holder := u.asRival()
	target := s.NewTarget(lab.TargetSpec{})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	target.StopPortal(lab.Portal3)
	writer := u.StartWriter(u.attach(db, exclusive...))
	before := holder.waitHolds(db, disk, 2)
	checkWhole := func() {
		t.Helper()
		writer.WaitForProgress()
		u.waitWhole(db, disk)
		equal(t, "the keys", holder.waitHolds(db, disk, 3).Keys, []lab.Key{before.Holder, before.Holder, before.Holder})
		equal(t, "the writer's first error", writer.Stats().FirstError, "")
	}

	t.Log("all paths are cut, and a new one has to wait for them")
	u.Link(1).Cut()
	u.Link(2).Cut()
	u.waitOutage("db", "I/O is held")
	target.StartPortal(lab.Portal3)
	u.waitStatus("db", "unable to register a path", func(s status) bool { return strings.Contains(s.Reason, "cannot be registered") })
	equal(t, "the reservation while writes are queued", disk.Reservation(), before)

	u.Link(1).Heal()
	u.Link(2).Heal()
	checkWhole()

	t.Log("the path that was down at the attach carries the writer alone")
	target.StopPortal(lab.Portal1)
	target.StopPortal(lab.Portal2)
	writer.WaitForProgress()

	t.Log("the target restarts")
	target.Restart()
	checkWhole()

	disk.CheckWrites(writer.Finish())
	u.proveAndDetach(db, target)
	holder.checkParked(disk)
}

func TestFencingMovesAndGrowsAMountedVolume(t *testing.T) {
	const grown = 2 * lab.DefaultSize
	s, u := begin(t)
	holder := u.asRival()
	target, data := s.NewTarget(lab.TargetSpec{}), u.newPlace()
	db, disk := volumeOf("db", target, 0).via(lab.Portal1), target.Disk(0)
	fillDisk(s, disk, "ext4")
	byUUID := "/dev/disk/by-uuid/" + u.Must("blkid", "--probe", "--match-tag", "UUID", "--output", "value", disk.File)
	checkLinks := func() {
		t.Helper()
		barrier := u.checkBarrier(db, disk)
		s.Eventually(byUUID+" to lead to "+barrier, func() error {
			if link := u.Glob(byUUID); len(link) != 1 || link[0].Real != barrier {
				return fmt.Errorf("it is %+v", link)
			}
			return nil
		})
		claims := u.Must("udevadm", "info", "--query=symlink", u.Maps()[disk.WWID].Device)
		equal(t, "the map claims the link too", strings.Contains(claims, "by-uuid"), false)
	}

	u.attach(db, "--exclusive", "--directory", data)

	key := holder.waitHolds(db, disk, 1).Holder
	checkLinks()
	equal(t, "what is mounted", u.Shell(`realpath "$(findmnt --noheadings --output SOURCE "$1")"`, data), u.Barriers()[disk.WWID].Device)
	u.Must("touch", data+"/file")
	writer := u.StartWriter(data + "/file")

	// No old path stays, not even the one that made the reservation.
	u.Must("lunctl", "update", "db", "--portal", lab.Portal2, "--portal", lab.Portal3)
	db = db.via(lab.Portal2, lab.Portal3)
	u.waitPortals(target, db.portals...)
	u.waitWhole(db, disk)
	writer.WaitForProgress()

	disk.Resize(grown)
	equal(t, "what resize prints", u.number("lunctl", "resize", "db"), grown)
	equal(t, "the device's size", u.number("blockdev", "--getsize64", db.device()), grown)
	if size := u.number("sh", "-c", `echo $(($(stat --file-system --format='%b * %S' "$0")))`, data); size <= lab.DefaultSize {
		t.Fatalf("the filesystem still has %d bytes", size)
	}

	equal(t, "the key", holder.waitHolds(db, disk, 2).Holder, key)
	checkLinks()
	atMost(t, "the writer's longest pause", writer.Finish().LongestStall, window/2)
	u.checkNote(data)
	u.unmount(data)
	u.detach("db")
	u.CheckClean(target)
	holder.checkParked(disk)
	checkSound(t, s, disk, "ext4")
}
