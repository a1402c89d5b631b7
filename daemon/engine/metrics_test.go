package engine_test

import (
	"maps"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// countingMetrics implements volume.Metrics.
type countingMetrics struct{ w *world }

func (m countingMetrics) add(what string)                 { m.w.locked(func() { m.w.metrics[what]++ }) }
func (m countingMetrics) Repaired(layer volume.Part)      { m.add(string(layer)) }
func (m countingMetrics) LoginFailed(err error)           { m.add(string(volume.KindOf(err))) }
func (m countingMetrics) Fencing(event volume.FenceEvent) { m.add(string(event)) }

// counted checks what has been counted since it was last called.
func (w *world) counted(want map[string]int) {
	w.t.Helper()
	var got map[string]int
	w.locked(func() { got, w.metrics = w.metrics, map[string]int{} })
	w.check(maps.Equal(got, want), "counted %v, want %v", got, want)
}

func TestRepairsAreCountedAndWhatWasAskedForIsNot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.update("v0", volume.Change{Portals: &[]volume.Portal{p3}}))
		w.settle()
		w.counted(nil)

		w.AdminLogout(w.sessions()[0])
		w.settle()
		w.counted(map[string]int{"session": 1, "disk": 1, "map": 1})

		w.AdminFlush(disk(0).WWID)
		w.settle()
		w.counted(map[string]int{"map": 1})

		w.SetCHAP(iqn, oldCHAP)
		w.fails(w.try(spec(1, p2), atLeast(1)), volume.AuthenticationFailed)
		w.counted(map[string]int{"AuthenticationFailed": 1})
	})
}

func TestContestsAreCounted(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		a.counted(nil)
		b.fails(b.try(exclusive(0, p1), taking(volume.IfDead)), volume.Reserved)
		b.counted(map[string]int{"challenged": 1, "refused": 1})
		b.ok(b.try(exclusive(0, p1), taking(volume.Force)))
		time.Sleep(time.Minute)
		b.counted(map[string]int{"took_over": 1})
		a.counted(map[string]int{"evicted": 1})
	})
}
