package engine_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// earlierKey is a key that an earlier release would make on the first host.
const earlierKey = fencing.Key(0x6c4<<52 | 0x0001<<35 | 0x123456789)

// withClonedHosts tells a story of two hosts that have one host id.
func withClonedHosts(t *testing.T, story func(a, b *world)) {
	t.Helper()
	inWorld(t, func(a *world) {
		clone := a.Neighbour()
		clone.CloneMachineID(a.Fake)
		tellOn(a.t, clone, func(b *world) { story(a, b) })
	})
}

func persistentExclusive() volume.Spec {
	s := exclusive(0, p1)
	s.Persistent = true
	return s
}

// rebootAsEarlierRelease leaves v0 with no key in its record, and the LUN held by the given key.
func (w *world) rebootAsEarlierRelease(holder fencing.Key) {
	w.t.Helper()
	w.kill()
	w.Reboot()
	rec := w.stored()[0]
	rec.LUN.OwnKeys, rec.Presence = nil, records.Presence{}
	data, err := json.Marshal(rec)
	w.ok(err)
	w.locked(func() { w.records["v0"] = data })
	w.Reserve(disk(0).WWID, uint64(holder), host.RegistrantsOnly)
}

func TestACloneDoesNotEvictASilentHolder(t *testing.T) {
	withClonedHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		key := a.holder(0)
		a.stop()

		b.fails(b.try(exclusive(0, p1), atLeast(1)), volume.Reserved, "lund host 0001", "takeover if-dead")

		b.check(a.holder(0) == key && b.Count("ReserveOut "+string(host.Register)) == 0, "the clone has touched the reservation")
		a.writes()

		b.ok(b.try(exclusive(0, p1), taking(volume.IfDead)))
		a.start()
		status := a.becomes(5*time.Second, "v0", volume.HealthFenced, 0)
		a.check(strings.HasPrefix(status.Holder, "lund host 0001"), "the holder is %s", status.Holder)
	})
}

func TestAPersistentVolumeDoesNotReturnToALUNThatACloneHasTaken(t *testing.T) {
	for _, parked := range []bool{false, true} {
		withClonedHosts(t, func(a, b *world) {
			a.attach(persistentExclusive())
			a.kill()
			a.Reboot()
			b.ok(b.try(exclusive(0, p1), taking(volume.IfDead)))
			if parked {
				b.ok(b.detach("v0"))
			}
			b.stop()
			key := b.holder(0)

			a.start()
			a.settle()

			a.check(a.status("v0").Health == volume.HealthFenced && a.holder(0) == key, "after the boot it is %+v", a.status("v0"))
		})
	}
}

func TestADormantVolumeKnowsItsOwnKeyAfterReboots(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1, p2))
		for range 2 {
			w.powerCut()
			w.settle()
		}

		w.attach(exclusive(0, p1, p2))

		keys := w.stored()[0].LUN.OwnKeys
		w.check(slices.Equal(keys, []fencing.Key{w.holder(0)}), "the record lists %v", keys)
	})
}

func TestAKeyThatHasLostIsForgotten(t *testing.T) {
	withClonedHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		a.powerCut()
		a.settle()
		before := a.stored()[0].LUN.OwnKeys
		b.ok(b.try(exclusive(0, p1), taking(volume.Force)))

		a.fails(a.try(exclusive(0, p1), taking(volume.IfDead)), volume.Reserved, "alive")

		after := a.stored()[0].LUN.OwnKeys
		a.check(slices.Equal(after, before), "the record lists %v, want %v", after, before)
	})
}

func TestAPowerCutAtEveryStepOfAReturnLeavesAKeyThatIsKnown(t *testing.T) {
	for _, earlierRelease := range []bool{false, true} {
		for step, crashed := 1, true; crashed; step++ {
			inWorld(t, func(w *world) {
				w.attach(persistentExclusive())
				if earlierRelease {
					w.rebootAsEarlierRelease(earlierKey.Parked())
					w.start()
				} else {
					w.powerCut()
				}
				w.locked(func() { w.killAt = func(changes []string) bool { return len(changes) >= step } })
				time.Sleep(time.Minute)
				crashed = w.frozen()

				w.powerCut()

				w.becomes(time.Minute, "v0", volume.Healthy, 1)
			})
		}
	}
}

func TestALiveKeyThatNoRecordListsNeedsATakeover(t *testing.T) {
	for _, s := range []volume.Spec{exclusive(0, p1), persistentExclusive()} {
		inWorld(t, func(w *world) {
			w.attach(s)
			w.rebootAsEarlierRelease(earlierKey)
			w.start()
			time.Sleep(10 * time.Minute)

			w.fails(w.try(s, atLeast(1)), volume.Reserved, "takeover if-dead")
			time.Sleep(2 * fencing.Window)
			w.check(w.holder(0) == earlierKey, "the LUN was taken")

			w.ok(w.try(s, taking(volume.IfDead)))
			w.writes()
		})
	}
}

func TestFenceSparesAHolderWhoseIDOnlyBeginsAsExpected(t *testing.T) {
	const expected = "0001ffffffffffffffffffffffffffff"
	inWorld(t, func(w *world) {
		tag, err := fencing.TagOf(expected)
		w.ok(err)
		key := fencing.NewKey(w.tag(), 0)
		for key.Bears(tag) { // as one in 4,096 does
			key = fencing.NewKey(w.tag(), key)
		}
		w.Reserve(disk(0).WWID, uint64(key), host.RegistrantsOnly)
		w.fails(w.fence(volume.Fence{ExpectedHolder: expected}, 0), volume.Reserved, expected)
		w.check(w.holder(0) == key, "the LUN was taken")

		// An earlier release's key has no more than the first four digits.
		w.Reserve(disk(0).WWID, uint64(earlierKey), host.RegistrantsOnly)
		w.ok(w.fence(volume.Fence{ExpectedHolder: expected}, 0))
	})
}

func TestTheRecordSaysWhetherAHolderWasReplaced(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		replaced := func(w *world) bool { return w.stored()[0].Presence.ReplacedHolder }
		a.attach(exclusive(0, p1))
		a.check(!replaced(a), "the LUN had no reservation")

		a.ok(a.detach("v0"))
		a.attach(exclusive(0, p1))
		a.check(replaced(a), "it has replaced a parked key")

		b.ok(b.try(exclusive(0, p1), taking(volume.Force)))
		b.check(replaced(b), "it has evicted a holder")
	})
}
