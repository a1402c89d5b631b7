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

func (w *world) fence(options volume.Fence, luns ...uint64) error {
	var specs []volume.Spec
	for _, lun := range luns {
		specs = append(specs, spec(lun, p1, p2))
	}
	options.Timeout = 90 * time.Second
	return w.lund.Prober().Fence(context.Background(), specs, options)
}

func (w *world) release(lun uint64) error {
	return w.lund.Prober().Release(context.Background(), spec(lun, p1, p2), 90*time.Second)
}

func (w *world) holder(lun uint64) fencing.Key {
	holder, _ := w.Reserved(disk(lun).WWID)
	return fencing.Key(holder)
}

func TestFenceEvictsFromAllLUNsOrNone(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		b.SetMultipathd(true, true)
		a.attach(exclusive(0, p1))
		a.attach(exclusive(1, p2))
		keys := []fencing.Key{a.holder(0), a.holder(1)}
		untouched := func() {
			a.check(slices.Equal(keys, []fencing.Key{a.holder(0), a.holder(1)}), "a LUN was taken")
			b.clean()
		}
		a.SetPortal(p1, array.Silent)
		// LUN 1 is defended only when LUN 0's window is over.
		a.SetPortal(p2, array.Silent)
		b.SetLUN(iqn, 1, hosttest.LUN{}, p1)
		b.SetPortal(p2, array.Silent)
		result := b.meanwhile(func() error { return b.fence(volume.Fence{}, 0, 1) })
		time.Sleep(20 * time.Second)
		b.check(len(b.lund.Volumes()) == 0, "a fence is listed as a volume")
		a.SetPortal(p2, array.Serving)
		b.SetPortal(p2, array.Serving)
		b.fails(<-result, volume.Reserved, "LUN 1", "alive")
		untouched()

		a.SetPortal(p2, array.Silent)
		b.fails(b.fence(volume.Fence{ExpectedHolder: b.lund.HostID()}, 0, 1), volume.Reserved, "expected")
		b.fails(b.fence(volume.Fence{}, 0, 9), volume.NoSuchLun)
		b.fails(b.fence(volume.Fence{}, 0, 0), volume.InvalidArgs, "twice")
		b.fails(b.fence(volume.Fence{}), volume.InvalidArgs)
		b.fails(b.fence(volume.Fence{ExpectedHolder: "node-1"}, 0), volume.InvalidArgs, "expected_holder")
		untouched()

		took := timed(func() { b.ok(b.fence(volume.Fence{ExpectedHolder: a.lund.HostID()}, 0, 1)) })
		b.check(took > fencing.Window && took < fencing.Window+3*time.Second && b.holder(1).IsParked(), "it took %s", took)
		b.reservedBy(true, 1)
		b.clean()
		a.setAll(array.Serving)
		a.becomes(3*time.Second, "v1", volume.HealthFenced, 0)
	})
}

func TestForcedFenceOutlastsTheDefenceOfALUNThatWaitsForAnother(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		a.attach(exclusive(1, p2))
		b.SetLUN(iqn, 1, hosttest.LUN{}, p1)
		b.SetPortal(p2, array.Silent)
		result := b.meanwhile(func() error { return b.fence(volume.Fence{Force: true}, 0, 1) })
		time.Sleep(5 * time.Second)
		b.SetPortal(p2, array.Serving)

		b.ok(<-result)
		b.reservedBy(true, 1)
		b.check(b.holder(1).IsParked(), "LUN 1 is held by %x", b.holder(1))
	})
}

func TestUnforcedFenceYieldsToAHolderThatReturnsAfterTheWindow(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		key := a.holder(0)
		a.SetPortal(p1, array.Silent)
		b.SetLUN(iqn, 1, hosttest.LUN{}, p1)
		b.SetPortal(p2, array.Silent)
		result := b.meanwhile(func() error { return b.fence(volume.Fence{}, 0, 1) })
		time.Sleep(20 * time.Second)
		a.SetPortal(p1, array.Serving)
		time.Sleep(10 * time.Second)
		b.SetPortal(p2, array.Serving)

		b.fails(<-result, volume.Reserved, "LUN 0", "alive")
		a.check(a.holder(0) == key, "the LUN was taken")
	})
}

func TestReleaseFreesOnlyAParkedLUN(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		b.ok(b.release(0))
		a.attach(exclusive(0, p1))
		b.fails(b.release(0), volume.Reserved, "lund host 0001")
		a.fails(a.release(0), volume.Conflict, "v0")
		a.reservedBy(false, 1)
		a.ok(a.detach("v0"))
		b.ok(b.release(0))
		b.attach(spec(0, p1))
		b.ok(b.detach("v0"))

		a.attach(exclusive(0, p1, p2))
		a.ok(a.lund.Detach(context.Background(), "v0", volume.Detach{Release: true, Timeout: time.Minute}))
		_, keys := a.Reserved(disk(0).WWID)
		a.check(len(keys) == 0, "keys %x", keys)

		// This key may be another host's whose id begins alike.
		a.Reserve(disk(0).WWID, uint64(fencing.NewKey(a.tag(), 0)), host.RegistrantsOnly)
		a.fails(a.release(0), volume.Reserved, "fence it first")
		a.clean()
		b.clean()
	})
}

func TestACrashAtEveryStepOfAFenceLeavesNothing(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		inWorld(t, func(w *world) {
			w.locked(func() { w.killAt = func(changes []string) bool { return len(changes) == step } })
			w.meanwhile(func() error { return w.fence(volume.Fence{}, 0) })
			time.Sleep(5 * time.Second)
			w.locked(func() { crashed = *w.dead })
			w.restart()
			w.check(len(w.lund.Volumes()) == 0, "a fence is listed as a volume")
			w.settle()
			w.clean()
		})
	}
}

func TestQualifyNamesWhatAnArrayGetsWrong(t *testing.T) {
	for _, c := range []struct {
		quirks  hosttest.Quirks
		portals []volume.Portal
		want    []string
	}{
		{portals: []volume.Portal{p1, p2, p3}},
		{portals: []volume.Portal{p1}, want: []string{"portals skipped", "exclusion skipped", "takeover skipped"}},
		{hosttest.Quirks{NoPersistence: true}, []volume.Portal{p1, p2}, []string{"support failed"}},
		{hosttest.Quirks{Lax: true}, []volume.Portal{p1, p2}, nil},
		{hosttest.Quirks{Lax: true, OwnNameOnly: true}, []volume.Portal{p1, p2}, []string{"exclusion skipped", "takeover skipped"}},
		{hosttest.Quirks{Unenforced: true}, []volume.Portal{p1, p2}, []string{"exclusion failed", "takeover failed"}},
		{hosttest.Quirks{Forgetful: true}, []volume.Portal{p1, p2}, []string{"reconnect failed", "takeover failed", "parking failed"}},
	} {
		inWorld(t, func(w *world) {
			w.SetQuirks(c.quirks)
			findings, err := w.lund.Prober().Qualify(context.Background(), spec(0, c.portals...), time.Minute)
			w.ok(err)
			var got []string
			for _, f := range findings {
				if f.Verdict != volume.CheckPassed {
					got = append(got, f.Check+" "+string(f.Verdict))
				}
			}
			_, keys := w.Reserved(disk(0).WWID)
			w.check(slices.Equal(got, c.want) && len(findings) > 0 && len(keys) == 0, "findings %+v, keys %x", findings, keys)
			w.clean()
		})
	}
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		_, err := b.lund.Prober().Qualify(context.Background(), spec(0, p1), time.Minute)
		b.fails(err, volume.Reserved, "scratch")
		a.reservedBy(false, 1)
	})
}
