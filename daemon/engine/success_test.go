package engine_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// giving is volume v0 as a caller asks for it who gives its portals, and whatever edit marks as given.
func giving(edit func(*volume.Spec), portals ...volume.Portal) volume.Spec {
	s := spec(0, portals...)
	s.Given.Portals = true
	edit(&s)
	return s
}

func nothingElse(*volume.Spec) {}

func persistently(s *volume.Spec) { s.Persistent, s.Given.Persistent = true, true }

func TestARepeatedAttachAppliesWhatItGivesAndKeepsTheRest(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(giving(func(s *volume.Spec) { s.RideOut, s.Labels = volume.Forever, map[string]string{"a": "b"} }, p1, p2))
		w.attach(giving(nothingElse, p2, p1))
		w.check(w.Count("Login") == 2 && slices.Equal(w.status("v0").Portals, []volume.Portal{p1, p2}), "the order of portals changed something")

		got := w.attach(giving(persistently, p2, p3))
		kept := got.RideOut == volume.Forever && got.Labels["a"] == "b"
		w.check(got.Persistent && kept && slices.Equal(got.Portals, []volume.Portal{p2, p3}) && got.PathsUp == 2, "got %+v", got)

		// This is how the Kubernetes drivers call.
		got = w.attach(spec(0, p1))
		w.check(got.Persistent && got.PathsWanted == 2, "got %+v", got)
	})
}

func TestARepeatedAttachFailsIfItsSettingsCannotBeApplied(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetCHAP(iqn, oldCHAP)
		w.attach(giving(func(s *volume.Spec) { s.CHAP = oldCHAP }, p1))
		for mention, edit := range map[string]func(*volume.Spec){
			"interfaces":     func(s *volume.Spec) { s.Interfaces, s.Given.Interfaces = []string{"eth1"}, true },
			"initiator_name": func(s *volume.Spec) { s.InitiatorName, s.Given.InitiatorName = "iqn.2026-01.org.example:me", true },
			"auto_detach":    func(s *volume.Spec) { s.AutoDetach, s.Given.AutoDetach = true, true },
		} {
			w.fails(w.try(giving(edit, p1), atLeast(1)), volume.Conflict, mention)
		}
		wrongSecret := func(s *volume.Spec) { s.CHAP, s.Given.CHAP = newCHAP, true }
		w.fails(w.try(giving(wrongSecret, p1), atLeast(1)), volume.AuthenticationFailed)
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
		w.check(w.stored()[0].Spec.CHAP == oldCHAP, "the wrong secret was kept")
	})
}

func TestTheAttachThatWakesAVolumeGivesItItsSettingsUnlessItFails(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.powerCut()
		w.settle()

		w.SetPortal(p3, array.Refusing)
		w.fails(w.try(giving(persistently, p3), atLeast(1)), volume.Unreachable)
		got := w.status("v0")
		w.check(got.State == volume.Dormant && !got.Persistent && got.Portals[0] == p1, "got %+v", got)

		w.attach(giving(persistently, p2))
		w.powerCut()
		got = w.becomes(time.Minute, "v0", volume.Healthy, 1)
		w.check(got.Portals[0] == p2, "got %+v", got)
	})
}

func TestAFailedWakeIsTakenBackWhoeverEndsIt(t *testing.T) {
	wake := func(w *world) {
		w.meanwhile(func() error { return w.try(giving(persistently, p3), atLeast(1)) })
	}
	for name, event := range map[string]func(*world){"a crash": (*world).restart, "a power cut": (*world).powerCut, "a second caller": wake} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(spec(0, p1))
				w.powerCut()
				w.settle()
				w.SetPortal(p3, array.Silent)
				wake(w)
				time.Sleep(5 * time.Second)
				event(w)
				time.Sleep(time.Hour)
				got := w.status("v0")
				w.check(got.State == volume.Dormant && !got.Persistent && got.Portals[0] == p1, "got %+v", got)
			})
		})
	}
}

func TestAnAttachAtBootKeepsItsSecretOnlyIfThatWorks(t *testing.T) {
	for name, arrayHas := range map[string]volume.CHAP{"a stale secret": oldCHAP, "a new secret": newCHAP} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.SetCHAP(iqn, oldCHAP)
				w.attach(giving(func(s *volume.Spec) { s.CHAP, s.Persistent = oldCHAP, true }, p1))
				w.setAll(array.Silent)
				w.powerCut()
				w.SetCHAP(iqn, arrayHas)
				attached := w.meanwhile(func() error {
					return w.try(giving(func(s *volume.Spec) { s.CHAP, s.Given.CHAP = newCHAP, true }, p1), atLeast(1))
				})
				time.Sleep(time.Second)
				w.setAll(array.Serving)

				err := <-attached
				w.check((err == nil) == (arrayHas == newCHAP), "got %v", err)
				w.becomes(5*time.Minute, "v0", volume.Healthy, 1)
				w.check(w.stored()[0].Spec.CHAP == arrayHas && w.stored()[0].Previous == nil, "the record is %+v", w.stored()[0])
			})
		})
	}
}

func TestARepeatedAttachThatCannotSucceedChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.fails(w.try(giving(persistently, p1), atLeast(2)), volume.TooFewPaths)
		asRawDevice := giving(persistently, p1)
		asRawDevice.Mount = &volume.Mount{Directory: "/b", Block: true}
		w.fails(w.try(asRawDevice, atLeast(1)), volume.Conflict)
		got := w.becomes(0, "v0", volume.Healthy, 2)
		w.check(!got.Persistent, "got %+v", got)
	})
}

func TestPortalsInAnUpdateEndDiscovery(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(giving(func(s *volume.Spec) { s.Discover = true }, p1))
		for _, step := range []struct {
			change   volume.Change
			discover bool
			paths    int
		}{
			{volume.Change{Portals: &[]volume.Portal{p1, p2}}, false, 2},
			{volume.Change{Discover: new(true)}, true, 3},
			{volume.Change{Portals: &[]volume.Portal{p2}, Discover: new(true)}, true, 3},
			{volume.Change{Discover: new(false)}, false, 1},
		} {
			w.ok(w.update("v0", step.change))
			got := w.becomes(0, "v0", volume.Healthy, step.paths)
			w.check(got.Discover == step.discover && len(w.sessions()) == step.paths, "got %+v", got)
		}
		w.ok(w.update("v0", volume.Change{Discover: new(true)}))
		got := w.attach(giving(nothingElse, p3))
		w.check(got.Discover && got.PathsUp == 3, "an attach has ended discovery: %+v", got)
	})
}

func withOptions(directory string, options ...string) volume.Mount {
	m := on(directory)
	m.Options = options
	return m
}

func TestARepeatedMountAppliesItsOptionsOrIsAConflict(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.ok(w.mount("v0", withOptions("/a", "noatime", "dev")))
		w.check(w.Count("SetMountFlags") == 0, "a new mount was remounted")

		w.ok(w.mount("v0", withOptions("/a", "nodev")))
		w.fails(w.mount("v0", withOptions("/a", hosttest.FixedOption)), volume.Conflict)
		w.fails(w.mount("v0", withOptions("/b", hosttest.FixedOption)), volume.Conflict)
		w.fails(w.mount("v0", volume.Mount{Directory: "/a", Once: true}), volume.Conflict, "once")
		mounts := w.status("v0").Mounts
		w.check(w.Count("SetMountFlags") == 1 && len(mounts) == 1 && slices.Equal(mounts[0].Options, []string{"noatime", "nodev"}), "got %+v", mounts)

		for _, directory := range []string{"/a", "/b"} {
			keeping := withOptions(directory, hosttest.FixedOption)
			keeping.KeepExisting = true
			w.ok(w.mount("v0", keeping))
		}
	})
}

func TestAMountCallCanCureARecordedMountThatFails(t *testing.T) {
	inWorld(t, func(w *world) {
		declared := spec(0, p1)
		declared.Mount = &volume.Mount{Directory: "/a"}
		w.declared.Specs = []volume.Spec{declared}
		w.restart()
		w.becomes(time.Minute, "v0", volume.HealthFailed, 1)

		w.ok(w.mount("v0", on("/a")))
		w.check(w.mounted("/a"), "format was ignored")
	})
}

func TestUnmountSucceedsOnlyWhereNothingIsLeftMounted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.ok(w.mount("v0", on("/a")))
		w.fails(w.unmount("/link/a"), volume.InvalidArgs, `"/a"`)
		w.fails(w.unmount("/dev/lund/v0"), volume.InvalidArgs, "device")
		w.ok(w.unmount("/link/b"))
		w.check(w.mounted("/a"), "the mount has gone")

		w.powerCut()
		w.settle()
		w.AdminMount("", "/a")
		w.fails(w.unmount("/a"), volume.Conflict, "tmpfs")
	})
}

func TestAResizeBeforeTheFirstMountGrowsTheFilesystemThen(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetContent(disk(0).WWID, host.Content{FS: volume.Ext4, UUID: "a snapshot's", Size: gib / 2})
		w.attach(spec(0, p1))
		_, err := w.resize("v0")
		w.ok(err)
		w.restart()
		w.ok(w.mount("v0", on("/a")))
		w.settle()
		w.check(w.Content(disk(0).WWID).Size == gib, "the filesystem has not grown")
	})
}

func (w *world) detachAndRelease(timeout time.Duration) error {
	return w.lund.Detach(context.Background(), "v0", volume.Detach{Release: true, Timeout: timeout})
}

func (w *world) isFree() bool {
	_, keys := w.Reserved(disk(0).WWID)
	return len(keys) == 0
}

func TestAReleaseOutlastsItsCaller(t *testing.T) {
	for name, event := range map[string]func(*world){"a timeout": func(*world) {}, "a crash": (*world).restart, "a power cut": (*world).powerCut} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(exclusive(0, p1, p2))
				w.Lag("Logout", 10*time.Second)
				w.fails(w.detachAndRelease(5*time.Second), volume.Timeout)
				event(w)
				w.settle()
				w.check(w.isFree(), "the LUN is still reserved")
				w.clean()
			})
		})
	}
}

// failToRelease leaves v0 torn down, with its LUN still reserved and out of reach.
func (w *world) failToRelease() {
	w.t.Helper()
	w.attach(exclusive(0, p1))
	w.Lag("Logout", 10*time.Second)
	detached := w.meanwhile(func() error { return w.detachAndRelease(time.Minute) })
	time.Sleep(5 * time.Second)
	w.setAll(array.Refusing)
	w.fails(<-detached, volume.Unreachable, "still reserved", "keeps trying")
}

func TestARepeatedDetachDoesNotSucceedUntilTheLUNIsFree(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failToRelease()
		w.fails(w.detachAndRelease(time.Minute), volume.Unreachable, "still reserved")
		w.check(w.status("v0").State == volume.Detaching, "got %+v", w.status("v0"))
		w.setAll(array.Serving)
		w.ok(w.detachAndRelease(time.Minute))
		w.check(w.isFree(), "the LUN is still reserved")
		w.clean()
	})
}

func TestForceGivesUpARelease(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failToRelease()
		w.ok(w.force("v0"))
		w.setAll(array.Serving)
		w.settle()
		w.check(!w.isFree(), "the LUN was released")
		w.clean()
	})
}

func TestAReleaseOutlastsAPowerCutBeforeTheLUNIsParked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1, p2))
		w.Lag("RemoveBarrier", 10*time.Second)
		w.fails(w.detachAndRelease(5*time.Second), volume.Timeout)
		w.reservedBy(false, 2)
		w.powerCut()
		w.settle()
		w.check(w.isFree(), "the LUN is still reserved")
		w.clean()
	})
}

func TestALateReleaseByAVolumeThatNeverHadAKeyFreesNothing(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.setAll(array.Silent)
		attached := a.meanwhile(func() error { return a.try(exclusive(0, p1), atLeast(1)) })
		time.Sleep(time.Second)
		a.fails(a.detachAndRelease(30*time.Second), volume.Timeout)
		a.fails(<-attached, volume.Failed, "cancelled")
		b.attach(exclusive(0, p1))
		b.ok(b.detach("v0"))
		a.setAll(array.Serving)
		a.settle()
		b.reservedBy(true, 1)
		a.clean()
	})
}

func TestADetachWithoutReleaseSparesWhatAnotherHostHasParkedSince(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.failToRelease()
		b.attach(exclusive(0, p1))
		b.ok(b.detach("v0"))
		a.setAll(array.Serving)
		a.fails(a.detach("v0"), volume.Reserved, "has reserved it since")
		b.reservedBy(true, 1)
		a.clean()
	})
}

func TestALateReleaseSparesWhatAnotherHostHasParkedSince(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.failToRelease()
		b.attach(exclusive(0, p1))
		b.ok(b.detach("v0"))
		a.setAll(array.Serving)
		a.settle()
		holder, _ := a.Reserved(disk(0).WWID)
		a.check(fencing.Key(holder).IsParked(), "the holder is %x", holder)
		a.clean()
	})
}

func TestAReleaseGoesByThePortalsThatHaveWorked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1))
		w.powerCut()
		w.SetPortal(p3, array.Silent)
		moved := exclusive(0, p3)
		moved.Given.Portals = true
		waking := w.meanwhile(func() error { return w.try(moved, atLeast(1)) })
		time.Sleep(time.Second)

		w.ok(w.detachAndRelease(5 * time.Minute))

		w.check(<-waking != nil, "the attach succeeded with a silent portal")
		w.check(w.isFree(), "the LUN is still reserved")
	})
}

func TestAReleaseIsFinishedAfterACrashAtAnyStep(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		inWorld(t, func(w *world) {
			w.attach(exclusive(0, p1, p2))
			w.locked(func() {
				w.changes = nil
				w.killAt = func(changes []string) bool { return len(changes) == step }
			})
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			_ = w.lund.Detach(ctx, "v0", volume.Detach{Release: true, Timeout: 30 * time.Second})
			w.locked(func() { crashed = *w.dead })
			w.restart()
			time.Sleep(time.Hour)

			neverBegun := len(w.stored()) == 1 && w.status("v0").State == volume.Attached
			w.check(w.isFree() || neverBegun, "after a crash at step %d the LUN is still reserved", step)
		})
	}
}
