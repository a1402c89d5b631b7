package hints

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
)

const wwid = "36001405d15c000000000000000000007"

var path = Path{Session: 5, Host: 3, LUN: 1}

type machine struct {
	*Hints
	t *testing.T
}

func newMachine(t *testing.T) machine {
	return machine{open(filepath.Join(t.TempDir(), "hints"), t.TempDir()), t}
}

func (m machine) setDisk(present bool) {
	dir := filepath.Join(m.sys, "class/iscsi_session/session5/device/target3:0:0/3:0:0:1")
	err := os.MkdirAll(dir, 0o700)
	if !present {
		err = os.Remove(dir)
	}
	if err != nil {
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

var (
	expected = map[string]string{"session5-3:0:0:1": ""}
	known    = map[string]string{
		"session5-3:0:0:1": ".LUND_WWID=" + wwid + "\nID_WWN=0x6001405d15c00000\n",
		"mpath-" + wwid:    "DM_TYPE=scsi\nDM_SERIAL=" + wwid + "\nDM_WWN=0x6001405d15c000000000000000000007\n",
	}
)

func (m machine) scan(wwid string) {
	scanned := m.Expect(path)
	m.setDisk(true)
	scanned(wwid)
}

func TestHintsLastFromBeforeTheScanUntilTheDiskHasGone(t *testing.T) {
	m := newMachine(t)
	scanned := m.Expect(path)
	m.PruneAll()
	m.has(expected)

	m.setDisk(true)
	notice := func() { m.Notice(5, 1, func() string { return wwid }) }
	notice()
	m.has(known)
	scanned(wwid)
	notice()
	m.has(known)

	m.setDisk(false)
	notice()
	m.has(nil)
}

func TestAScanThatFindsNothingLeavesNothing(t *testing.T) {
	m := newMachine(t)
	m.Expect(path)("")
	m.has(nil)
}

func TestANewDiskDoesNotInheritTheIdentityOfTheLast(t *testing.T) {
	m := newMachine(t)
	m.scan(wwid)
	m.setDisk(false)
	m.Expect(path)
	m.has(expected)
}

func TestATargetsTextBecomesNeitherPathNorProperty(t *testing.T) {
	for _, odd := range []string{"3/../x", "1a\nDEVLINKS=b", "1a b"} {
		m := newMachine(t)
		m.scan(odd)
		m.has(expected)
	}
}

func TestTheNextProcessRemovesWhatHasGoneMeanwhile(t *testing.T) {
	m := newMachine(t)
	m.scan(wwid)
	open(m.dir, m.sys).PruneAll()
	m.has(known)

	m.setDisk(false)
	open(m.dir, m.sys).PruneAll()
	m.has(nil)
}
