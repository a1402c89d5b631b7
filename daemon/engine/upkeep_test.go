package engine_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/host/hosttest/upper"
	"github.com/lund-storage/lund/daemon/volume"
)

func (w *world) recover(name string) (bool, error) {
	return w.lund.Recover(context.Background(), name, patience)
}

// dieInAnOutage leaves the paths down.
func (w *world) dieInAnOutage(name string) {
	w.setAll(array.Silent)
	time.Sleep(5 * time.Minute)
	w.FailFilesystem(w.device(name))
}

func recovering(s volume.Spec) volume.Spec {
	s.Layers.AutoRecover = true
	return s
}

func TestRecoverStopsTheServicesBeforeItUnmounts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.ok(w.mount("v0", on("/b")))
		w.Occupy("/a", true)
		w.upper.StartUnit("v0", upper.VolumeUnit{StopTime: 10 * time.Second, Stopped: func() { w.Occupy("/a", false) }})
		recovered, err := w.recover("v0")
		w.check(!recovered && err == nil && w.Count("UnmountAt") == 0, "a sound filesystem was recovered: %v", err)

		w.dieInAnOutage("v0")
		_, err = w.recover("v0")
		w.fails(err, volume.Unreachable, "does not work yet")
		w.setAll(array.Serving)
		w.becomes(time.Minute, "v0", volume.HealthFailed, 2)
		time.Sleep(time.Hour)
		w.check(w.Count("UnmountAt") == 0, "it was recovered unasked")

		checks := w.Count("Fsck")
		recovered, err = w.recover("v0")
		w.check(recovered && err == nil, "got %t, %v", recovered, err)
		w.becomes(0, "v0", volume.Healthy, 2)
		w.check(w.Count("Fsck") == checks+1 && w.Count("UnmountAt") == 2, "%d checks and %d unmounts", w.Count("Fsck")-checks, w.Count("UnmountAt"))
		w.check(w.mounted("/a") && w.mounted("/b") && w.Count("ClearImmutable") == 0, "a mount is missing, or its directory took writes")
		w.settle()
	})
}

func TestARecoveryThatIsHeldUpGoesOn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.Occupy("/a", true)
		w.FailFilesystem(w.device("v0"))
		_, err := w.recover("v0")
		w.fails(err, volume.Busy, "a shell", "keeps trying")
		w.check(strings.Contains(w.status("v0").Reason, "held up"), "the reason is %q", w.status("v0").Reason)

		w.Occupy("/a", false)

		w.becomes(time.Minute, "v0", volume.Healthy, w.status("v0").PathsWanted)
	})
}

func TestRecoverRefusesWhatItCouldNotMountAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(recovering(spec(0, p1)))
		_, err := w.recover("v0")
		w.fails(err, volume.Unsupported, "no filesystem")
		w.ok(w.mount("v0", volume.Mount{Directory: "/pod", Format: true, Once: true}))
		w.FailFilesystem(w.device("v0"))
		_, err = w.recover("v0")
		w.fails(err, volume.Unsupported, "restart the pod")
		w.restart()
		time.Sleep(time.Hour)
		w.check(w.mounted("/pod"), "the pod's mount was taken away")
		_, err = w.recover("v1")
		w.fails(err, volume.NotFound)
	})
}

func TestAutoRecoverStartsTheFailedServicesOfAFilesystemThatHasSurvived(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(recovering(spec(0, p1, p2)))
		w.attach(spec(1, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.ok(w.mount("v1", on("/b")))
		time.Sleep(time.Hour)
		w.setAll(array.Silent)
		time.Sleep(5 * time.Minute)
		w.check(w.upper.Count("StartFailedUsers") == 0, "services were started before the outage had ended")

		w.setAll(array.Serving)
		time.Sleep(time.Hour)

		w.check(w.upper.Count("StartFailedUsers") == 1, "services were started %d times", w.upper.Count("StartFailedUsers"))
		w.check(w.Count("UnmountAt")+w.upper.Count("RestartVolumeUnit") == 0, "a sound filesystem was recovered")
	})
}

func TestAutoRecoverBacksOffFromAFilesystemThatKeepsDying(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(recovering(spec(0, p1, p2)))
		w.ok(w.mount("v0", on("/a")))
		w.dieInAnOutage("v0")
		time.Sleep(time.Hour)
		w.check(w.Count("UnmountAt") == 0, "it was unmounted while no path worked")
		w.setAll(array.Serving)
		w.becomes(30*time.Second, "v0", volume.Healthy, 2)

		for range time.Hour / (40 * time.Second) {
			w.setAll(array.Silent)
			time.Sleep(20 * time.Second)
			w.FailFilesystem(w.device("v0"))
			w.setAll(array.Serving)
			time.Sleep(20 * time.Second)
		}
		// The first, and then after 1, 3, 7, 15 and 31 minutes.
		w.check(w.Count("UnmountAt") == 6, "it was recovered %d times", w.Count("UnmountAt"))
	})
}

func TestARecoveryStopsNothingWhileAnotherVolumeIsMountedInside(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(recovering(spec(0, p1, p2)))
		w.attach(spec(1, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.ok(w.mount("v1", on("/a/b")))
		w.upper.StartUnit("v0", upper.VolumeUnit{})
		w.dieInAnOutage("v0")
		w.setAll(array.Serving)
		time.Sleep(time.Hour)

		_, err := w.recover("v0")

		w.fails(err, volume.Busy, "/a/b; unmount that first")
		w.check(w.Count("UnmountAt")+w.upper.Count("RestartVolumeUnit") == 0, "the recovery has begun")
		w.ok(w.unmount("/a/b"))
		w.becomes(2*time.Minute, "v0", volume.Healthy, 2)
	})
}

func TestAnOuterUnmountWaitsUntilTheInnerMountPointIsReleased(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.attach(spec(1, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.ok(w.mount("v1", on("/a/b")))
		w.upper.StartUnit("v1", upper.VolumeUnit{StopTime: 10 * time.Second})
		inner := w.meanwhile(func() error { return w.unmount("/a/b") })
		time.Sleep(time.Second)

		outer := w.meanwhile(func() error { return w.unmount("/a") })

		time.Sleep(5 * time.Second)
		w.check(w.Count("UnmountAt") == 1, "the outer filesystem has gone while a directory on it is immutable")
		w.ok(<-inner)
		w.ok(<-outer)
	})
}

func TestThePreviewsOfFenceAndReleaseRefuseWhatTheCallsDo(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2))
		ctx, lun, prober := context.Background(), spec(0, p1, p2), b.lund.Prober()

		changes, err := prober.PreviewFence(ctx, []volume.Spec{lun}, volume.Fence{Timeout: time.Minute})
		b.check(err == nil && len(changes) == 1, "got %q, %v", changes, err)
		_, err = prober.PreviewFence(ctx, []volume.Spec{lun}, volume.Fence{Timeout: time.Minute, ExpectedHolder: b.lund.HostID()})
		b.fails(err, volume.Reserved, "not by the expected host")
		_, err = prober.PreviewRelease(ctx, lun, time.Minute)
		b.fails(err, volume.Reserved, "fence it first")
		a.writes()
	})
}

func TestAutoRecoverLeavesAFencedVolumeAndAnotherDiskAlone(t *testing.T) {
	for name, fault := range map[string]func(a, b *world){
		"fenced":       func(_, b *world) { b.ok(b.try(exclusive(0, p1), taking(volume.Force))) },
		"another disk": func(a, _ *world) { a.SetLUN(iqn, 0, disk(9)) },
	} {
		t.Run(name, func(t *testing.T) {
			withTwoHosts(t, func(a, b *world) {
				a.attach(recovering(exclusive(0, p1, p2)))
				a.ok(a.mount("v0", on("/a")))
				a.upper.StartUnit("v0", upper.VolumeUnit{})
				a.dieInAnOutage("v0")
				fault(a, b)
				a.setAll(array.Serving)
				time.Sleep(time.Hour)
				_, err := a.recover("v0")
				a.check(err != nil && a.Count("UnmountAt")+a.upper.Count("RestartVolumeUnit") == 0, "it was recovered: %v", err)
			})
		})
	}
}

func TestAnAutomaticRecoveryOutlivesACrashAtAnyStep(t *testing.T) {
	stage := func(w *world) {
		w.attach(recovering(spec(0, p1, p2)))
		w.ok(w.mount("v0", on("/a")))
		w.upper.StartUnit("v0", upper.VolumeUnit{})
		w.FailFilesystem(w.device("v0"))
	}
	call := func(w *world) error {
		_, err := w.recover("v0")
		return err
	}
	after := func(w *world, rebooted bool) {
		if !rebooted {
			w.becomes(time.Minute, "v0", volume.Healthy, 2)
			w.check(w.mounted("/a"), "it is not mounted")
		}
	}
	killEverywhere(t, stage, call, after, "RestartVolumeUnit", "UnmountAt", "Fsck", "Mount")
}

func TestAnEncryptedVolumeIsNotTrimmed(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.encrypted(firstWords, "")
		s.Mount = &volume.Mount{Directory: "/srv/db", Format: true}
		w.attach(s)

		_, err := w.lund.Trim(context.Background(), "v0", time.Hour)

		w.fails(err, volume.Unsupported, "encrypted")
	})
}

func TestVolumesAreTrimmedInTurnAndAnUnmountDoesNotWait(t *testing.T) {
	inWorld(t, func(w *world) {
		trim := func(name string) <-chan error {
			return w.meanwhile(func() error {
				bytes, err := w.lund.Trim(context.Background(), name, time.Hour)
				w.check(err != nil || bytes == upper.TrimmedBytes, "%d bytes were trimmed", bytes)
				return err
			})
		}
		w.attach(withDirectory(0, "/a"))
		w.attach(withDirectory(1, "/b"))
		w.attach(spec(2, p1))
		w.fails(<-trim("v2"), volume.Unsupported, "no writable mount")
		took := timed(func() {
			first, second := trim("v0"), trim("v1")
			w.ok(errors.Join(<-first, <-second))
		})
		w.check(took >= 2*upper.TrimTime, "two trims took %s", took)

		interrupted := trim("v0")
		w.ok(w.unmount("/a"))
		w.fails(<-interrupted, volume.Busy, "being unmounted")
		w.ok(<-trim("v1"))
		w.check(w.upper.Count("Trim") == 3, "%d trims have ended", w.upper.Count("Trim"))
	})
}

func TestDetachUnmountsOnlyIfAskedAndStopsAtABusyMount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.ok(w.mount("v0", on("/a/inner")))
		detach := func() error {
			return w.lund.Detach(context.Background(), "v0", volume.Detach{Unmount: true, Timeout: patience})
		}
		w.fails(w.detach("v0"), volume.Busy)
		w.Occupy("/a/inner", true)
		w.fails(detach(), volume.Busy, "/a/inner")
		w.check(w.mounted("/a"), "the outer mount went first")
		w.Occupy("/a/inner", false)
		w.ok(detach())
		w.clean()
		w.immutableAre()
	})
}
