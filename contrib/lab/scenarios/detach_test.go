//go:build lab

package scenarios

import (
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestDetachingOneLUNSparesTheOther(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{1, 10}})
	first, second := volumeOf("first", target, 1), volumeOf("second", target, 10)
	u.attachWhole(first)
	sessions := u.SessionIDs(target.IQN)

	// First the volume that came later goes, then the one that made the sessions.
	for _, turn := range []struct{ goes, stays volume }{{second, first}, {first, second}} {
		u.attachWhole(first)
		u.attachWhole(second)
		going, staying := u.StartWriter(turn.goes.device()), u.StartWriter(turn.stays.device())

		going.Finish()
		u.detach(turn.goes.name)

		staying.Finish()
		equal(t, "sessions", u.SessionIDs(target.IQN), sessions)
		equal(t, "the other volume", u.status(turn.stays.name).summary(), "healthy 3/3")
		equal(t, "maps", len(u.Maps()), 1)
		for _, session := range u.Sessions(target.IQN) {
			equal(t, "the detached disk", session.Disks[turn.goes.lun], "")
		}
	}
	u.proveAndDetach(second, target)
}

func TestAdministratorsSessionSurvives(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0}})
	u.loginByHand(target.IQN, lab.Portal1)
	s.Until("the administrator's disk", func() bool { return u.Sessions(target.IQN)[0].Disks[0] != "" })
	theirs := u.Sessions(target.IQN)
	records := u.Glob(u.ISCSIDatabase() + "/nodes/*/*")
	writer := u.StartWriter("/dev/" + theirs[0].Disks[0])
	target.Map(1, s.NewDisk(lab.DiskSpec{}))

	device := u.attachWhole(volumeOf("db", target, 1))
	equal(t, "sessions, one of them borrowed", u.sessionPortals(target.IQN), target.Portals)
	u.CheckIO(device, target.Disk(1))
	u.detach("db")
	refused(t, u.tryAttach(volumeOf("missing", target, 9)), "NoSuchLun")

	writer.Finish()
	equal(t, "sessions", u.Sessions(target.IQN), theirs)
	equal(t, "node records", u.Glob(u.ISCSIDatabase()+"/nodes/*/*"), records)
}

func TestDetachAfterARestartOfLund(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via(target.NewRedirect(lab.Portal3), lab.Portal1, lab.Portal2)
	writer := u.StartWriter(u.attachWhole(db))
	sessions := u.SessionIDs(target.IQN)

	u.restart("lund")

	u.waitFor("db", "healthy 3/3")
	writer.Finish()
	equal(t, "sessions", u.SessionIDs(target.IQN), sessions)
	u.proveAndDetach(db, target)
}

func TestDetachWithALoginInFlight(t *testing.T) {
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{}), s.NewStallingPortal(lab.Portal2)
	db := volumeOf("db", target, 0).via(lab.Portal1, slow.Portal)
	u.attach(db)
	slow.WaitForLogin()

	// The login succeeds only once the detach is well under way.
	detach := u.Start("lunctl", "detach", "db")
	s.Until("the map to go", func() bool { return len(u.Maps()) == 0 })
	slow.Release()

	succeeded(t, detach.Wait())
	u.CheckClean(target)
}

func TestDetachCancelsAnAttach(t *testing.T) {
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{}), s.NewStallingPortal(lab.Portal1)
	attach := u.Start(volumeOf("db", target, 0).via(slow.Portal).attachCommand()...)
	slow.WaitForLogin()
	equal(t, "state", u.status("db").State, "attaching")

	detach := u.Start("lunctl", "detach", "db")
	equal(t, "exit code of the attach", attach.Wait().Code, 1)
	slow.Release()

	succeeded(t, detach.Wait())
	u.CheckClean(target)
}

func TestDetachOfAnUnknownNameSucceeds(t *testing.T) {
	_, u := begin(t)
	refused(t, u.Run("lunctl", "status", "nothing"), "NotFound", "nothing")
	succeeded(t, u.Run("lunctl", "detach", "nothing"))
}

func TestBusyNamesTheHolder(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	device := u.attachWhole(db)

	holder := u.Start("sh", "-c", `exec 3<"$0"; echo open; exec sleep infinity`, device)
	holder.WaitForOutput("open")
	refused(t, u.Run("lunctl", "detach", "db"), "Busy", "sleep")
	holder.Stop(syscall.SIGTERM)

	s.Defer(func() { u.Run("umount", "/mnt") })
	u.Shell(`mkfs.ext4 -q "$1"; mount "$1" /mnt`, device)
	refused(t, u.Run("lunctl", "detach", "db"), "Busy", "/mnt")
	u.Must("umount", "/mnt")

	s.Defer(func() { u.Run("dmsetup", "remove", "stacked") })
	u.Must("dmsetup", "create", "stacked", "--table", "0 2048 linear "+device+" 0")
	refused(t, u.Run("lunctl", "detach", "db"), "Busy", "stacked")
	u.Must("dmsetup", "remove", "--retry", "stacked")

	equal(t, "after the refusals", u.status("db").summary(), "healthy 3/3")
	u.proveAndDetach(db, target)
}

// lockWWIDs is Python that locks multipathd's wwids file. A reconfigure lists the disks, and then
// blocks on that file when it comes to a disk that has no map.
const lockWWIDs = `import fcntl
file = open("/etc/multipath/wwids", "r+")
fcntl.lockf(file, fcntl.LOCK_EX)
print("locked", flush=True)
`

// attachAfterADiskWithNoMap returns the target of the volume "db".
func (u user) attachAfterADiskWithNoMap() *lab.Target {
	onePortal := lab.TargetSpec{Portals: []string{lab.Portal1}}
	other, target := u.scene.NewTarget(onePortal), u.scene.NewTarget(onePortal)
	u.loginByHand(other.IQN, lab.Portal1)
	u.scene.Until("the other disk", func() bool { return u.Sessions(other.IQN)[0].Disks[0] != "" })
	u.attachWhole(volumeOf("db", target, 0), "--ride-out", "forever")
	u.Must("udevadm", "settle")
	return target
}

func (u user) startReconfigureThatWaitsForTheLock() *lab.Process {
	reconfigure := u.Start("multipathd", "reconfigure")
	u.scene.Until("multipathd to wait for the lock", func() bool { return strings.Contains(u.ReadFile("/proc/locks"), "->") })
	return reconfigure
}

func TestDetachOutlastsAReconfigureThatHasListedItsMap(t *testing.T) {
	s, u := begin(t)
	target := u.attachAfterADiskWithNoMap()
	lock := u.Start("python3", "-c", lockWWIDs+"import signal; signal.pause()")
	lock.WaitForOutput("locked")
	reconfigure := u.startReconfigureThatWaitsForTheLock()

	detach := u.Start("lunctl", "detach", "db")
	s.Until("the logout", func() bool { return len(u.Sessions(target.IQN)) == 0 })
	contains(t, "the volume while multipathd is busy", u.Must("lunctl", "list"), "detaching")
	lock.Stop(syscall.SIGTERM)

	equal(t, "the detach's status", detach.Wait().Code, 0)
	equal(t, "the maps", len(u.Maps()), 0)
	reconfigure.Wait()
	u.waitJournal("db: detached")
	journal, _, _ := strings.Cut(u.Journal(), "db: detached")
	_, duringDetach, _ := strings.Cut(journal, "db: detaching")
	// multipathd has gone on with its old list, and has tried to load a table for the map that has gone.
	contains(t, "the journal of the detach", duringDetach, target.Disk(0).WWID+": reload [")
}
