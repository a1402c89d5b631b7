//go:build lab

package scenarios

import (
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// checkOften spares a scenario the default check_interval.
func (u user) checkOften() { u.configure("check_interval = \"2s\"\n") }

// waitBecause waits for a health whose reason has this text.
func (u user) waitBecause(name, health, reason string) {
	u.t.Helper()
	u.waitStatus(name, health+": "+reason, func(s status) bool { return s.Health == health && strings.Contains(s.Reason, reason) })
}

func (u user) tryWrite(device string) lab.Result {
	u.t.Helper()
	return u.Run("dd", "if=/dev/zero", "of="+device, "bs=4k", "count=1", "oflag=direct", "conv=notrunc")
}

func TestAVolumeIsNotHealthyWithoutItsDaemons(t *testing.T) {
	s, u := begin(t)
	u.checkOften()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)

	for _, daemon := range []string{"multipathd", "iscsid"} {
		u.stopWithSocket(daemon)
		u.waitBecause("db", "degraded", daemon+" is not running")
		contains(t, "the monitoring plugin", u.Run("lunctl", "status", "--check").Stdout, "LUND WARNING", daemon)

		u.Must("systemctl", "start", daemon+".socket", daemon)
		u.waitHealthy("db")
	}
	u.proveAndDetach(db, target)
}

func TestAWriteProtectedLUNIsFailedUntilItTakesWritesAgain(t *testing.T) {
	s, u := begin(t)
	u.checkOften()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)
	before := target.Disk(0).Checksum()

	target.WriteProtect(0, true)
	u.waitBecause("db", "failed", "write-protected")
	equal(t, "a write's status", u.tryWrite(db.device()).Code, 1)
	contains(t, "the doctor", u.diagnosis(4, "volume-failed"), "write-protected")

	target.WriteProtect(0, false)
	u.waitHealthy("db")
	equal(t, "the disk after lund's checks", target.Disk(0).Checksum(), before)
	u.proveAndDetach(db, target)
}

func TestAPlainVolumeIsFailedWhileAnotherHostsReservationKeepsItOut(t *testing.T) {
	s, u := begin(t)
	u.checkOften()
	_, other := u.onSecondHost()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)

	other.Shell(`sg_persist -no --register -S 7 "$1"; sg_persist -no --reserve -K 7 -T 5 "$1"`, other.diskByHand(db))

	u.waitBecause("db", "failed", "reserved by other software")
	equal(t, "a write's status", u.tryWrite(db.device()).Code, 1)

	// Cluster software on this host registers it, and the reservation admits every registrant.
	u.Shell(`sg_turs "$1" || true; sg_persist -no --register -S 8 "$1"`, "/dev/"+u.status("db").Paths[0].Disk)
	u.waitHealthy("db")
	succeeded(t, u.tryWrite(db.device()))
	u.detach("db")
}

func TestAnAbortedJournalShowsThoughNothingTouchesTheFilesystem(t *testing.T) {
	s, u := begin(t)
	u.checkOften()
	array := newShelf(s)
	db, disk := array.used("db", "ext4")
	place := u.newPlace()
	u.attachWhole(db, "--directory", place, "-o", "noatime,commit=1")
	u.Shell(`sync -f "$1"; dmesg --clear`, place)

	// The change is only in the journal, whose commit fails in the background.
	array.WriteProtect(db.lun, true)
	u.waitBecause("db", "failed", "write-protected")
	u.Shell(`chmod 600 "$1/note" || true; until dmesg | grep -q "Aborting journal"; do sleep 0.2; done`, place)
	array.WriteProtect(db.lun, false)

	u.waitBecause("db", "failed", "the filesystem has")
	u.unmount(place)
	u.mount("db", place)
	u.waitHealthy("db")
	u.checkNote(place)
	u.unmount(place)
	u.detach("db")
	checkSound(t, s, disk, "ext4")
}

func TestARotationOfCredentialsIsNeverReportedAsDegraded(t *testing.T) {
	s, u := begin(t)
	old, rotated := lab.CHAP{User: "db", Secret: "the-first-secret"}, lab.CHAP{User: "db", Secret: "the-second-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, CHAP: old})
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db, u.chapFlags(old)...))
	before := u.SessionIDs(target.IQN)
	watch := u.Start("lunctl", "watch", "db", "--json")
	watch.WaitForOutput(`"health":"healthy"`)

	target.SetCHAP(rotated)
	u.Must(append([]string{"lunctl", "update", "db"}, u.chapFlags(rotated)...)...)

	equal(t, "an old session is left", slices.Contains(before, u.SessionIDs(target.IQN)[0]), false)
	watch.WaitForOutput(`"state":"draining"`)
	for line := range strings.Lines(watch.Peek().Stdout) {
		if strings.HasSuffix(line, "\n") {
			contains(t, "an event", line, `"health":"healthy"`, `"paths_up":2`)
		}
	}
	writer.Finish()
	u.proveAndDetach(db, target)
}
