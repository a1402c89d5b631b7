package engine_test

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestAttachThenDetachLeavesNothing(t *testing.T) {
	for _, greedy := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.SetMultipathd(true, greedy)
			s := w.attach(spec(0, p1, p2, p3))
			w.check(s.State == volume.Attached && s.Health == volume.Healthy && s.PathsUp == 3, "got %+v", s)
			w.check(s.Device == "/dev/lund/v0" && s.WWID == disk(0).WWID && s.Size == gib, "got %+v", s)
			w.settle()
			w.check(w.status("v0").RideOutInForce == "120s", "ride-out in force: %q", w.status("v0").RideOutInForce)
			w.ok(w.detach("v0"))
			w.clean()
			w.ok(w.detach("v0"))
		})
	}
}

func TestSilentPortalDoesNotStallAnAttach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p1, array.Stalling)
		w.SetPortal(p2, array.Silent)
		start := time.Now()
		s := w.attach(spec(0, p1, p2, p3))
		w.check(time.Since(start) < 3*time.Second, "took %s", time.Since(start))
		w.check(s.Health == volume.Degraded && s.PathsUp == 1 && s.PathsWanted == 3, "got %+v", s)
		w.check(strings.Contains(s.Reason, p2.String()), "reason: %s", s.Reason)
	})
}

func TestRefusalsFailAtOnceAndLeaveNothing(t *testing.T) {
	cases := map[string]struct {
		stage func(*world, *volume.Spec)
		want  volume.Kind
	}{
		"wrong secret": {func(w *world, s *volume.Spec) {
			w.SetCHAP(iqn, newCHAP)
			s.CHAP = oldCHAP
		}, volume.AuthenticationFailed},
		"unknown target":    {func(_ *world, s *volume.Spec) { s.Target += "x" }, volume.NoSuchTarget},
		"missing LUN":       {func(_ *world, s *volume.Spec) { s.LUN = 9 }, volume.NoSuchLun},
		"nothing listening": {func(w *world, _ *volume.Spec) { w.setAll(array.Refusing) }, volume.Unreachable},
		"unknown host name": {func(_ *world, s *volume.Spec) { s.Portals = []volume.Portal{{Host: "typo", Port: 1}} }, volume.Unreachable},
		"unknown interface": {func(_ *world, s *volume.Spec) { s.Interfaces = []string{"nope"} }, volume.InvalidArgs},
		"another WWID":      {func(_ *world, s *volume.Spec) { s.WWID = disk(1).WWID }, volume.WrongDisk},
		"paths disagree":    {func(w *world, _ *volume.Spec) { w.SetLUN(iqn, 0, disk(1), p2) }, volume.WrongDisk},
		"sizes disagree": {func(w *world, _ *volume.Spec) {
			w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib}, p2)
		}, volume.WrongDisk},
		"write-protected": {func(w *world, _ *volume.Spec) {
			w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: gib, ReadOnly: true})
		}, volume.Unsupported},
		"no multipathd": {func(w *world, _ *volume.Spec) { w.SetMultipathd(false, false) }, volume.HostNotReady},
		"no multipathd for discovered portals": {func(w *world, s *volume.Spec) {
			w.SetMultipathd(false, false)
			s.Portals, s.Discover = s.Portals[:1], true
		}, volume.HostNotReady},
		"full state disk": {func(w *world, _ *volume.Spec) { w.locked(func() { w.diskFull = true }) }, volume.Failed},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := spec(0, p1, p2)
				c.stage(w, &s)
				start := time.Now()
				culprit := map[volume.Kind]string{volume.NoSuchTarget: s.Target, volume.NoSuchLun: "LUN 9"}[c.want]
				w.fails(w.try(s, atLeast(1)), c.want, `"v0"`, culprit)
				w.check(time.Since(start) < 2*time.Second, "took %s", time.Since(start))
				w.clean()
			})
		})
	}
}

func TestMinPaths(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fails(w.try(spec(0, p1, p2), atLeast(3)), volume.TooFewPaths)
		w.check(w.Count("Login") == 0, "logged in for an attach that could never succeed")

		w.SetPortal(p1, array.Silent)
		w.fails(w.try(spec(0, p1, p2, p3), atLeast(3)), volume.TooFewPaths, "2 of 3", p1.String())
		w.clean()

		// On a volume that exists, min_paths decides the reply and nothing else.
		w.attach(spec(0, p1, p2, p3))
		w.fails(w.try(spec(0, p1, p2, p3), atLeast(3)), volume.TooFewPaths)
		w.becomes(0, "v0", volume.Degraded, 2)
	})
}

func TestAttachWaitsForASilentArray(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setAll(array.Silent)
		w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Unreachable, "1m30s")
		w.clean()

		result := w.meanwhile(func() error { return w.try(spec(0, p1, p2), atLeast(2)) })
		time.Sleep(time.Minute)
		w.setAll(array.Serving)
		w.ok(<-result)
	})
}

// Callers repeat a call after Unreachable, and take Failed for something that needs a person.
func TestPathThatIsDownAtAnyLayerIsUnreachable(t *testing.T) {
	for says, harm := range map[string]func(*world){
		"the connection is lost": func(w *world) { w.SetPortal(p1, array.Silent) },
		"offline": func(w *world) {
			w.Lag("SetRunning", time.Hour)
			w.Offline("sd0")
		},
		"multipathd has failed": func(w *world) { w.ok(w.eye.FailPath(context.Background(), w.diskAt(p1, 0))) },
	} {
		inWorld(t, func(w *world) {
			w.attach(spec(0, p1))
			time.Sleep(time.Minute)
			harm(w)
			w.becomes(time.Minute, "v0", volume.Down, 0)
			w.fails(w.try(spec(0, p1), atLeast(1)), volume.Unreachable, says)
		})
	}
}

func TestStepThatTimesOutIsNamedOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.Lag("RemoveMap", time.Hour)
		err := w.lund.Detach(context.Background(), "v0", volume.Detach{Timeout: 10 * time.Minute})
		w.fails(err, volume.Timeout, "keeps trying: cannot remove map: no answer in time")
		w.check(strings.Contains(w.journal(), `error="no answer in time"`), "the journal does not give the bare cause")
	})
}

func TestStandbyPathIsHealthyButNotEnough(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setAll(array.Standby)
		w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Timeout, "standby")
		w.clean()
		w.SetPortal(p2, array.Serving)
		s := w.attach(spec(0, p1, p2))
		w.check(s.Health == volume.Healthy && s.Paths[0].State == volume.PathStandby, "got %+v", s)
	})
}

func TestRepeatedAttach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Silent)
		strict := w.meanwhile(func() error { return w.try(spec(0, p1, p2), atLeast(2)) })
		w.attach(spec(0, p1, p2))
		w.fails(<-strict, volume.TooFewPaths)
		before := w.Contents()

		other := spec(0, p3)
		other.Target, other.Labels = strings.ToUpper(iqn), map[string]string{"a": "b"}
		s := w.attach(other)
		w.check(len(s.Portals) == 2 && len(s.Labels) == 0, "a repeated attach changed the volume: %+v", s)

		for _, change := range []func(*volume.Spec){
			func(s *volume.Spec) { s.LUN = 1 },
			func(s *volume.Spec) { s.Target += "x" },
			func(s *volume.Spec) { s.ReadOnly = true },
			func(s *volume.Spec) { s.WWID = disk(1).WWID },
			func(s *volume.Spec) { s.Name = "second name" },
			func(s *volume.Spec) { s.Name, s.LUN, s.WWID = "by WWID", 1, disk(0).WWID },
		} {
			s := spec(0, p1)
			change(&s)
			w.fails(w.try(s, atLeast(1)), volume.Conflict)
		}
		w.holds(before)
	})
}

func TestVolumesShareOneSessionAPortal(t *testing.T) {
	inWorld(t, func(w *world) {
		var results []<-chan error
		for lun := range uint64(20) {
			w.SetLUN(iqn, lun, disk(lun))
			results = append(results, w.meanwhile(func() error { return w.try(spec(lun, p1, p2, p3), atLeast(3)) }))
		}
		for _, result := range results {
			w.ok(<-result)
		}
		sessions := w.sessions()
		w.check(len(sessions) == 3 && w.Count("Login") == 3, "%d sessions from %d logins", len(sessions), w.Count("Login"))

		w.ok(w.detach("v0"))
		w.check(slices.Equal(w.sessions(), sessions), "a detach disturbed its neighbours' sessions")
		results = nil
		for _, s := range w.lund.Volumes() {
			results = append(results, w.meanwhile(func() error { return w.detach(s.Name) }))
		}
		for _, result := range results {
			w.ok(<-result)
		}
		w.clean()
	})
}

func TestSessionIsKeptForAnAttachThatHasNoDiskYet(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		sessions := w.sessions()
		w.SetPortal(p2, array.Silent)
		late := w.meanwhile(func() error { return w.try(spec(9, p1, p2), atLeast(1)) })
		w.ok(w.detach("v0"))
		w.SetLUN(iqn, 9, disk(9))
		w.ok(<-late)
		w.check(slices.Equal(w.sessions(), sessions), "sessions %v became %v", sessions, w.sessions())
	})
}

func TestWrongSecretDoesNotRideOnANeighboursSession(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetCHAP(iqn, newCHAP)
		right, wrong := spec(0, p1), spec(1, p1)
		right.CHAP, wrong.CHAP = newCHAP, oldCHAP
		w.attach(right)
		before := w.Contents()
		w.fails(w.try(wrong, atLeast(1)), volume.AuthenticationFailed)
		w.holds(before)
	})
}

func TestWaysToNamePaths(t *testing.T) {
	cases := map[string]struct {
		stage func(*world, *volume.Spec)
		paths int
	}{
		"discover":   {func(_ *world, s *volume.Spec) { s.Discover = true }, 3},
		"interfaces": {func(_ *world, s *volume.Spec) { s.Interfaces = []string{"eth1", "eth2", "default"} }, 3},
		"extra paths": {func(w *world, s *volume.Spec) {
			w.AddTarget(iqn+"-b", p2)
			w.SetLUN(iqn+"-b", 7, disk(0))
			s.ExtraPaths = []volume.ExtraPath{{Portal: p2, Target: iqn + "-b", LUN: 7}}
		}, 2},
		"a name for a portal that is listed too": {func(w *world, s *volume.Spec) {
			w.SetName("array", p1.Address().Addr())
			s.Portals = append(s.Portals, volume.Portal{Host: "array", Port: 3260})
		}, 1},
		"a name whose first address is dead": {func(w *world, s *volume.Spec) {
			w.SetName("array", netip.MustParseAddr("2001:db8::1"), p2.Address().Addr())
			s.Portals = append(s.Portals, volume.Portal{Host: "array", Port: 3260})
		}, 2},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := spec(0, p1)
				c.stage(w, &s)
				w.ok(w.try(s, atLeast(c.paths)))
				w.settle()
				w.becomes(0, "v0", volume.Healthy, c.paths)
				w.check(len(w.sessions()) == c.paths, "%d sessions", len(w.sessions()))
				w.SetName("array")
				w.restart()
				w.ok(w.detach("v0"))
				w.clean()
			})
		})
	}
}

func TestPlainDiskWithoutMultipathd(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetMultipathd(false, false)
		s := spec(0, p1)
		s.ReadOnly = true
		w.attach(s)
		w.check(w.device("v0") == "sd0", "device %q", w.device("v0"))
		w.check(strings.Contains(w.Contents()[0], "read-only true"), "not read-only: %v", w.Contents())
		w.fails(w.update("v0", volume.Change{Portals: &[]volume.Portal{p2}}), volume.Unsupported)
		w.ok(w.update("v0", volume.Change{RideOut: new(volume.Forever)}))
		w.settle()
		w.check(w.status("v0").RideOutInForce == "forever", "in force: %q", w.status("v0").RideOutInForce)
		w.Use("sd0", "postgres")
		w.fails(w.detach("v0"), volume.Busy, "postgres")
		w.Use("sd0", "")
		w.ok(w.detach("v0"))
		w.clean()
	})
}
