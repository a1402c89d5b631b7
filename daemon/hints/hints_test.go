package hints

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
)

const (
	wwid    = "36001405d15c000000000000000000007"
	name    = "session5-3:0:0:1"
	diskDir = "class/iscsi_session/session5/device/target3:0:0/3:0:0:1"
)

var path = Path{Session: 5, Host: 3, LUN: 1}

type machine struct {
	*Hints
	tree sysfstest.Tree
	t    *testing.T
}

func newMachine(t *testing.T) machine {
	tree := sysfstest.New(t)
	return machine{open(filepath.Join(t.TempDir(), "hints"), tree.Root), tree, t}
}

func (m machine) addDisk() { m.tree.Put(diskDir+"/block/sdb", sysfstest.Files{"uevent": ""}) }

// dropDisk keeps the inode in use, so that the next disk has another, as in sysfs.
func (m machine) dropDisk() {
	if err := os.Rename(m.tree.Path(diskDir), m.tree.Path(fmt.Sprint("gone", m.serialAt(path)))); err != nil {
		m.t.Fatal(err)
	}
}

func (m machine) scan(wwid string) {
	scanned := m.Expect(path)
	m.addDisk()
	scanned(wwid)
}

func (m machine) has(want map[string]string) {
	m.t.Helper()
	got := map[string]string{}
	entries, _ := os.ReadDir(m.dir)
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(m.dir, entry.Name()))
		got[entry.Name()] = string(data)
	}
	if !maps.Equal(got, want) {
		m.t.Fatalf("the hints are %q, want %q", got, want)
	}
}

func (m machine) hasAll() {
	m.t.Helper()
	m.has(map[string]string{
		name:            fmt.Sprintf(".LUND_SERIAL=%d\n.LUND_WWID=%s\nID_WWN=0x6001405d15c00000\n", m.serialAt(path), wwid),
		"mpath-" + wwid: "DM_TYPE=scsi\nDM_SERIAL=" + wwid + "\nDM_WWN=0x6001405d15c000000000000000000007\n",
	})
}

func (m machine) hasGivenTheDiskBack() {
	m.t.Helper()
	if m.has(nil); sysfs.Text(m.tree.Path(diskDir), "block/sdb/uevent") != "change" {
		m.t.Fatal("udev was not told to look again")
	}
}

func TestHintsLastFromBeforeTheScanUntilTheDiskHasGone(t *testing.T) {
	m := newMachine(t)
	notice := func() { m.Notice(5, 1, func() string { return wwid }) }
	scanned := m.Expect(path)
	m.PruneAll()
	m.has(map[string]string{name: ""})

	m.addDisk()
	notice()
	m.hasAll()
	scanned(wwid)
	m.Expect(path)(wwid)
	m.hasAll()

	m.dropDisk()
	notice()
	m.has(nil)
}

func TestAScanThatFindsNothingLeavesNothing(t *testing.T) {
	m := newMachine(t)
	m.Expect(path)("")
	m.has(nil)
}

func TestADiskThatWasThereGetsNoHint(t *testing.T) {
	m := newMachine(t)
	m.addDisk()
	m.scan(wwid)
	m.has(nil)
}

func TestANewDiskDoesNotInheritTheIdentityOfTheLast(t *testing.T) {
	m := newMachine(t)
	m.scan(wwid)
	m.dropDisk()
	m.Expect(path)
	m.has(map[string]string{name: ""})
}

func TestATargetsTextBecomesNeitherPathNorProperty(t *testing.T) {
	for _, odd := range []string{"3/../x", "1a\nDEVLINKS=b", "1a b"} {
		m := newMachine(t)
		m.scan(odd)
		m.has(map[string]string{name: fmt.Sprintf(".LUND_SERIAL=%d\n.LUND_WWID=\n", m.serialAt(path))})
	}
}

func TestAForgottenDiskIsGivenBack(t *testing.T) {
	m := newMachine(t)
	m.scan(wwid)
	m.Forget(5, 1)
	m.hasGivenTheDiskBack()
}

func TestTheNextProcessKeepsOnlyTheHintsOfTheSameDisk(t *testing.T) {
	m := newMachine(t)
	m.scan(wwid)
	open(m.dir, m.sys).PruneAll()
	m.hasAll()

	m.dropDisk()
	m.addDisk()
	open(m.dir, m.sys).PruneAll()
	m.hasGivenTheDiskBack()
}

func TestAHintFromBeforeACrashedScanIsNobodys(t *testing.T) {
	m := newMachine(t)
	m.Expect(path)
	m.addDisk()
	open(m.dir, m.sys).PruneAll()
	m.hasGivenTheDiskBack()
}
