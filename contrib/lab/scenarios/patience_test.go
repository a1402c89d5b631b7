//go:build lab

package scenarios

import (
	"strconv"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

const stateDirectory = "/var/lib/lund"

// useSmallStateDisk gives lund a state directory of its own until the end of the scene.
func (u user) useSmallStateDisk() {
	u.t.Helper()
	u.stop("lund")
	u.Must("mount", "-t", "tmpfs", "-o", "size=256k,mode=700", "small", stateDirectory)
	u.scene.Defer(func() {
		u.Shell(`mount -o remount,rw "$1"; rm -f "$1/filler"; lunctl detach db --force; systemctl stop lund; umount "$1"`, stateDirectory)
	})
	u.restart("lund")
}

// worksWithoutItsStateDisk has an exclusive, mounted volume go through a restart, a repair, an unmount and a detach.
func worksWithoutItsStateDisk(t *testing.T, spoil, mend string) {
	t.Helper()
	s, u := begin(t)
	u.useSmallStateDisk()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{}})
	disk := s.NewDisk(lab.DiskSpec{})
	fillDisk(s, disk, "ext4")
	target.Map(0, disk)
	db, place := volumeOf("db", target, 0), u.newPlace()
	u.attachWhole(db, "--exclusive", "--persistent", "--directory", place)

	u.Shell(spoil, stateDirectory)
	u.restart("lund")
	u.waitHealthy("db")
	u.diagnosis(4, "state-full")

	lost := u.SessionIDs(target.IQN)[0]
	u.Must("iscsiadm", "-m", "session", "-r", strconv.Itoa(lost), "--logout")
	s.Until("a new session", func() bool {
		ids := u.SessionIDs(target.IQN)
		return len(ids) == 2 && ids[0] != lost && ids[1] != lost
	})
	u.waitHealthy("db")
	u.writeNote(place)

	u.unmount(place)
	u.checkOrdinary(place)
	u.restart("lund")
	u.detach("db", "--release")
	u.checkFree(disk)
	u.restart("lund")
	equal(t, "volumes", len(u.list()), 0)

	u.Shell(mend, stateDirectory)
	u.WaitClean(target)
	s.Until("the pending changes to be written", func() bool { return len(u.Glob("/run/lund/records/*")) == 0 })
	checkSound(t, s, disk, "ext4")
}

func TestAFullStateDiskStopsNoRepairUnmountOrDetach(t *testing.T) {
	worksWithoutItsStateDisk(t, `cp /dev/zero "$1/filler" || true`, `rm "$1/filler"`)
}

func TestAReadOnlyStateDiskStopsNoStartRepairUnmountOrDetach(t *testing.T) {
	worksWithoutItsStateDisk(t, `mount -o remount,ro "$1"`, `mount -o remount,rw "$1"`)
}

func TestARecordThatCouldNotBeReadOnceIsTakenUpAgain(t *testing.T) {
	const record, away = stateDirectory + "/volumes/db.json", stateDirectory + "/db.away"
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db, "--label", "a=b"))

	// A link that leads nowhere cannot be read, as a bad sector cannot.
	u.Shell(`systemctl stop lund; mv "$1" "$2.whole"; ln -s "$2" "$1"`, record, away)
	u.restart("lund")
	u.waitBecause("db", "failed", "keeps trying")
	refused(t, u.tryAttach(db), "Failed", "could not be read")

	u.Must("mv", "-T", away+".whole", away)
	equal(t, "the labels", u.waitHealthy("db").Labels, map[string]string{"a": "b"})
	writer.Finish()
	u.proveAndDetach(db, target)
	u.RemoveFile(away)
}

func TestTheFirstDetachAfterAnOutageWorks(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, _ := array.used("db", "ext4")
	place := u.newPlace()
	u.attachWhole(db, "--directory", place, "--ride-out", "0")

	stopPortals(array.Target)
	u.waitOutage("db", "I/O fails")
	equal(t, "a write's status", u.Run("dd", "if=/dev/urandom", "of="+place+"/file", "bs=4k", "count=1", "conv=fsync").Code, 1)
	u.unmount(place)
	startPortals(array.Target)

	// iscsid has yet to reconnect, and the kernel still has the error of the failed writes.
	u.detach("db")
	u.CheckClean(array.Target)
}
