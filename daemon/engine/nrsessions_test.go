package engine_test

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestVolumesShareTheSessionsThatIscsidConfAsksFor(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetSessionsPerPortal(2)
		w.attach(spec(0, p1, p2))
		w.attach(spec(1, p1, p2))
		w.becomes(time.Minute, "v1", volume.Healthy, 4)
		w.check(len(w.sessions()) == 4, "the sessions are %v", w.sessions())

		w.SetSessionsPerPortal(1)
		w.AdminLogout(w.sessions()[3])
		w.restart()
		w.ok(w.update("v0", volume.Change{Portals: &[]volume.Portal{p2, p3}}))
		w.becomes(time.Minute, "v0", volume.Healthy, 4)
		w.becomes(time.Minute, "v1", volume.Healthy, 4)
		w.ok(w.detach("v0"))
		w.ok(w.detach("v1"))
		w.clean()
	})
}

func TestEverySessionOfAnExclusiveVolumeIsRegistered(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetSessionsPerPortal(2)
		w.attach(exclusive(0, p1, p2))
		w.becomes(time.Minute, "v0", volume.Healthy, 4)
		w.reservedBy(false, 4)
		w.writes()
	})
}

func TestExtraSessionsDoNotCountTowardsMinPaths(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetSessionsPerPortal(2)
		w.fails(w.try(spec(0, p1), atLeast(2)), volume.TooFewPaths, "only 1")
		w.SetPortal(p2, array.Refusing)
		w.fails(w.try(spec(0, p1, p2), atLeast(2)), volume.TooFewPaths, "1 of 2 paths")
		w.clean()
	})
}

func TestOnlyTheFirstSessionToAPortalIsBorrowed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetSessionsPerPortal(2)
		w.byHand(p1)
		w.attach(spec(0, p1))
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
		w.check(len(w.sessions()) == 2, "the sessions are %v", w.sessions())
	})
}
