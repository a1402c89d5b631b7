package scsi

import (
	"testing"

	"github.com/lund-storage/lund/daemon/host"
)

// addSettled adds a disk that is in a map, and has it remembered.
func (m *machine) addSettled(lun int, name string) (dir string, disk host.Disk) {
	m.t.Helper()
	dir = m.add(lun, 0, name)
	m.Put("udev", files{"b8:16": "S:disk/by-diskseq/9\n"})
	m.Put(dir, files{"block/" + name + "/holders/dm-0/dm/uuid": "mpath-" + wwid + "\n"})
	disk = m.disk(uint64(lun))
	if _, ok := m.known.get(session.ID, disk.LUN); !ok {
		m.t.Fatalf("%+v is not remembered", disk)
	}
	return dir, disk
}

func TestARememberedDiskIsNotTakenForItsSuccessor(t *testing.T) {
	m := newMachine(t)
	dir, old := m.addSettled(1, "sdb")
	m.Remove(dir)
	m.Remove("block/sdb")
	m.add(1, 0, "sdb")
	m.Put(dir, files{"block/sdb/diskseq": "10\n"})
	if got := m.disk(1); got.Instance == old.Instance || got.Settled {
		t.Errorf("got %+v after %+v", got, old)
	}
}

func TestARememberedDiskShowsWhatChanges(t *testing.T) {
	m := newMachine(t)
	dir, want := m.addSettled(1, "sdb")
	m.Put(dir, files{"state": "offline\n", "vpd_pg83": "", "block/sdb/size": "4096\n", "block/sdb/ro": "1\n"})
	m.Remove(dir, "block/sdb/holders")
	want.State, want.WWID, want.Size, want.ReadOnly, want.MapWWID = host.DiskOffline, "", 2<<20, true, ""
	if got := m.disk(1); got != want {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestDisksThatHaveGoneAreForgotten(t *testing.T) {
	m := newMachine(t)
	for lun := range 50 {
		dir, _ := m.addSettled(lun, "sdb")
		m.Remove(dir)
		m.Remove("block/sdb")
	}
	if n := len(m.known.disks); n > 3 {
		t.Errorf("%d disks are remembered", n)
	}
}
