package engine_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// One operation, one passing error or one volume must not decide the fate of another.

// restartWith restarts lund on drivers that the test has tampered with.
func (w *world) restartWith(tamper func(*driver.Host)) {
	w.kill()
	dead := new(bool)
	w.locked(func() { w.dead = dead })
	alive := func(string) (yes bool) {
		w.locked(func() { yes = !*dead })
		return yes
	}
	process := w.Process()
	process.Alive = alive
	drivers := w.upper.Add(process.Drivers(), alive)
	tamper(&drivers)
	w.lund = engine.New(drivers, store{w, alive}, w.settings, slog.New(slog.NewTextHandler(w, nil)), noMetrics{})
	w.ok(w.lund.Start(context.Background(), w.declared, func(string) {}))
}

type noMetrics struct{}

func (noMetrics) Repaired(volume.Part)      {}
func (noMetrics) LoginFailed(error)         {}
func (noMetrics) Fencing(volume.FenceEvent) {}

func TestADormantVolumeStopsNeitherAFenceNorARelease(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2))
		a.powerCut()
		b.ok(b.try(exclusive(0, p1, p2), taking(volume.IfDead)))
		b.kill()

		a.ok(a.fence(volume.Fence{}, 0))
		a.check(a.holder(0).IsParked(), "the LUN is held by %s", a.holder(0))
		a.ok(a.release(0))

		a.check(a.holder(0) == 0 && a.status("v0").State == volume.Dormant, "holder %s; %+v", a.holder(0), a.status("v0"))
	})
}

func TestAFenceMakesAnotherFenceAndAnAttachWait(t *testing.T) {
	for name, second := range map[string]func(*world) error{
		"fence":  func(w *world) error { return w.fence(volume.Fence{}, 0) },
		"attach": func(w *world) error { return w.try(exclusive(0, p1, p2), atLeast(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			withTwoHosts(t, func(a, b *world) {
				b.attach(exclusive(0, p1, p2))
				b.kill()
				first := a.meanwhile(func() error { return a.fence(volume.Fence{}, 0) })
				time.Sleep(3 * time.Second)

				impatient := atLeast(1)
				impatient.Timeout = time.Second
				a.fails(a.try(exclusive(0, p1, p2), impatient), volume.Busy, "being fenced")
				a.ok(second(a))
				a.ok(<-first)
			})
		})
	}
}

func TestADeletedDeclarationDoesNotComeBackAfterASlowDetach(t *testing.T) {
	inWorld(t, func(w *world) {
		declared := volume.Declarations{Specs: []volume.Spec{spec(0, p1, p2)}}
		w.declare(declared)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.Lag("Logout", time.Hour)
		w.fails(w.detach("v0"), volume.Timeout)
		w.declare(declared)
		w.declare(volume.Declarations{})

		w.Lag("Logout", 0)

		w.settle()
		w.clean()
	})
}

type failingOnce struct {
	driver.Disks
	failed *atomic.Bool
}

func (d failingOnce) Claimants(wwid string) ([]host.Claimant, error) {
	if !d.failed.Swap(true) {
		return nil, errUnreadable
	}
	return d.Disks.Claimants(wwid)
}

func TestAPassingErrorDoesNotDropADeclaredVolume(t *testing.T) {
	for _, pinned := range []string{"", disk(0).WWID} {
		inWorld(t, func(w *world) {
			failed := new(atomic.Bool)
			w.restartWith(func(h *driver.Host) { h.Disks = failingOnce{h.Disks, failed} })
			declared := spec(0, p1, p2)
			declared.WWID = pinned

			w.declare(volume.Declarations{Specs: []volume.Spec{declared}})

			time.Sleep(time.Minute)
			w.becomes(0, "v0", volume.Healthy, 2)
			w.check(failed.Load(), "the error never came")
		})
	}
}

func TestAReplacementThatHangsDoesNotTakeAnUnrelatedUpdateBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.SetPortal(p3, array.Silent)
		w.configure(func(s *volume.Settings) { s.Replacements = map[volume.Portal]volume.Portal{p2: p3} })
		time.Sleep(time.Minute)

		w.ok(w.update("v0", volume.Change{RideOut: new(volume.Forever)}))

		w.check(w.status("v0").RideOutInForce == "forever", "it is %+v", w.status("v0"))
	})
}

// panicking panics for one directory: where the mounts are read, or in the step that checks the filesystem.
type panicking struct {
	driver.Mounter
	inStep bool
}

func (m panicking) MountsAt(directory string) ([]host.Mounted, error) {
	if directory == "/bad" && !m.inStep {
		panic("a bug")
	}
	return m.Mounter.MountsAt(directory)
}

func (m panicking) FailureOf(ctx context.Context, mounted host.Mounted, thorough bool) (string, error) {
	if mounted.Directory == "/bad" {
		panic("a bug")
	}
	return m.Mounter.FailureOf(ctx, mounted, thorough)
}

func TestAPanicEndsNeitherLundNorTheDefenceOfItsVolume(t *testing.T) {
	for _, inStep := range []bool{false, true} {
		withTwoHosts(t, func(a, b *world) {
			a.attach(exclusive(0, p1, p2))
			a.ok(a.mount("v0", on("/bad")))

			a.restartWith(func(h *driver.Host) { h.Mounter = panicking{h.Mounter, inStep} })

			time.Sleep(time.Minute)
			b.fails(b.try(exclusive(0, p1, p2), taking(volume.IfDead)), volume.Reserved)
			a.attach(withDirectory(1, "/good"))
			a.check(strings.Contains(a.journal(), "internal error: a bug"), "the journal does not have the panic")
			a.check(strings.Contains(a.journal(), "isolation_test.go"), "the journal does not have its stack")
			a.check(inStep || a.status("v0").Health == volume.HealthFailed, "it is %+v", a.status("v0"))
		})
	}
}

func TestADormantVolumeDetachesAlthoughAnotherHasItsLUNNumber(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.powerCut()
		time.Sleep(time.Minute)
		w.SetLUN(iqn, 0, disk(7))
		successor := spec(0, p1)
		successor.Name = "successor"
		w.attach(successor)

		w.ok(w.detach("v0"))

		w.becomes(0, "successor", volume.Healthy, 1)
	})
}

func TestAFileThatIsRefusedDoesNotDropADeclarationThatIsWaiting(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.Lag("RemoveMap", 10*time.Second)
		detach := w.meanwhile(func() error { return w.detach("v0") })
		time.Sleep(2 * time.Second)

		w.declare(volume.Declarations{Specs: []volume.Spec{spec(0, p1, p2)}})
		w.declare(volume.Declarations{Partial: true})

		w.ok(<-detach)
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
	})
}

type hangingMaps struct {
	driver.Maps
	until chan struct{}
}

func (m hangingMaps) Map(wwid string) (*host.Map, error) {
	<-m.until
	return m.Maps.Map(wwid)
}

func TestAFenceThatIsStuckTimesOutAndStopsTheWatchdog(t *testing.T) {
	inWorld(t, func(w *world) {
		until := make(chan struct{})
		defer close(until)
		w.restartWith(func(h *driver.Host) { h.Maps = hangingMaps{h.Maps, until} })

		w.fails(w.fence(volume.Fence{}, 0), volume.Timeout)

		w.check(w.lund.Alive() != nil, "lund says that it is alive")
	})
}
