//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestManyAttachesOnAShakyNetwork(t *testing.T) {
	const newcomers = 6
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db))
	u.waitRideOut("db", "120s")
	reconfigures := func() int { return strings.Count(u.Journal("--unit=multipathd"), "reconfigure (operator)") }
	before := reconfigures()
	var volumes []volume
	for lun := 1; lun <= newcomers; lun++ {
		target.Map(lun, s.NewDisk(lab.DiskSpec{}))
		volumes = append(volumes, volumeOf(fmt.Sprint("v", lun), target, lun))
	}
	u.Link(2).Delay(100 * time.Millisecond)

	var calls []*lab.Process
	for _, v := range volumes {
		calls = append(calls, u.Start(v.attachCommand("--ride-out", "forever")...))
	}
	target.StopPortal(lab.Portal1)
	s.Until("the attaches to end", func() bool {
		u.Must("lunctl", "list")
		return !slices.ContainsFunc(calls, func(call *lab.Process) bool { return !call.Peek().Exited })
	})
	target.StartPortal(lab.Portal1)

	for i, v := range volumes {
		succeeded(t, calls[i].Wait())
		u.waitFor(v.name, "healthy 3/3")
		u.waitRideOut(v.name, "forever")
	}
	writer.Finish()
	equal(t, "sessions", u.sessionPortals(target.IQN), target.Portals)
	// How many share one depends on when each finds its disk.
	if n := reconfigures() - before; n == 0 || n >= newcomers {
		t.Fatalf("want fewer reconfigures than the %d attaches, but there were %d", newcomers, n)
	}
	u.detachAtOnce(append(volumes, db))
	u.CheckClean(target)
}

func TestLastDetachRacesANewAttach(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	going, coming := volumeOf("a", target, 0), volumeOf("b", target, 1)
	u.attachWhole(going)

	// The later that the attach starts, the nearer the detach is to logging out.
	for _, moment := range []func() bool{
		func() bool { return true },
		func() bool { return len(u.Maps()) == 0 },
		func() bool { return len(u.Glob("/sys/block/sd*")) == 0 },
	} {
		detach := u.Start("lunctl", "detach", going.name)
		s.Until("the moment to attach", moment)
		u.attach(coming)
		succeeded(t, detach.Wait())

		u.waitWhole(coming, target.Disk(coming.lun))
		going, coming = coming, going
	}
	u.proveAndDetach(going, target)
}
