package udevhold

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/atomicfile"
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
	*Holds
	tree sysfstest.Tree
	t    *testing.T
}

func newMachine(t *testing.T) machine {
	tree := sysfstest.New(t)
	return machine{open(filepath.Join(t.TempDir(), "hints"), tree.Root), tree, t}
}

func (m machine) addDisk() {
	m.tree.Put(diskDir+"/block/sdb", sysfstest.Files{"uevent": "", "sdb1/uevent": ""})
}

// dropDisk keeps the inode in use, so that the next disk has another, as in sysfs.
func (m machine) dropDisk() {
	if err := os.Rename(m.tree.Path(diskDir), m.tree.Path(fmt.Sprint("gone", m.instanceAt(path)))); err != nil {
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

func (m machine) release(wwid string) {
	if err := m.Release(5, 1, m.instanceAt(path), wwid); err != nil {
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
		m.t.Fatalf("the files are %q, want %q", got, want)
	}
}

func (m machine) releasedFiles() map[string]string {
	return map[string]string{
		name: fmt.Sprintf(".LUND_SERIAL=%d\n", m.instanceAt(path)),
		name + "@naa.6001405d15c000000000000000000007": "",
	}
}

// waiter opens the hold file as lund-wait does, and returns whether that would now wait.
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
	m.has(nil)
	for _, device := range []string{"sdb", "sdb/sdb1"} {
		if sysfs.Text(m.tree.Path(diskDir), "block", device, "uevent") != "change" {
			m.t.Fatalf("udev was not told to look at %s again", device)
		}
	}
}

func TestADiskIsHeldFromBeforeTheScanUntilItIsReleased(t *testing.T) {
	m := newMachine(t)
	scanned := m.expect()
	m.PruneAll()
	waits := m.waiter()
	m.addDisk()
	scanned()
	instance := m.instanceAt(path)
	if err := m.Release(5, 1, instance+1, wwid); err != nil || !waits() || !m.Held(5, 1, instance) {
		t.Fatalf("the release of another disk let this one go (%v)", err)
	}
	m.has(map[string]string{name: ""})

	m.release(wwid)
	m.has(m.releasedFiles())
	if waits() || m.Held(5, 1, instance) {
		t.Fatal("it is still held")
	}
	m.expect()()
	m.has(m.releasedFiles())

	m.dropDisk()
	m.Prune(5, 1)
	m.has(nil)
}

func TestUdevWaitsNoLongerForADiskThatHasGone(t *testing.T) {
	m := newMachine(t)
	m.scan()
	waits := m.waiter()
	m.dropDisk()
	m.Prune(5, 1)
	if waits() {
		t.Fatal("it waits")
	}
	m.has(nil)
}

func TestAScanThatFindsNothingLeavesNothing(t *testing.T) {
	m := newMachine(t)
	m.expect()()
	m.has(nil)
}

func TestADiskThatWasThereIsNotHeld(t *testing.T) {
	m := newMachine(t)
	m.addDisk()
	m.scan()
	m.release(wwid)
	m.has(nil)
}

func TestTheDiskThatReplacesAPlaceholderIsHeld(t *testing.T) {
	m := newMachine(t)
	m.tree.Put(diskDir, sysfstest.Files{"inquiry": "\x3f"})
	scanned := m.expect()
	m.has(map[string]string{name: ""})
	if err := os.Rename(m.tree.Path(diskDir), m.tree.Path("placeholder")); err != nil {
		t.Fatal(err)
	}
	m.addDisk()
	scanned()
	if !m.Held(5, 1, m.instanceAt(path)) {
		t.Fatal("it was let go")
	}
}

func TestANewDiskDoesNotInheritTheIdentityOfTheLast(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.release(wwid)
	m.dropDisk()
	m.expect()
	m.has(map[string]string{name: ""})
}

func TestATargetsTextBecomesNoFileName(t *testing.T) {
	for _, odd := range []string{"3/../x", "3a\nb", "3a b", ""} {
		m := newMachine(t)
		m.scan()
		m.release(odd)
		m.has(map[string]string{name: fmt.Sprintf(".LUND_SERIAL=%d\n", m.instanceAt(path))})
	}
}

func TestAForgottenDiskIsGivenBack(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.release(wwid)
	m.Forget(5, 1)
	m.hasGivenTheDiskBack()
}

func TestTheNextProcessKeepsOnlyTheFilesOfTheSameDisk(t *testing.T) {
	m := newMachine(t)
	m.scan()
	m.release(wwid)
	open(m.dir, m.sys).PruneAll()
	m.has(m.releasedFiles())

	m.dropDisk()
	m.addDisk()
	open(m.dir, m.sys).PruneAll()
	m.hasGivenTheDiskBack()
}

func TestTheNextProcessDecidesAboutADiskThatACrashLeftHeld(t *testing.T) {
	m := newMachine(t)
	m.expect()
	m.addDisk()
	m.paths[address{5, 1}].unlock()
	if err := os.WriteFile(filepath.Join(m.dir, name+"@naa.1"), nil, 0o600); err != nil {
		t.Fatal(err)
	}

	m.Holds = open(m.dir, m.sys)
	m.PruneAll()
	if !m.waiter()() || !m.Held(5, 1, m.instanceAt(path)) {
		t.Fatal("it was let go")
	}
	m.release(wwid)
	m.has(m.releasedFiles())
}

func TestAnUpgradeKeepsAPathsFilesAndRemovesAllOthers(t *testing.T) {
	m := newMachine(t)
	m.scan()
	left := m.releasedFiles()
	left[name+"@naa.6001405d15c000000000000000000007"] = "ID_WWN=0x6001405d15c00000\n"
	kept := maps.Clone(left)
	left["mpath-"+wwid] = "DM_TYPE=scsi\n"
	left[".new"] = ""
	left[name+atomicfile.Partial] = ""
	for file, content := range left {
		err := os.WriteFile(filepath.Join(m.dir, file), []byte(content), 0o600)
		if err != nil {
			t.Fatal(err)
		}
	}

	m.Holds = open(m.dir, m.sys)
	m.PruneAll()

	m.has(kept)
	disturbed := sysfs.Text(m.tree.Path(diskDir), "block/sdb/uevent") != ""
	if disturbed || !m.IsPath(5, 1) || m.Held(5, 1, m.instanceAt(path)) {
		t.Fatal("the disk is no longer a released path")
	}
	m.dropDisk()
	m.Prune(5, 1)
	m.has(nil)
}
