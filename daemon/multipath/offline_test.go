package multipath

import (
	"context"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// fakeDisks has the disk with this WWID behind every path.
type fakeDisks struct {
	m         *machine
	wwid      string
	err       error  // of SetRunning
	meanwhile func() // runs while a disk is being set running
}

func (f fakeDisks) SetRunning(_ context.Context, disk host.Disk) error {
	f.m.Put("block/"+disk.Name, files{"device/state": "running"})
	if f.meanwhile != nil {
		f.meanwhile()
	}
	return f.err
}

func (f fakeDisks) HasWWID(_ context.Context, _ host.Disk, wwid string) bool { return wwid == f.wwid }

func (m *machine) addOfflinePath(name string) host.Disk {
	disk := m.addPathOfTheMap(name)
	m.setFailed(disk, true)
	m.Put("block/"+name, files{"device/state": "offline"})
	return disk
}

func (m *machine) checkState(name, want string) {
	m.t.Helper()
	if got := sysfs.Text(m.Root, "block", name, "device/state"); got != want {
		m.t.Errorf("%s is %s, want %s", name, got, want)
	}
}

func TestFailedDisksGoOfflineBeforeAReconfigureIsOrdered(t *testing.T) {
	m := newMachine(t)
	failed, stray := m.addPathOfTheMap("sdb"), m.addDisk("sdd")
	m.addPathOfTheMap("sdc")
	m.Remove("block/sdd/holders/dm-3")
	m.setFailed(failed, true)
	m.setFailed(stray, true)
	m.serve(func(string) string {
		m.checkState("sdb", "offline")
		if m.orders.phase != ordering {
			t.Error("a failed disk could be set running before multipathd knows of the reconfigure")
		}
		return "ok"
	})

	m.check(m.beginReconfigure(t.Context()), "", "reconfigure")

	m.checkState("sdc", "running")
	m.checkState("sdd", "running")
}

func TestAFailedDiskRunsBeforeAReconfigureOnlyIfItIsConfirmed(t *testing.T) {
	const idle, configuring = "pid 10 idle (pending reconfigure)", "pid 10 configure"
	for name, c := range map[string]struct {
		replies                []string // to "show daemon"
		kernelWWID, targetWWID string
		wantState              string
		wantError              volume.Kind
	}{
		"the right disk":                 {[]string{idle, idle}, theMap.WWID, theMap.WWID, "running", ""},
		"a reconfigure that is starting": {[]string{idle, configuring, idle, idle}, theMap.WWID, theMap.WWID, "running", ""},
		"another disk":                   {[]string{idle, idle}, theMap.WWID, "another", "offline", volume.Unreachable},
		"a disk that was wrong before":   {nil, "another", theMap.WWID, "offline", volume.Unreachable},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			disk := m.addOfflinePath("sdb")
			disk.WWID = c.kernelWWID
			replies := append([]string{"ok"}, c.replies...)
			m.serve(func(string) (reply string) {
				m.checkState("sdb", "offline")
				reply, replies = replies[0], append(replies[1:], idle)
				return reply
			})
			m.check(m.beginReconfigure(t.Context()), "", "reconfigure")

			err := m.SetPathRunning(t.Context(), fakeDisks{m: m, wwid: c.targetWWID}, disk)

			m.check(err, c.wantError, slices.Repeat([]string{"show daemon"}, len(c.replies))...)
			m.checkState("sdb", c.wantState)
		})
	}
}

func TestAFailedDiskStaysOfflineDuringAReconfigure(t *testing.T) {
	m := newMachine(t)
	disk := m.addOfflinePath("sdb")
	ctx, cancel := context.WithCancel(t.Context())
	m.serve(func(command string) string {
		if command == "reconfigure" {
			return "ok"
		}
		cancel()
		return "pid 10 configure"
	})
	m.check(m.beginReconfigure(t.Context()), "", "reconfigure")
	disks := fakeDisks{m: m, wwid: theMap.WWID}

	m.check(m.SetPathRunning(ctx, disks, disk), volume.Unreachable, "show daemon")
	m.checkState("sdb", "offline")

	m.endReconfigure()
	m.check(m.SetPathRunning(t.Context(), disks, disk), "")
	m.checkState("sdb", "running")
}

func TestAnUnconfirmedDiskGoesOfflineAgainAfterItsCallerHasGivenUp(t *testing.T) {
	m := newMachine(t)
	disk := m.addOfflinePath("sdb")
	ctx, cancel := context.WithCancel(t.Context())

	m.check(m.runIfConfirmed(ctx, fakeDisks{m: m, meanwhile: cancel}, disk), volume.Unreachable)

	m.checkState("sdb", "offline")
}

func TestADiskThatTheKernelWasSlowToSetRunningGoesOfflineAgain(t *testing.T) {
	m := newMachine(t)
	disk := m.addOfflinePath("sdb")
	disks := fakeDisks{m: m, wwid: theMap.WWID, err: context.DeadlineExceeded}

	m.check(m.runIfConfirmed(t.Context(), disks, disk), volume.Unreachable)

	m.checkState("sdb", "offline")
}

func TestADiskThatHasTakenAFailedDisksNameStaysRunning(t *testing.T) {
	m := newMachine(t)
	disk := m.addOfflinePath("sdb")
	disk.Instance++

	m.check(m.runIfConfirmed(t.Context(), fakeDisks{m: m}, disk), volume.Unreachable)

	m.checkState("sdb", "running")
}

func TestOnlyFailedDisksWaitWhileAReconfigureIsOrdered(t *testing.T) {
	m := newMachine(t)
	failed, other := m.addOfflinePath("sdb"), m.addOfflinePath("sdc")
	m.setFailed(other, false)
	disks := fakeDisks{m: m, wwid: theMap.WWID}
	m.setPhase(ordering)

	m.check(m.SetPathRunning(t.Context(), disks, failed), volume.Unreachable)
	m.check(m.SetPathRunning(t.Context(), disks, other), "")

	m.checkState("sdb", "offline")
	m.checkState("sdc", "running")
}

func TestAFailedDiskDoesNotWaitForAMultipathdThatHasStopped(t *testing.T) {
	m := newMachine(t)
	disk := m.addOfflinePath("sdb")
	m.setPhase(ordered)

	m.check(m.SetPathRunning(t.Context(), fakeDisks{m: m, wwid: theMap.WWID}, disk), "")

	m.checkState("sdb", "running")
}

func TestOrdersAreRepeatedDuringASlowSetRunning(t *testing.T) {
	m := newMachine(t)
	m.addMap(0)
	m.serve(always("ok"))
	disk := m.addOfflinePath("sdb")
	disks := fakeDisks{m: m, meanwhile: func() { m.repeatOrders(t.Context()) }}

	m.check(m.SetPathRunning(t.Context(), disks, disk), "", "fail path sdb")
}
