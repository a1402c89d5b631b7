package engine_test

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/drains"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// openDrains takes up the stored drains, as lund does at its start. eth1 leads to the first portal.
func (w *world) openDrains(dir string) *drains.Keeper {
	routes := func(string, []netip.Addr) ([]netip.Prefix, error) {
		return []netip.Prefix{netip.PrefixFrom(p1.Address().Addr(), 32)}, nil
	}
	keeper, err := drains.Open(dir, w.lund, drains.Network{Routes: routes, Resolve: w.Process().Resolve})
	w.ok(err)
	return keeper
}

func (w *world) pathsAre(name string, want ...volume.PathState) {
	w.t.Helper()
	var got []volume.PathState
	for _, p := range w.status(name).Paths {
		got = append(got, p.State)
	}
	w.check(slices.Equal(got, want), "the paths of %s are %v, want %v", name, got, want)
}

const patience = 90 * time.Second

func TestADrainedPathCarriesNothingAndWakesNobody(t *testing.T) {
	for _, s := range []volume.Spec{spec(0, p1, p2), exclusive(0, p1, p2)} {
		dir, ctx := t.TempDir(), context.Background()
		inWorld(t, func(w *world) {
			w.attach(s)
			keeper := w.openDrains(dir)
			// Four rounds would make any other path a flapping one.
			for range 4 {
				w.ok(keeper.Drain(ctx, volume.Drain{Interface: "eth1"}, patience))
				w.pathsAre("v0", volume.PathDrained, volume.PathUp)
				w.check(!w.mapOf(0).Paths[w.diskAt(p1, 0).Name].Active, "the drained path is in use")
				time.Sleep(time.Second)
				w.check(w.diskAt(p1, 0).State == host.DiskOffline, "a reload of the map could use the drained disk")
				w.SetPortal(p1, array.Silent)
				time.Sleep(20 * time.Second)
				w.becomes(0, "v0", volume.Healthy, 1)
				// The portal comes back only after the drain has ended.
				undrained := w.meanwhile(func() error { return keeper.Undrain(ctx, volume.Drain{Interface: "eth1"}, patience) })
				time.Sleep(10 * time.Second)
				w.SetPortal(p1, array.Serving)
				w.ok(<-undrained)
				w.pathsAre("v0", volume.PathUp, volume.PathUp)
			}
			w.check(!strings.Contains(w.journal(), "degraded"), "the volume was degraded")
			w.ok(keeper.Drain(ctx, volume.Drain{Portal: p2}, patience))
			w.settle()
			w.ok(w.detach("v0"))
			w.clean()
		})
	}
}

func TestADrainNeverTakesAVolumesLastPath(t *testing.T) {
	dir, ctx := t.TempDir(), context.Background()
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.attach(spec(1, p1, p3))
		keeper := w.openDrains(dir)
		w.SetPortal(p3, array.Refusing)
		w.becomes(time.Minute, "v1", volume.Degraded, 1)

		w.fails(keeper.Drain(ctx, volume.Drain{Portal: p1}, patience), volume.TooFewPaths, `"v1"`, "nothing was changed")

		w.pathsAre("v0", volume.PathUp, volume.PathUp)
		w.check(len(w.openDrains(dir).List()) == 0, "the refused drain is stored")
		w.ok(keeper.Drain(ctx, volume.Drain{Portal: p2}, patience))
		w.ok(w.detach("v1"))
		w.fails(keeper.Drain(ctx, volume.Drain{Portal: p1}, patience), volume.TooFewPaths, `"v0"`)
		w.fails(w.try(spec(2, p2), atLeast(1)), volume.Unreachable, "it is drained")
	})
}

func TestADrainedPathServesWhileNoOtherDoes(t *testing.T) {
	dir, ctx := t.TempDir(), context.Background()
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1, p2))
		w.ok(w.openDrains(dir).Drain(ctx, volume.Drain{Portal: p2}, patience))

		w.SetPortal(p1, array.Silent)
		w.becomes(30*time.Second, "v0", volume.Degraded, 1)
		w.pathsAre("v0", volume.PathDown, volume.PathUp)
		w.writes()

		w.SetPortal(p1, array.Serving)
		time.Sleep(time.Minute)
		w.pathsAre("v0", volume.PathUp, volume.PathDrained)
	})
}

func TestAVolumeBootsOnADrainedPathIfNoOtherWorks(t *testing.T) {
	dir, ctx := t.TempDir(), context.Background()
	inWorld(t, func(w *world) {
		w.attach(giving(persistently, p1, p2))
		w.ok(w.openDrains(dir).Drain(ctx, volume.Drain{Portal: p2}, patience))
		w.SetPortal(p1, array.Refusing)

		w.powerCut()
		w.openDrains(dir)

		time.Sleep(time.Minute)
		w.pathsAre("v0", volume.PathDown, volume.PathUp)
		w.check(w.status("v0").State == volume.Attached, "the volume is %s", w.status("v0").State)
	})
}

func TestADrainByHostNameCoversThePathsToItsAddress(t *testing.T) {
	dir, ctx := t.TempDir(), context.Background()
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		keeper, named := w.openDrains(dir), volume.Drain{Portal: volume.Portal{Host: "controller.example", Port: p2.Port}}
		w.fails(keeper.Drain(ctx, named, patience), volume.Unreachable, "controller.example")
		w.SetName("controller.example", p2.Address().Addr())

		w.ok(keeper.Drain(ctx, named, patience))

		w.pathsAre("v0", volume.PathUp, volume.PathDrained)
	})
}

func TestAPathThatDoesNotReturnFromItsDrainIsReported(t *testing.T) {
	dir, ctx := t.TempDir(), context.Background()
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.openDrains(dir).Drain(ctx, volume.Drain{Portal: p2}, patience))
		w.SetPortal(p2, array.Silent)

		w.fails(w.openDrains(dir).Undrain(ctx, volume.Drain{Portal: p2}, patience), volume.Unreachable, "has ended", "is down")

		w.becomes(0, "v0", volume.Degraded, 1)
	})
}

func TestAPathIsSlowOnlyBesideAFastOne(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		slowAre := func(want ...time.Duration) {
			time.Sleep(w.settings.CheckInterval + time.Second)
			s := w.status("v0")
			got := []time.Duration{s.Paths[0].SlowRoundTrip, s.Paths[1].SlowRoundTrip}
			w.check(slices.Equal(got, want) && s.Health == volume.Healthy, "the volume is %s, with %v; want %v", s.Health, got, want)
		}
		w.Delay(p2, 20*time.Millisecond)
		slowAre(0, 0)
		w.Delay(p2, 400*time.Millisecond)
		slowAre(0, 401*time.Millisecond)
		w.Delay(p1, 300*time.Millisecond)
		slowAre(0, 0)
	})
}
