package multipath

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const queuesUnasked = "1,-,1 " + queueIfNoPath

var endsOfAnOutage = map[string]func(*fakeDaemon){
	"a path returns":         func(d *fakeDaemon) { d.show(activePath, "2,15 chk") },
	"the volume is detached": func(d *fakeDaemon) { d.clear("a") },
}

func (d *fakeDaemon) checkUnqueued(after string, want ...string) {
	d.t.Helper()
	d.change(func() {
		if !slices.Equal(slices.Sorted(slices.Values(d.failed)), want) {
			d.t.Errorf("after %s, queueing was turned off for %q", after, d.failed)
		}
	})
}

func TestOnlyAMapThatQueuesForTheOverridesAloneStopsWhenTheyAreUnloaded(t *testing.T) {
	for name, end := range endsOfAnOutage {
		synctest.Test(t, func(t *testing.T) {
			d := startWorkingMap(t, map[string]string{"old": queuesUnasked, "forgotten": "1,-"})
			d.show(nil, "0,-")
			time.Sleep(time.Second)
			d.change(func() {
				d.states["new"], d.states["built-in"], d.states["forgotten"] = "1,99999 chk", "1,99999 chk", "1,99999 chk"
				d.onReconfigure = func() {
					d.states["new"], d.states["built-in"] = queuesUnasked, "1,12 chk,1 "+queueIfNoPath
					d.states["forgotten"] = queuesUnasked
				}
			})

			end(d)

			time.Sleep(time.Hour)
			d.checkOverridesLoaded(false)
			d.checkUnqueued(name, "forgotten", "new")
		})
	}
}

func TestAMapThatMayHoldIOIsNotUnqueued(t *testing.T) {
	for path, want := range map[string][]string{pathWorks: {"kernel: " + failIfNoPath}, pathFailed: nil} {
		m := newMachine(t)
		m.addMap(1)
		m.Put("dev/block", files{"8:16": "-> ../../block/sdb"})
		m.devices[uuid].Params = queueIfNoPath + " " + path

		m.check(m.unqueueWorkingMap(t.Context(), "36"), "", want...)
	}
}

// It may only have lost its settings, and a path can return without them.
func TestAMapWithNoPathAtTheUnloadKeepsQueueing(t *testing.T) {
	for name, end := range endsOfAnOutage {
		synctest.Test(t, func(t *testing.T) {
			d := startWorkingMap(t, nil)
			d.show(nil, "0,-")
			time.Sleep(time.Second)
			d.change(func() { d.onReconfigure = func() { d.states["new"] = "0,-,1 " + queueIfNoPath } })
			end(d)
			time.Sleep(time.Hour)

			d.change(func() { d.states["new"] = queuesUnasked })

			time.Sleep(time.Hour)
			d.checkUnqueued(name)
		})
	}
}

// The listing shows the unload before the configuration does.
func TestQueueingThatTheOverridesLeftIsNotKeptInTheNextOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := startWorkingMap(t, nil)
		d.show(nil, "0,-")
		time.Sleep(time.Second)
		d.change(func() { d.states["new"] = queuesUnasked })
		time.Sleep(2 * reviewInterval)
		d.checkUnqueued("the listing")
		d.show(activePath, "2,15 chk")
		time.Sleep(time.Hour)
		d.checkUnqueued("the unload", "new")

		d.show(failedPath, "0,60 sec")

		time.Sleep(time.Second)
		if kept := d.onDisk().overrides.otherMaps["new"]; kept != "fail" {
			t.Errorf("the map is kept at %q", kept)
		}
	})
}
