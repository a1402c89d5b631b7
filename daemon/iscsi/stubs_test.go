package iscsi

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/sysfs"
)

func TestStubsFollowLundsSessionsAndSpareOtherFiles(t *testing.T) {
	m := newMachine(t)
	m.Put(m.addSession(1, target, "192.0.2.1"), files{"ifacename": "lund"})
	m.Put(m.addSession(2, target, "192.0.2.2"), files{"ifacename": "storage0"})
	m.Put("etc/ifaces", files{"lund-000000000000": stubMark, "lund-111111111111": "# by hand\n", "eth1": ""})
	if err := m.SyncStubs(); err != nil {
		t.Fatal(err)
	}
	names, _ := sysfs.List(m.Path("etc/ifaces"))
	slices.Sort(names)
	if !slices.Equal(names, []string{"eth1", "lund", "lund-111111111111"}) {
		t.Errorf("got %v", names)
	}
	if stub, _ := os.ReadFile(m.Path("etc/ifaces/lund")); strings.Contains(string(stub), keyTransport) {
		t.Errorf("discovery would bind to this:\n%s", stub)
	}
}
