//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestRestartsOfTheStackAreOrdinary(t *testing.T) {
	s, u := begin(t)
	target, other := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, visitor := volumeOf("db", target, 0), volumeOf("visitor", other, 0)
	writer := u.StartWriter(u.attachWhole(db))
	pid := u.daemonPID()
	// Debian starts this only on a host with sessions, and it logs them all out when it stops.
	s.Defer(func() { u.Must("systemctl", "stop", "open-iscsi") })
	u.Shell(`systemctl start open-iscsi; systemctl is-active open-iscsi`)

	for _, unit := range []string{"iscsid", "multipathd", "systemd-udevd", "open-iscsi"} {
		t.Log("restarting", unit)
		u.restart(unit)

		u.attach(visitor)
		other.Disk(0).Resize(other.Disk(0).Size + 1<<20)
		equal(t, "the size", u.number("lunctl", "resize", "visitor"), other.Disk(0).Size)
		u.detach("visitor")
		u.waitWhole(db, target.Disk(0))
		writer.WaitForProgress()
	}

	writer.Finish()
	equal(t, "lund's process", u.daemonPID(), pid)
	u.CheckClean(other)
	u.proveAndDetach(db, target)
}

func TestIscsidThatHasDiedIsStartedWhenASessionNeedsIt(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db))
	u.Must("systemctl", "kill", "--signal=KILL", "iscsid")
	s.Until("iscsid to be dead", func() bool { return u.Run("systemctl", "is-failed", "iscsid").Code == 0 })

	target.StopPortal(lab.Portal1)
	u.waitFor("db", "degraded 2/3")
	target.StartPortal(lab.Portal1)

	u.waitWhole(db, target.Disk(0))
	writer.Finish()
	u.proveAndDetach(db, target)
}

// dieInLogout leaves a session on the first network half logged out, and lund stopped.
func (u user) dieInLogout(target *lab.Target) {
	u.t.Helper()
	sessions := u.Sessions(target.IQN)
	session := sessions[slices.IndexFunc(sessions, func(s lab.Session) bool { return s.Portal == lab.Portal1 })]
	id := fmt.Sprint(session.ID)
	u.stopWithGuard()
	// With a command in flight on the cut link, the kernel would unbind the session only when that has failed.
	u.Shell(`echo 1 >"/sys/block/$1/device/delete"`, session.Disks[0])
	// The logout stays unanswered, after the kernel has unbound the session.
	u.Link(1).Cut()
	logout := u.Start("iscsiadm", "--mode", "session", "--sid", id, "--logout")
	u.scene.Until("the session to be unbound", func() bool {
		return u.ReadFile("/sys/class/iscsi_session/session"+id+"/target_state") == "UNBOUND\n"
	})
	u.Must("systemctl", "kill", "--signal=KILL", "iscsid")
	logout.Wait()
	u.Link(1).Heal()
	u.restart("iscsid")
	u.scene.Until("iscsid to have taken up every session", func() bool {
		return strings.Count(u.Must("iscsiadm", "--mode", "session", "--print", "1"), "Connection State: LOGGED IN") == len(sessions)
	})
}

func TestLogoutThatIscsidDiedInIsFinished(t *testing.T) {
	for _, iface := range []string{"default", "net1"} {
		t.Run(iface, func(t *testing.T) {
			s, u := begin(t)
			target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
			u.attachWhole(volumeOf("db", target, 0), "--interface", iface)
			u.dieInLogout(target)
			u.Must("systemctl", "start", "lund")

			u.detach("db")

			equal(t, "sessions", len(u.Sessions(target.IQN)), 0)
		})
	}
}

func TestSessionThatIsHalfLoggedOutIsReplaced(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)
	u.dieInLogout(target)

	u.Must("systemctl", "start", "lund")

	u.waitWhole(db, target.Disk(0))
	u.proveAndDetach(db, target)
}

// When it starts, multipathd forgets the WWID of each disk that is offline, and so takes those of two volumes for one.
// If their sizes differ, it drops them from a map, and then refuses to add them.
func TestPathsThatWereDownWhenMultipathdStartedReturn(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	target.Disk(0).Resize(target.Disk(0).Size + 1<<20)
	logs, db := volumeOf("logs", target, 0), volumeOf("db", target, 1)
	u.attachWhole(logs)
	writer := u.StartWriter(u.attachWhole(db))
	u.waitRideOut("db", "120s")
	// It takes the disks in the order of their place in sysfs, and the first must be offline.
	sessions := u.Sessions(target.IQN)
	place := func(session lab.Session) string { return u.Glob("/sys/block/" + session.Disks[0])[0].Real }
	slices.SortFunc(sessions, func(a, b lab.Session) int { return strings.Compare(place(a), place(b)) })
	for _, session := range sessions[:2] {
		target.StopPortal(session.Portal)
	}
	s.Until("four disks to be offline", func() bool {
		return strings.Count(u.Shell("cat /sys/block/sd*/device/state"), "transport-offline") == 4
	})
	u.restart("multipathd")
	equal(t, "the disks left in the map", u.Maps()[target.Disk(1).WWID].Disks, []string{sessions[2].Disks[1]})

	for _, session := range sessions[:2] {
		target.StartPortal(session.Portal)
	}

	u.waitWhole(db, target.Disk(1))
	u.waitWhole(logs, target.Disk(0))
	// multipathd may find them by itself, but much later.
	if journal := u.Journal("--unit=lund"); strings.Contains(journal, `with "fail"`) {
		t.Errorf("lund could not add a path that works:\n%s", journal)
	}
	writer.Finish()
	u.detach("logs")
	u.proveAndDetach(db, target)
}

func TestNodeRecordOfAnotherVersionDoesNoHarm(t *testing.T) {
	const foreign = "iqn.2026-01.org.example:foreign"
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	record := u.Shell(`iscsiadm -m node -T "$1" -p "$2" -o new >&2
		find "$3/nodes/$1" -type f -print -exec sed -i '2i node.session.from_the_future = 1' {} +`, foreign, lab.Portal1, u.ISCSIDatabase())
	before := u.ReadFile(record)

	u.attachWhole(db)
	u.proveAndDetach(db, target)

	equal(t, "the foreign record", u.ReadFile(record), before)
}
