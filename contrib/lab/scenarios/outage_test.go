//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestEachVolumeRidesOutAnOutageItsOwnWay(t *testing.T) {
	const outage = 40 * time.Second // ten retry intervals
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1, 2}})
	patient, hasty, idle := volumeOf("patient", target, 0), volumeOf("hasty", target, 1), volumeOf("idle", target, 2)
	patientWriter := u.StartWriter(u.attachWhole(patient, "--ride-out", "forever"))
	hastyWriter := u.StartWriter(u.attachWhole(hasty))
	u.attachWhole(idle)
	u.Must("lunctl", "update", "hasty", "--ride-out", "15s")
	u.waitRideOut("patient", "forever")
	u.waitRideOut("hasty", "15s")
	u.Shell(`multipathd reload map "$1"; multipathd reload map "$2"; multipathd reconfigure`, target.Disk(0).WWID, target.Disk(1).WWID)
	u.CheckIO(idle.device(), target.Disk(2))
	sessions := u.SessionIDs(target.IQN)

	u.everyLink(lab.Link.Cut)

	u.waitOutage("hasty", "I/O is held")
	// It is Busy too, if the outage has caught udev in a probe.
	contains(t, "the refusal", u.Run("lunctl", "detach", "idle").Stderr, "no path can flush it", "--force")
	equal(t, "the volume that could not be flushed", u.status("idle").State, "attached")

	s.Until("the short ride-out to end", func() bool { return hastyWriter.Stats().Errors > 0 })
	// Noticing the loss takes some 15 s more. multipathd's own setting for this array would hold I/O for over 70 s.
	if held := hastyWriter.Stats().LongestStall; held < 15*time.Second || held > 50*time.Second {
		t.Fatalf("a ride-out of 15 s held I/O for %s", held)
	}
	u.waitOutage("hasty", "I/O fails")
	u.waitJournal("giving up writes", "VOLUME=hasty")

	s.Until("the outage to have lasted", func() bool { return patientWriter.Stats().LongestStall > outage })
	u.waitOutage("patient", "I/O is held")
	if journal := u.Journal("VOLUME=patient"); strings.Count(journal, "\n") > 25 || strings.Contains(journal, "giving up") {
		t.Fatalf("want a few lines, and no writes given up:\n%s", journal)
	}

	u.everyLink(lab.Link.Heal)

	u.waitWhole(patient, target.Disk(0))
	patientWriter.Finish()
	equal(t, "sessions", u.SessionIDs(target.IQN), sessions)
	hastyWriter.WaitForProgress()
	hastyWriter.Stop()
	u.detach("hasty")
	u.detach("idle")
	u.proveAndDetach(patient, target)
}

// forceDetach checks what force promises: an end in bounded time, and a word about the writes.
func (u user) forceDetach(name string) {
	u.t.Helper()
	r := u.Run("lunctl", "detach", name, "--force")
	succeeded(u.t, r)
	atMost(u.t, "the forced detach", r.Took, 45*time.Second)
	u.waitJournal("writes may be lost", "VOLUME="+name)
}

// startStuckWrite leaves a write in the page cache, with a process that waits for it to reach the disk.
func (u user) startStuckWrite(device string) *lab.Process {
	u.t.Helper()
	write := u.Start("sh", "-c", `exec 3>"$0"; head --bytes=65536 /dev/urandom >&3; echo written; exec sync "$0"`, device)
	write.WaitForOutput("written")
	return write
}

func TestForcedDetachOfALUNThatIsGone(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	gone, next := volumeOf("gone", target, 0), volumeOf("next", target, 1)
	u.attachWhole(gone, "--ride-out", "forever")
	u.waitRideOut("gone", "forever")

	target.Unmap(0)
	write := u.startStuckWrite(gone.device())
	u.Must("lunctl", "repair", "gone") // LIO sends no word of it, and the next check is far off
	u.waitStatus("gone", "without a path", func(s status) bool { return s.PathsUp == 0 })

	writer := u.StartWriter(u.attachWhole(next)) // one stuck volume delays no other
	u.forceDetach("gone")

	equal(t, "exit code of the write", write.Wait().Code, 1)
	writer.Finish()
	u.detach("next")
	u.WaitClean(target)
}

func TestForcedDetachOfATargetThatIsGone(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.attachWhole(db, "--ride-out", "forever")
	u.waitRideOut("db", "forever")

	target.Remove()
	write := u.startStuckWrite(db.device())
	u.restart("iscsid")
	u.waitOutage("db", "I/O is held")

	u.forceDetach("db")

	equal(t, "exit code of the write", write.Wait().Code, 1)
	equal(t, "maps", len(u.Maps()), 0)
	// A restarted iscsid cannot end a session that is down. lund must name it, and end it once it can.
	for _, session := range u.Sessions(target.IQN) {
		equal(t, "disks of a session that is left", len(session.Disks), 0)
		u.waitJournal("cannot log out", "PORTAL="+session.Portal)
	}
	s.NewTarget(lab.TargetSpec{IQN: target.IQN})
	u.WaitClean(target)
}

func TestDetachWaitsForALoginThatOutlivedIscsid(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	u.Link(2).Down()
	u.attach(db)
	// Long enough a login to cut it short.
	u.Link(2).Delay(2 * time.Second)
	u.Link(2).Up()
	s.Until("the login", func() bool {
		return len(slices.DeleteFunc(u.Glob("/sys/class/iscsi_session/*/targetname"), func(f lab.File) bool { return !strings.Contains(f.Data, target.IQN) })) == 2
	})
	u.Link(2).Cut()
	u.Must("systemctl", "kill", "--signal=KILL", "iscsid")
	u.restart("iscsid")
	// The new iscsid reconnects the sound session too, and a detach needs it for its flush.
	u.waitJournal("operational after recovery")
	u.waitFor("db", "degraded 1/2")

	detach := u.Start("lunctl", "detach", "db", "--timeout", "5m")
	u.waitJournal("a login from before a restart")
	u.Link(2).Delay(0)
	u.Link(2).Heal()

	equal(t, "exit code of the detach", detach.Wait().Code, 0)
	u.CheckClean(target)
}

func TestALUAFailoverUnderIO(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	waitStates := func(want string) {
		u.waitStatus("db", want, func(s status) bool {
			return len(s.Paths) == 2 && fmt.Sprintf("%s: %s, %s", s.Health, s.Paths[0].State, s.Paths[1].State) == want
		})
	}
	target.SetALUA(lab.Portal2, lab.Standby)
	writer := u.StartWriter(u.attach(db))
	waitStates("healthy: up, standby")
	sessions := u.SessionIDs(target.IQN)

	target.SetALUA(lab.Portal1, lab.Standby)
	target.SetALUA(lab.Portal2, lab.Optimized)

	writer.WaitForProgress()
	waitStates("healthy: standby, up")
	writer.Finish()
	equal(t, "sessions", u.SessionIDs(target.IQN), sessions)
	u.proveAndDetach(db, target)
}
