package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// addClone makes another target whose LUN has the WWID of LUN 0.
func (w *world) addClone() volume.Spec {
	clone := spec(0, p2)
	clone.Name, clone.Target = "clone", iqn+"-clone"
	w.AddTarget(clone.Target, p2)
	w.SetLUN(clone.Target, 0, disk(0))
	return clone
}

func TestTwoTargetsWithOneWWIDAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		first func(*world)
		want  volume.Kind
	}{
		"lund's": {func(w *world) { w.attach(spec(0, p1)) }, volume.Conflict},
		"the administrator's": {func(w *world) {
			w.AdminLogin(iqn, p1, 0)
			w.AdminMap(disk(0).WWID)
		}, volume.WrongDisk},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				c.first(w)
				w.Use("dm-0", "postgres")
				w.settle()
				before := w.Contents()
				clone := w.addClone()
				result := w.meanwhile(func() error { return w.try(clone, atLeast(1)) })
				for range 200 {
					w.check(len(w.mapOf(0).Paths) == 1, "the clone joined the map")
					time.Sleep(10 * time.Millisecond)
				}
				w.fails(<-result, c.want, disk(0).WWID)
				w.check(slices.Equal(w.Contents(), before), "left: %v", w.Contents())
			})
		})
	}
}

func TestACloneStaysOutOfTheMapWhileLundIsDead(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.settle()
		before, clone := w.Contents(), w.addClone()
		w.locked(func() { w.killAt = func(changes []string) bool { return slices.Contains(changes, "RemoveDisk") } })
		w.meanwhile(func() error { return w.try(clone, atLeast(1)) })
		time.Sleep(30 * time.Second)
		w.check(w.Count("Scan") == 2 && len(w.mapOf(0).Paths) == 1, "after %d scans the map has %v", w.Count("Scan"), w.mapOf(0).Paths)

		w.restart()
		w.settle()
		w.holds(before)
	})
}
