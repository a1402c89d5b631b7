package hints

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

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

func (m machine) expect() (scanned func()) {
	scanned, err := m.Expect(path)
	if err != nil {
		m.t.Fatal(err)
	}
	return scanned
}

func (m machine) scan() {
	defer m.expect()()
	m.addDisk()
}

func (m machine) vouch(wwid string) {
	if err := m.Vouch(5, 1, m.serialAt(path), wwid); err != nil {
		m.t.Fatal(err)
	}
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

func (m machine) pathHint() map[string]string {
	return map[string]string{
		name: fmt.Sprintf(".LUND_SERIAL=%d\n", m.serialAt(path)),
		name + "@naa.6001405d15c000000000000000000007": "ID_WWN=0x6001405d15c00000\n",
	}
}

func (m machine) hasAll() {
	m.t.Helper()
	all := m.pathHint()
	all["mpath-"+wwid] = "DM_TYPE=scsi\nDM_SERIAL=" + wwid + "\nDM_WWN=0x6001405d15c000000000000000000007\n"
	m.has(all)
}

// waiter opens the hint as lund-wait does, and returns whether that would now wait.
func (m machine) waiter() func() bool {
	file, err := os.Open(filepath.Join(m.dir, name))
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { file.Close() })
	return func() bool { return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil }
}

func (m machine) hasGivenTheDiskBack() {
	m.t.Helper()
	if m.has(nil); sysfs.Text(m.tree.Path(diskDir), "block/sdb/uevent") != "change" {
		m.t.Fatal("udev was not told to look again")
	}
}

func TestADiskIsWithheldFromBeforeTheScanUntilItIsVouchedFor(t *testing.T) {
	m := newMachine(t)
	scanned := m.expect()
	m.PruneAll()
	waits := m.waiter()
	m.addDisk()
	scanned()
	serial := m.serialAt(path)
	if err := m.Vouch(5, 1, serial+1, wwid); err != nil || !waits() || !m.Withheld(5, 1, serial) {
		t.Fatalf("the word for another disk let this one go (%v)", err)
	}
	m.has(map[string]string{name: ""})

	m.vouch(wwid)
	if m.hasAll(); waits() || m.Withheld(5, 1, serial) {
		t.Fatal("it is still withheld")
	}
	m.expect()()
	m.hasAll()

	m.dropDisk()
	m.Prune(5, 1)
	m.has(nil)
}

func TestUdevWaitsNoLongerForADiskThatHasGone(t *testing.T) {
	m := newMachine(t)
	m.scan()
	waits := m.waiter()
	m.dropDisk()
	if m.Prune(5, 1); waits() {
		t.Fatal("it waits")
	}
	m.has(nil)
}

func TestAMapsHintIsShortLived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.scan()
		m.vouch(wwid)
		time.Sleep(2 * mapLife)
		m.has(m.pathHint())
	})
}

func TestAScanThatFindsNothingLeavesNothing(t *testing.T) {
	m := newMachine(t)
	m.expect()()
	m.has(nil)
}

func TestADiskThatWasThereGetsNoHint(t *testing.T) {
	m := newMachine(t)
	m.addDisk()
	m.scan()
	m.vouch(wwid)
	m.has(nil)
}

func TestTheDiskThatReplacesAPlaceholderIsWithheld(t *testing.T) {
	m := newMachine(t)
	m.tree.Put(diskDir, sysfstest.Files{"inquiry": "\x3f"})
	scanned := m.expect()
	m.has(map[string]string{name: ""})
	if err := os.Rename(m.tree.Path(diskDir), m.tree.Path("placeholder")); err != nil {
		t.Fatal(err)
	}
	m.addDisk()
	if scanned(); !m.Withheld(5, 1, m.serialAt(path)) {
		t.Fatal("it was let go")
	}
}

func TestANewDiskDoesNotInheritTheIdentityOfTheLast(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.vouch(wwid)
	m.dropDisk()
	m.expect()
	m.has(map[string]string{name: ""})
}

func TestATargetsTextBecomesNeitherPathNorProperty(t *testing.T) {
	for _, odd := range []string{"3/../x", "1a\nDEVLINKS=b", "1a b"} {
		m := newMachine(t)
		m.scan()
		m.vouch(odd)
		m.has(map[string]string{name: fmt.Sprintf(".LUND_SERIAL=%d\n", m.serialAt(path))})
	}
	for _, c := range []struct {
		vendor, serial string
		plain          bool
	}{{"A B     ", " 7\x00", true}, {"A\nTAGS=x", "7", false}, {"A B     ", "7/8", false}, {"A B     ", "", false}} {
		m := newMachine(t)
		m.tree.Put(diskDir, sysfstest.Files{"inquiry": "\x00\x00\x06\x02[\x98\x10\x02" + c.vendor + "MODEL           1.0 ", "vpd_pg80": "\x00\x80\x00\x02" + c.serial})
		got := pathProperties(m.tree.Path(diskDir), wwid)
		whole := strings.Contains(got, "\nID_VENDOR=A_B\n") && strings.Contains(got, `ID_VENDOR_ENC=A\x20B\x20`) && strings.Contains(got, "\nID_SCSI_SERIAL=7\n")
		if c.plain && !whole || !c.plain && got != "ID_WWN=0x6001405d15c00000\n" {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func TestAForgottenDiskIsGivenBack(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.vouch(wwid)
	m.Forget(5, 1)
	m.hasGivenTheDiskBack()
}

func TestTheNextProcessKeepsOnlyTheHintsOfTheSameDisk(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.vouch(wwid)
	open(m.dir, m.sys).PruneAll()
	m.has(m.pathHint())

	m.dropDisk()
	m.addDisk()
	open(m.dir, m.sys).PruneAll()
	m.hasGivenTheDiskBack()
}

func TestTheNextProcessDecidesAboutADiskThatACrashLeftWithheld(t *testing.T) {
	m := newMachine(t)
	m.expect()
	m.addDisk()
	m.paths[place{5, 1}].unlock()
	if err := m.write(name+"@naa.1", "ID_WWN=0x1\n"); err != nil {
		t.Fatal(err)
	}

	m.Hints = open(m.dir, m.sys)
	if m.PruneAll(); !m.waiter()() || !m.Withheld(5, 1, m.serialAt(path)) {
		t.Fatal("it was let go")
	}
	m.vouch(wwid)
	m.hasAll()
}
