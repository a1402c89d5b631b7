package scsi

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

type files = sysfstest.Files

var session = host.Session{ID: 2}

// machine has one session, and no disks at first.
type machine struct {
	*Disks
	sysfstest.Tree
	t                  *testing.T
	sessionDir, target string
}

func newMachine(t *testing.T) *machine {
	m := &machine{Tree: sysfstest.New(t), t: t}
	m.Disks = &Disks{sys: m.Root, udevData: m.Path("udev")}
	m.sessionDir, m.target = m.Session(session.ID, "iqn.db")
	return m
}

func (m *machine) add(lun int, peripheral byte, name string) string {
	dir := fmt.Sprintf("%s/2:0:0:%d", m.target, lun)
	m.Put(dir, files{"inquiry": string(peripheral), "state": "running\n", "vpd_pg83": string(page(naa6)), "delete": ""})
	if name != "" {
		m.Put(dir+"/block/"+name, files{"size": "2048\n", "ro": "0\n", "dev": "8:16\n", "diskseq": "9\n", "device": "-> ../.."})
		m.Put("block", files{name: "-> ../" + dir + "/block/" + name})
	}
	return dir
}

func (m *machine) disk(lun uint64) host.Disk {
	m.t.Helper()
	disk, err := m.Disk(session, lun)
	if disk == nil {
		m.t.Fatalf("no disk: %v", err)
	}
	return *disk
}

func TestDiskFromScanToMap(t *testing.T) {
	m := newMachine(t)
	dir := m.add(1, 0, "")
	want := host.Disk{Session: 2, LUN: 1, Instance: sysfs.Inode(m.Root, dir), State: host.DiskWaiting, WWID: wwid}
	check := func() {
		t.Helper()
		if got := m.disk(1); got != want {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
	check()

	m.add(1, 0, "sdb")
	m.Put("udev", files{"b8:16": "S:disk/by-diskseq/8\n"}) // an earlier disk's
	want.Name, want.Size, want.State = "sdb", 1<<20, host.DiskRunning
	check()

	m.Put("udev", files{"b8:16": "S:disk/by-diskseq/9\n"})
	m.Put(dir, files{"block/sdb/holders/dm-0/dm/uuid": "mpath-" + wwid + "\n", "state": "offline\n"})
	want.Settled, want.MapWWID, want.State = true, wwid, host.DiskOffline
	check()

	if got, _ := m.Claimants(wwid); len(got) != 1 || got[0].Disk != "sdb" || got[0].Target != "iqn.db" || got[0].Instance == 0 {
		t.Errorf("claimants: %+v", got)
	}
}

func TestScanDeletesOnlyTheNonDisksThatItBrought(t *testing.T) {
	const controller, tape = 0x0c, 0x01
	m := newMachine(t)
	theirs, ours := m.add(5, tape, ""), ""
	m.write = func(string, ...string) error {
		ours = m.add(0, controller, "")
		return nil
	}
	for _, lun := range []uint64{0, 5} {
		if err := m.Scan(t.Context(), session, lun, ""); volume.KindOf(err) != volume.NoSuchLun {
			t.Errorf("LUN %d: %v", lun, err)
		}
	}
	if sysfs.Text(m.Root, ours, "delete") != "1" || sysfs.Text(m.Root, theirs, "delete") != "" {
		t.Error("the wrong devices were deleted")
	}
	if has, err := m.HasDisks(session); has || err != nil {
		t.Errorf("HasDisks: %v, %v", has, err)
	}
}

func TestScanOfADyingSessionIsNoVerdictOnTheLUN(t *testing.T) {
	m := newMachine(t)
	m.write = func(string, ...string) error {
		m.Put(m.sessionDir, files{"state": "FAILED"})
		return nil
	}
	if err := m.Scan(t.Context(), session, 1, ""); volume.KindOf(err) != volume.Unreachable {
		t.Errorf("got %v", err)
	}
}

func TestDeleteWaitsForItsDiskAndSparesASuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		dir := m.add(1, 0, "")
		old := m.disk(1)
		if err := m.Delete(t.Context(), old); volume.KindOf(err) != volume.Timeout || sysfs.Text(m.Root, dir, "delete") != "1" {
			t.Errorf("while the disk stays: %v", err)
		}
		m.Remove(dir)
		m.add(1, 0, "")
		if err := m.Delete(t.Context(), old); err != nil {
			t.Error(err)
		}
		// As if it had been replaced between the look and the write.
		if err := writeTo(filepath.Join(m.Root, dir), old.Instance, "delete", "1"); err != nil || sysfs.Text(m.Root, dir, "delete") != "" {
			t.Errorf("the successor was deleted: %v", err)
		}
	})
}

func TestIdentifyDoesNotSpeakForASuccessor(t *testing.T) {
	m := newMachine(t)
	dir := m.add(1, 0, "sdb")
	disk := m.disk(1)
	m.open = func(string) (device, error) {
		m.Remove(dir)
		return &fakeTarget{page: page(naa6)}, nil
	}
	if got, err := m.Identify(t.Context(), disk); err == nil {
		t.Errorf("got %+v", got)
	}
}

func TestIdentifyEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.add(1, 0, "sdb")
		m.open = func(string) (device, error) {
			<-t.Context().Done()
			return nil, errGone
		}
		ctx, cancel := context.WithTimeout(t.Context(), commandLimit)
		defer cancel()
		if _, err := m.Identify(ctx, m.disk(1)); volume.KindOf(err) != volume.Timeout {
			t.Errorf("got %v", err)
		}
	})
}

func TestDisksOfASessionAndWhatElseItHas(t *testing.T) {
	const controller, tape = 0x0c, 0x01
	m := newMachine(t)
	m.add(0, controller, "")
	m.add(10, 0, "sdc")
	m.add(2, 0, "sdb")
	if disks, others, err := m.DisksOf(session); err != nil || others || !slices.Equal(disks, []host.Disk{m.disk(2), m.disk(10)}) {
		t.Errorf("got %+v, %t, %v", disks, others, err)
	}
	m.add(3, tape, "")
	if _, others, _ := m.DisksOf(session); !others {
		t.Error("the tape goes unseen")
	}
}
