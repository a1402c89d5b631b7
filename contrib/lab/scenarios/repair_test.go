//go:build lab

package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestMissedPathsAreRegainedWithNoCall(t *testing.T) {
	type verb func(u user, target *lab.Target, network int)
	for _, fault := range []struct {
		name       string
		begin, end verb
	}{
		{"link down",
			func(u user, _ *lab.Target, n int) { u.Link(n).Down() },
			func(u user, _ *lab.Target, n int) { u.Link(n).Up() }},
		{"silent loss",
			func(u user, _ *lab.Target, n int) { u.Link(n).Cut() },
			func(u user, _ *lab.Target, n int) { u.Link(n).Heal() }},
		{"stopped portal",
			func(_ user, target *lab.Target, n int) { target.StopPortal(target.Portals[n-1]) },
			func(_ user, target *lab.Target, n int) { target.StartPortal(target.Portals[n-1]) }},
	} {
		t.Run(fault.name, func(t *testing.T) {
			s, u := begin(t)
			chap := lab.CHAP{User: "host", Secret: `-hush-hush "#=é'`}
			target := s.NewTarget(lab.TargetSpec{CHAP: chap})
			db := volumeOf("db", target, 0)
			fault.begin(u, target, 1)
			fault.begin(u, target, 2)

			writer := u.StartWriter(u.attach(db, u.chapFlags(chap)...))
			u.RemoveFile("/root/host.secret") // lund must have kept the secret itself
			u.restart("lund")
			u.waitStatus("db", "failing on two paths", func(s status) bool {
				return s.summary() == "degraded 1/3" && s.Paths[0].LastError != "" && s.Paths[1].LastError != ""
			})

			fault.end(u, target, 1)
			fault.end(u, target, 2)

			u.promptlyLoggedIn(target)
			u.waitWhole(db, target.Disk(0))
			writer.Finish()
			equal(t, "the secret is in the journal", strings.Contains(u.Journal("--output=verbose"), "hush-hush"), false)
			u.restart("lund") // which must know the late sessions for its own
			u.proveAndDetach(db, target)
		})
	}
}

// promptlyLoggedIn bounds lund's part of a repair. What follows takes as long as udev does, which under emulation has no bound.
func (u user) promptlyLoggedIn(target *lab.Target) {
	u.t.Helper()
	u.scene.Within(10*time.Second, "a login on every portal", func() error {
		if n := target.SessionCount(); n != len(target.Portals) {
			return fmt.Errorf("the target has %d sessions", n)
		}
		return nil
	})
}

func TestEventsAloneHeal(t *testing.T) {
	s, u := begin(t)
	u.configure(noTimers)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.Link(2).Down()
	s.Defer(func() { u.Run("ip", "route", "delete", "unreachable", "192.0.2.49") })
	u.Must("ip", "route", "add", "unreachable", "192.0.2.49")
	u.attach(db)

	u.waitBackOff("db", lab.Portal2, lab.Portal3)
	u.Link(2).Up()
	u.waitFor("db", "degraded 2/3")

	u.waitBackOff("db", lab.Portal3)
	u.Must("ip", "route", "delete", "unreachable", "192.0.2.49")
	u.waitFor("db", "healthy 3/3")

	u.Shell(`echo 1 >"/sys/block/$1/device/delete"`, u.Sessions(target.IQN)[0].Disks[0])
	u.waitWhole(db, target.Disk(0))
	u.proveAndDetach(db, target)
}

func TestEachLayerIsMended(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	writer := u.StartWriter(u.attachWhole(db))

	for i, harm := range []string{
		`iscsiadm -m session -r "$1" --logout`,
		`echo 1 >"/sys/block/$2/device/delete"`,
		`echo offline >"/sys/block/$2/device/state"`,
		`multipathd del path "$2"`,
	} {
		t.Log(harm)
		session := u.Sessions(target.IQN)[i%3]
		u.Shell(harm, fmt.Sprint(session.ID), session.Disks[0])
		u.waitWhole(db, disk)
	}
	writer.Finish()

	// lund may look at the map just then, which would fail a single try.
	name := u.Maps()[disk.WWID].Name
	s.Until("the map to be flushed", func() bool { return u.Run("multipath", "-f", name).Code == 0 })
	u.waitWhole(db, disk)
	u.proveAndDetach(db, target)
}

func TestLUNAttachedInAnOutageIsScannedAfterIt(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{1, 2, 3}})
	db, late := volumeOf("db", target, 1), volumeOf("late", target, 4)
	u.attachWhole(db)
	sessions := u.SessionIDs(target.IQN)

	// The first session still looks sound. A scan on it hangs until its ping has timed out, and so may multipathd's reconfigure.
	u.Link(1).Cut()
	target.Map(4, s.NewDisk(lab.DiskSpec{}))
	u.attach(late)
	u.waitFor("db", "degraded 2/3")
	u.waitFor("late", "degraded 2/3")

	u.Link(1).Heal()

	u.waitWhole(late, target.Disk(4))
	u.waitWhole(db, target.Disk(1))
	equal(t, "sessions", u.SessionIDs(target.IQN), sessions)
	for _, session := range u.Sessions(target.IQN) {
		equal(t, "LUNs with a disk", slices.Sorted(maps.Keys(session.Disks)), []int{1, 4})
	}
	u.detach("db")
	u.proveAndDetach(late, target)
}

func TestAnAttachDoesNotWaitForAScanThatHangs(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{}})
	// With no pings, this session goes on looking sound after its link is cut.
	u.Shell(`iscsiadm -m node -T "$1" -p "$2" -o new
		iscsiadm -m node -T "$1" -p "$2" -o update -n 'node.conn[0].timeo.noop_out_interval' -v 0 -n node.session.scan -v manual
		iscsiadm -m node -T "$1" -p "$2" --login`, target.IQN, lab.Portal1)
	target.Map(1, s.NewDisk(lab.DiskSpec{}))
	db := volumeOf("db", target, 1)
	u.Link(1).Cut()

	u.attach(db)

	equal(t, "the path whose scan hangs", u.status("db").Paths[0].State, "connecting")
	u.Link(1).Heal()
	u.waitWhole(db, target.Disk(1))
	u.CheckIO(db.device(), target.Disk(1))
	u.detach("db")
}

func TestHostNameIsFollowedToItsNewAddress(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via("a.array.example", lab.Portal3)
	hosts := u.ReadFile("/etc/hosts")
	u.WriteFile("/etc/hosts", hosts+"192.0.2.17 a.array.example\n", 0o644)
	writer := u.StartWriter(u.attachWhole(db))

	u.WriteFile("/etc/hosts", hosts+"192.0.2.33 a.array.example\n", 0o644)
	target.StopPortal(lab.Portal1)

	s.Until("the sessions to move", func() bool {
		return slices.Equal(u.sessionPortals(target.IQN), []string{lab.Portal2, lab.Portal3})
	})
	u.waitWhole(db, target.Disk(0))
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestRefusedCredentialsWaitForRepair(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "host", Secret: "the-right-secret"}
	target := s.NewTarget(lab.TargetSpec{CHAP: chap})
	db := volumeOf("db", target, 0)
	target.StopPortal(lab.Portal3)
	u.attach(db, u.chapFlags(chap)...)

	target.SetCHAP(lab.CHAP{User: "host", Secret: "a-mistyped-secret"})
	target.StartPortal(lab.Portal3)
	u.waitBackOff("db", lab.Portal3) // arrays lock out a host that keeps guessing

	target.SetCHAP(chap)
	u.Must("lunctl", "repair", "db")

	u.promptlyLoggedIn(target)
	u.waitFor("db", "healthy 3/3")
	u.proveAndDetach(db, target)
}

func TestAReconnectionThatTheTargetRefusesIsNotBlamedOnTheNetwork(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "host", Secret: "the-right-secret"}
	target := s.NewTarget(lab.TargetSpec{CHAP: chap})
	db := volumeOf("db", target, 0)
	u.attachWhole(db, u.chapFlags(chap)...)

	target.SetCHAP(lab.CHAP{User: "host", Secret: "a-rotated-secret"})
	target.StopPortal(lab.Portal3)
	target.StartPortal(lab.Portal3)

	u.waitStatus("db", "naming the secret", func(s status) bool { return strings.Contains(s.Reason, "may refuse the CHAP secret") })
	target.SetCHAP(chap)
	u.waitFor("db", "healthy 3/3")
	u.proveAndDetach(db, target)
}
