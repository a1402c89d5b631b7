package multipath

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

func (m *machine) addPathOfTheMap(name string) host.Disk {
	disk := m.addDisk(name)
	disk.WWID, disk.MapWWID = theMap.WWID, theMap.WWID
	m.Put("block/"+name, files{"dev": "8:16"})
	return disk
}

func TestOrdersOutliveAReconfigure(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.serve(always("ok"))
	disk := m.addPathOfTheMap("sdb")
	m.check(m.FailPath(t.Context(), disk), "", "kernel: fail_path 8:16", "fail path sdb")
	m.check(m.StopQueueing(t.Context(), theMap), "", "kernel: fail_if_no_path", "disablequeueing map dm-3", "kernel: fail_if_no_path")
	m.repeatOrders(t.Context())
	m.check(m.ReinstatePath(t.Context(), disk), "", "fail path sdb", "disablequeueing map dm-3", "reinstate path sdb")
}

func TestOrdersEndWithTheirVolume(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.serve(always("ok"))
	m.setFailed(m.addPathOfTheMap("sdb"), true)
	barred := m.addDisk("sdc")
	barred.WWID = theMap.WWID
	m.setFailed(barred, true)
	m.setStopped(theMap.WWID, true)

	m.ClearRideOut(theMap.WWID)
	m.repeatOrders(t.Context())

	m.check(nil, "")
}

func TestPathsAreFailedAndReinstatedWithoutMultipathd(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	disk := m.addPathOfTheMap("sdb")
	m.check(m.FailPath(t.Context(), disk), volume.HostNotReady, "kernel: fail_path 8:16")
	m.check(m.ReinstatePath(t.Context(), disk), "", "kernel: reinstate_path 8:16")
}

func TestFailedPathsOutlastARestartOfMultipathd(t *testing.T) {
	m := newMachine(t)
	processes := []string{"pid 10 idle", "pid 10 idle", "pid 11 idle"}
	ctx, cancel := context.WithCancel(t.Context())
	m.serve(func(command string) (reply string) {
		switch {
		case command == "show daemon":
			reply, processes = processes[0], processes[1:]
			return reply
		case len(processes) == 0:
			cancel()
		}
		return "ok"
	})
	m.setFailed(m.addPathOfTheMap("sdb"), true)

	var group sync.WaitGroup
	group.Go(func() { m.keepPathsFailed(ctx) })
	group.Wait()

	m.check(nil, "", "show daemon", "fail path sdb", "show daemon", "show daemon", "fail path sdb")
}

func TestRepeatingTheOrdersHoldsUpNoOtherPathAndUndoesNoReinstatement(t *testing.T) {
	m := newMachine(t)
	disks := map[string]host.Disk{"fail path sdb": m.addPathOfTheMap("sdb"), "fail path sdc": m.addPathOfTheMap("sdc")}
	for _, disk := range disks {
		m.setFailed(disk, true)
	}
	var first string
	var other host.Disk
	var reinstating sync.WaitGroup
	m.serve(func(command string) string {
		if first != "" {
			return "ok"
		}
		first = command
		delete(disks, command)
		other = slices.Collect(maps.Values(disks))[0]
		reinstating.Go(func() { _ = m.ReinstatePath(t.Context(), other) }) // the log shows its outcome
		blocking.Until(t.Context(), briefLimit, func() bool { return !m.isFailed(other) })
		return "ok"
	})

	complete := m.repeatOrders(t.Context())
	reinstating.Wait()

	m.check(nil, "", first, "reinstate path "+other.Name)
	if !complete {
		t.Error("the orders count as not given")
	}
}

func TestAPathIsNotReinstatedWhileItsOrderIsOnTheWay(t *testing.T) {
	m := newMachine(t)
	disk := m.addPathOfTheMap("sdb")
	m.setFailed(disk, true)
	stillFailed := make(chan bool, 1)
	m.serve(func(string) string {
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		stillFailed <- m.ReinstatePath(brief, disk) != nil && m.isFailed(disk)
		return "ok"
	})

	m.repeatOrders(t.Context())

	if !<-stillFailed {
		t.Error("the order was withdrawn before multipathd had it, and so would stand for good")
	}
}

func TestOrdersAreNotCompleteWithoutMultipathd(t *testing.T) {
	m := newMachine(t)
	m.setFailed(m.addPathOfTheMap("sdb"), true)
	if m.repeatOrders(t.Context()) {
		t.Error("the orders count as given")
	}
}

func TestFailedPathsAreForgottenOnlyWhenTheyHaveGone(t *testing.T) {
	m := newMachine(t)
	m.setFailed(m.addDisk("sdb"), true)
	for range 50 {
		m.setFailed(m.addDisk("sdc"), true)
		m.Remove("block/sdc")
	}
	live := m.failedAndRunning()
	if !slices.Equal(live, []string{"sdb"}) || len(m.orders.failed) > 5 {
		t.Errorf("%d paths are failed, and the live ones are %q", len(m.orders.failed), live)
	}
}
