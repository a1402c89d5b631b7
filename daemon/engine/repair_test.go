package engine_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestSilentPortalIsInUseTenSecondsAfterItReturns(t *testing.T) {
	for outage := time.Hour; outage < time.Hour+8*time.Second; outage += 500 * time.Millisecond {
		inWorld(t, func(w *world) {
			w.SetPortal(p2, array.Silent)
			w.attach(spec(0, p1, p2))
			time.Sleep(outage)
			w.SetPortal(p2, array.Serving)
			w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		})
	}
}

func TestDeadPortalCostsNoFlood(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		for lun := range uint64(4) {
			w.attach(spec(lun, p1, p2))
		}
		time.Sleep(time.Minute)
		logins, probes, log := w.Count("Login"), w.Count("Reach"), w.journal()
		time.Sleep(time.Hour)
		w.check(w.Count("Login") == logins, "%d logins to a dead portal", w.Count("Login")-logins)
		w.check(w.Count("Reach")-probes < 3600/3, "four volumes probed %d times in an hour", w.Count("Reach")-probes)
		w.check(w.journal() == log, "it went on logging")
		path := w.status("v0").Paths[1]
		w.check(path.State == volume.PathDown && path.LastError != "" && path.NextTry.After(time.Now()), "got %+v", path)
	})
}

func TestRefusedCredentialsAreSeldomTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.SetCHAP(iqn, newCHAP)
		w.AdminLogout(w.sessions()[0])
		for range 60 {
			time.Sleep(time.Minute)
			w.Emit(host.Event{Kind: host.NetworkChanged})
			w.Emit(host.Event{Kind: host.Lost})
		}
		w.check(w.Count("Login") <= 2+10, "%d logins in an hour", w.Count("Login")-2)
		w.SetCHAP(iqn, volume.CHAP{})
		w.ok(w.lund.Repair("v0"))
		w.becomes(2*time.Second, "v0", volume.Healthy, 2)
		w.fails(w.lund.Repair("other"), volume.NotFound)
	})
}

func TestNetworkEventWakesOnlyThePortalsItConcerns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.configure(func(s *volume.Settings) { s.RetryInterval = time.Hour })
		w.SetPortal(p2, array.Silent)
		w.attach(spec(0, p1, p2))
		time.Sleep(time.Minute)
		w.SetPortal(p2, array.Serving)
		w.Emit(host.Event{Kind: host.NetworkChanged, Network: netip.MustParsePrefix("198.51.100.0/24")})
		time.Sleep(time.Minute)
		w.becomes(0, "v0", volume.Degraded, 1)
		w.Emit(host.Event{Kind: host.NetworkChanged, Network: netip.MustParsePrefix("192.0.2.0/24")})
		w.becomes(2*time.Second, "v0", volume.Healthy, 2)
	})
}

func TestEachLayerIsMendedByItself(t *testing.T) {
	for name, c := range map[string]struct {
		fault  func(*world)
		logins int
	}{
		"no session": {func(w *world) { w.AdminLogout(w.sessions()[0]) }, 1},
		"no sessions": {func(w *world) {
			ids := w.sessions()
			w.AdminLogout(ids[0])
			w.AdminLogout(ids[1])
		}, 2},
		"no disk":      {func(w *world) { w.AdminDelete("sd0") }, 0},
		"disk offline": {func(w *world) { w.Offline("sd0") }, 0},
		"map gone":     {func(w *world) { w.AdminFlush(disk(0).WWID) }, 0},
		"no link": {func(w *world) {
			w.ok(w.eye.Unlink("v0"))
			w.ok(w.lund.Repair(""))
		}, 0},
		"multipathd away": {func(w *world) {
			w.SetMultipathd(false, false)
			w.AdminDelete("sd0")
			time.Sleep(time.Minute)
			w.check(strings.Contains(w.status("v0").Reason, "multipathd"), "reason: %s", w.status("v0").Reason)
			w.SetMultipathd(true, false)
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := spec(0, p1, p2)
				s.ReadOnly = true
				w.attach(s)
				w.settle()
				c.fault(w)
				w.becomes(5*time.Second, "v0", volume.Healthy, 2)
				w.settle()
				mp := w.mapOf(0)
				w.check(len(mp.Paths) == 2 && mp.ReadOnly && w.device("v0") == mp.Device, "got %+v", mp)
				w.check(w.Count("Login") == 2+c.logins && w.Count("Logout") == 0, "%d logins", w.Count("Login")-2)
			})
		})
	}
}

func TestOutageKeepsTheSessionsAndIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.settle()
		before := w.Contents()
		w.setAll(array.Silent)
		s := w.becomes(time.Second, "v0", volume.Down, 0)
		w.check(strings.HasPrefix(s.Reason, "I/O is held"), "reason: %s", s.Reason)
		time.Sleep(time.Hour)
		w.restart()
		time.Sleep(time.Minute)
		w.setAll(array.Serving)
		w.becomes(time.Second, "v0", volume.Healthy, 2)
		w.holds(before)
	})
}

func TestRestartIsNoFault(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.settle()
		before := w.Contents()
		w.stop()
		w.start()
		w.becomes(0, "v0", volume.Healthy, 2)
		w.settle()
		w.holds(before)
		w.check(w.Count("FailPath")+w.Count("ReinstatePath") == 0, "a restart touched the paths")
	})
}

func TestPathsReturnWhileLundIsStopped(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.setAll(array.Silent)
		time.Sleep(time.Minute)
		w.stop()
		w.setAll(array.Serving)
		time.Sleep(time.Minute)
		for name, path := range w.mapOf(0).Paths {
			w.check(path.Active, "%s is still failed", name)
		}
	})
}

func TestFlappingPathIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		for range 3 {
			w.becomes(time.Second, "v0", volume.Healthy, 2)
			w.SetPortal(p1, array.Silent)
			time.Sleep(10 * time.Second)
			w.SetPortal(p1, array.Serving)
		}
		s := w.becomes(time.Second, "v0", volume.Degraded, 2)
		w.check(s.Paths[0].State == volume.PathFlapping, "got %+v", s.Paths[0])
		w.becomes(5*time.Minute, "v0", volume.Healthy, 2)
	})
}

func TestPathThatMultipathdFailsJustAfterItsReturnIsPutBackOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.SetPortal(p1, array.Silent)
		time.Sleep(time.Minute)
		w.SetPortal(p1, array.Serving)
		for _, putBack := range []bool{true, false} {
			time.Sleep(2 * time.Second)
			w.ok(w.eye.FailPath(context.Background(), w.diskAt(p1, 0)))
			time.Sleep(time.Second)
			w.check(w.mapOf(0).Paths["sd0"].Active == putBack, "put back: %t", !putBack)
		}
	})
}

func TestNameThatResolvesElsewhereIsFollowed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetName("array", p1.Address().Addr())
		w.attach(spec(0, volume.Portal{Host: "array", Port: 3260}))
		w.Use(w.device("v0"), "postgres")
		w.SetName("array", p2.Address().Addr())
		w.SetPortal(p1, array.Silent)
		w.becomes(time.Second, "v0", volume.Down, 0)
		w.becomes(10*time.Second, "v0", volume.Healthy, 1)
		w.settle()
		s := w.status("v0")
		w.check(len(w.sessions()) == 1 && len(s.Paths) == 1 && s.Paths[0].CurrentPortal == p2.String(), "got %+v", s.Paths)
	})
}

func TestReturningPathWithAnotherDiskNeverCarriesIO(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.Use(w.device("v0"), "postgres")
		w.SetPortal(p2, array.Silent)
		time.Sleep(10 * time.Second)
		w.SetLUN(iqn, 0, disk(7), p2)
		// multipathd's checker gets there before lund has heard that the session is back.
		w.kill()
		w.SetPortal(p2, array.Serving)
		time.Sleep(time.Second)
		w.start()
		for range 2000 {
			w.check(len(w.Astray()) == 0, "%v leads to another disk", w.Astray())
			time.Sleep(25 * time.Millisecond)
		}
		s := w.becomes(0, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, disk(7).WWID), "reason: %s", s.Reason)
		w.check(w.Count("Scan") <= 2+4, "%d scans in 50 s", w.Count("Scan")-2)

		w.SetLUN(iqn, 0, disk(0), p2)
		w.becomes(30*time.Second, "v0", volume.Healthy, 2)
	})
}

func TestRemovingOneWrongPathPutsNoOtherInUse(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2, p3))
		w.Use(w.device("v0"), "postgres")
		w.setAll(array.Refusing)
		w.becomes(time.Second, "v0", volume.Down, 0)
		time.Sleep(time.Second)
		w.SetLUN(iqn, 0, disk(7))
		w.SetPortal(p1, array.Serving)
		time.Sleep(5 * time.Millisecond) // so that its answer comes first
		w.setAll(array.Serving)

		w.becomes(time.Second, "v0", volume.HealthFailed, 0)
		time.Sleep(time.Second)
		w.check(len(w.mapOf(0).Paths) == 0, "the map has %v", w.mapOf(0).Paths)
		w.check(w.Count("astray") == 0, "reloads put %d paths to another disk in use", w.Count("astray"))
	})
}

func TestAPathThatReturnsWhileAWrongOneIsRemovedTakesNoWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2, p3))
		w.Use(w.device("v0"), "postgres")
		w.setAll(array.Refusing)
		w.becomes(time.Second, "v0", volume.Down, 0)
		time.Sleep(time.Second)
		w.SetLUN(iqn, 0, disk(7))
		// The later paths have not said which disk they are by the time of the reload.
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(7).WWID, Size: gib, Nameless: true}, p2, p3)
		w.Lag("RemoveDisk", 10*time.Second)
		w.SetPortal(p1, array.Serving)
		time.Sleep(5 * time.Second)

		w.setAll(array.Serving)

		time.Sleep(time.Minute)
		w.check(w.Count("astray") == 0, "reloads put %d paths to another disk in use", w.Count("astray"))
		w.SetLUN(iqn, 0, disk(0), p1, p2, p3)
		w.becomes(time.Minute, "v0", volume.Healthy, 3)
	})
}

func TestNoReloadPutsInUseAFailedPathThatWillNotSayWhereItLeads(t *testing.T) {
	for reload, cause := range map[string]func(*world){
		"AddPaths": func(w *world) { // a multipathd that is running needs no asking
			w.SetMultipathd(false, false)
			w.SetPortal(p3, array.Serving)
			time.Sleep(time.Minute)
			w.SetMultipathd(true, false)
		},
		"RemoveDisk": func(w *world) { w.SetLUN(iqn, 0, disk(8), p2) },
		"ForgetPath": func(w *world) {
			w.SetMultipathd(false, false)
			w.SetPortal(p3, array.Serving)
			time.Sleep(time.Minute)
			w.SetPortal(p3, array.Refusing)
			time.Sleep(time.Minute)
			w.SetMultipathd(true, false)
		},
	} {
		t.Run(reload, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.SetPortal(p3, array.Refusing)
				w.attach(spec(0, p1, p2, p3))
				w.Use(w.device("v0"), "postgres")
				w.SetPortal(p1, array.Refusing)
				w.becomes(time.Second, "v0", volume.Degraded, 1)
				time.Sleep(time.Second)
				w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(7).WWID, Size: gib, Nameless: true}, p1)
				w.SetPortal(p1, array.Serving)
				time.Sleep(time.Minute)
				before := w.Count(reload)
				w.Lag(reload, 10*time.Second)

				cause(w)
				time.Sleep(time.Minute)

				w.check(w.Count(reload) > before, "the map was not reloaded")
				w.check(w.Count("astray") == 0, "reloads put %d paths to another disk in use", w.Count("astray"))
				w.SetLUN(iqn, 0, disk(0), p1, p2)
				w.SetPortal(p3, array.Serving)
				w.becomes(time.Minute, "v0", volume.Healthy, 3)
			})
		})
	}
}

func TestALastPathThatTheKernelHasRenamedLeavesTheMap(t *testing.T) {
	for _, found := range []bool{false, true} {
		inWorld(t, func(w *world) {
			if found {
				w.AdminLogin(iqn, p1, 0)
			}
			w.attach(spec(0, p1))
			w.Use(w.device("v0"), "postgres")
			w.Offline(w.diskAt(p1, 0).Name) // first, or the array's unit attention could get there before the rescan
			w.SetLUN(iqn, 0, disk(7))
			time.Sleep(time.Minute)
			w.check(len(w.mapOf(0).Paths) == 0, "the map has %v", w.mapOf(0).Paths)
		})
	}
}

func TestADiskOutsideTheMapIsForgottenOnceInEachOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.attach(spec(0, p1, p2))
		w.SetMultipathd(false, false)
		for outage := 1; outage <= 2; outage++ {
			for _, state := range []hosttest.PortalState{array.Serving, array.Refusing} {
				w.SetPortal(p1, state)
				w.SetPortal(p2, state)
				time.Sleep(time.Minute)
			}
			w.check(w.Count("ForgetPath") == outage, "%d disks were forgotten in %d outages", w.Count("ForgetPath"), outage)
		}
		w.check(w.Count("RemoveDisk") == 0, "a disk was removed")

		w.SetMultipathd(true, false)
		w.SetPortal(p1, array.Serving)
		w.SetPortal(p2, array.Serving)
		w.becomes(10*time.Minute, "v0", volume.Healthy, 2)
	})
}

func TestNoDiskIsForgottenWhileItMayYetBeAdded(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.attach(spec(0, p1, p2))
		w.SetMultipathd(false, false)
		w.Lag("AddPaths", 20*time.Second)
		w.SetPortal(p2, array.Serving)
		time.Sleep(10 * time.Second)
		added := w.Count("AddPaths")

		w.SetPortal(p2, array.Refusing)
		time.Sleep(5 * time.Second)
		w.check(w.Count("AddPaths") == added && w.Count("ForgetPath") == 0, "the disk was forgotten first")
		time.Sleep(time.Minute)
		w.check(w.Count("AddPaths") > added && w.Count("ForgetPath") == 1, "the disk was not forgotten afterwards")
	})
}

func TestIscsidIsActivatedOnlyWhileASessionIsDown(t *testing.T) {
	inWorld(t, func(w *world) {
		rousedInAMinute := func() bool {
			w.settle()
			before := w.Count("ActivateIscsid")
			time.Sleep(time.Minute)
			return w.Count("ActivateIscsid") > before
		}
		w.attach(spec(0, p1, p2))
		w.check(!rousedInAMinute(), "iscsid was roused for nothing")
		w.SetPortal(p2, array.Refusing)
		w.check(rousedInAMinute(), "iscsid was left alone")
		w.ok(w.detach("v0"))
		w.check(!rousedInAMinute(), "iscsid was roused for a volume that is gone")
	})
}

func TestLUNReplacedUnderAVolumeIsAFailure(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.Use(w.device("v0"), "postgres")
		w.SetLUN(iqn, 0, disk(7))
		w.becomes(30*time.Second, "v0", volume.HealthFailed, 0)
		time.Sleep(time.Second)
		w.check(len(w.Astray()) == 0, "%v leads to another disk", w.Astray())
	})
}

func TestARoutineCheckCostsOnePassUnlessItBringsNews(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2, p3))
		w.settle()
		const checks = 100
		before := w.looks.Load()
		time.Sleep(checks * w.settings.CheckInterval)
		passes := w.looks.Load() - before
		w.check(passes >= checks && passes < checks*3/2, "%d passes", passes) // jitter brings checks forward

		w.SetLUN(iqn, 0, disk(7))
		before = w.looks.Load()
		for w.looks.Load() == before {
			time.Sleep(10 * time.Millisecond)
		}
		w.becomes(time.Second, "v0", volume.HealthFailed, 0)
	})
}

func TestUnmappedLUNLeavesTheMapAndComesBackEvenLarger(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.Use(w.device("v0"), "postgres")
		w.SetLUN(iqn, 0, hosttest.LUN{})
		w.becomes(time.Second, "v0", volume.Down, 0)
		time.Sleep(time.Second)
		w.check(len(w.mapOf(0).Paths) == 0, "the next disk at this LUN would get the writes")
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		w.check(w.becomes(10*time.Second, "v0", volume.Healthy, 2).Size == 2*gib, "the map did not grow")
	})
}

func TestStaleDiskIsReplacedOnlyIfUnused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AdminLogin(iqn, p1, 0)
		w.AdminLogin(iqn, p2, 0)
		w.AdminMap(disk(0).WWID)
		w.SetLUN(iqn, 0, disk(7))
		w.Use("dm-0", "an old mount")
		before := w.Contents()
		w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Busy, "an old mount")
		w.holds(before)

		w.Use("dm-0", "")
		s := w.attach(spec(0, p1, p2))
		w.check(s.WWID == disk(7).WWID && s.PathsUp == 2 && w.mapOf(0) == nil, "got %+v", s)
	})
}
