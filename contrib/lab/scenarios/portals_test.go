//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestIPv6AndEqualSpellings(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal3, lab.Portal1v6, lab.Portal2v6}})
	db := volumeOf("db", target, 0).via(
		"2001:db8:1::1", "[2001:0DB8:1:0:0:0:0:1]:3260,1", "[2001:db8:2::1]", " 192.0.2.49 ", "192.0.2.49:3260")

	u.attach(db)

	u.waitFor("db", "healthy 3/3")
	equal(t, "sessions", u.sessionPortals(target.IQN), target.Portals)
	u.proveAndDetach(db, target)
}

func TestHostNamesAreNotNeededToDetach(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2v6}})
	db := volumeOf("db", target, 0).via("a.array.example", "b.array.example:3260")
	hosts := u.ReadFile("/etc/hosts")
	u.WriteFile("/etc/hosts", hosts+"192.0.2.17 a.array.example\n2001:db8:2::1 b.array.example\n", 0o644)

	u.attach(db)
	u.waitFor("db", "healthy 2/2")

	u.WriteFile("/etc/hosts", hosts, 0o644)
	u.restart("lund")
	u.proveAndDetach(db, target)
}

func TestDiscovery(t *testing.T) {
	s, u := begin(t)
	target, other := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2v6}})

	contains(t, "the targets found", u.Must("lunctl", "discover", lab.Portal1), target.IQN, other.IQN, lab.Portal3, lab.Portal2v6)
	var found []any
	decode(t, u.Must("lunctl", "discover", lab.Portal1, "--json"), &found)
	equal(t, "targets in JSON", len(found), 2)
	equal(t, "what discovery leaves", u.Leftovers(nil), nil)

	db := volumeOf("db", target, 0).via(lab.Portal1)
	u.attach(db, "--discover")
	u.waitFor("db", "healthy 3/3")
	equal(t, "sessions", u.sessionPortals(""), target.Portals)
	u.proveAndDetach(db, target)
}

func TestEachInterfaceIsAPath(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	s.Defer(func() { u.Must("iscsiadm", "-m", "iface", "-I", "storage-b", "-o", "delete") })
	u.Shell(`iscsiadm -m iface -I storage-b -o new
		iscsiadm -m iface -I storage-b -o update -n iface.net_ifacename -v net2`)
	iface := u.ReadFile(u.ISCSIDatabase() + "/ifaces/storage-b")

	u.attach(db, "--interface", "net1", "--interface", "storage-b")

	var interfaces []string
	for _, path := range u.waitFor("db", "healthy 2/2").Paths {
		interfaces = append(interfaces, path.Interface)
	}
	slices.Sort(interfaces)
	equal(t, "interfaces", interfaces, []string{"net1", "storage-b"})
	contains(t, "the connections", u.Must("ss", "--tcp", "--numeric", "dst", lab.Portal1), "%net1:", "%net2:")
	u.proveAndDetach(db, target)
	equal(t, "the administrator's iface", u.ReadFile(u.ISCSIDatabase()+"/ifaces/storage-b"), iface)
}

func TestInitiatorName(t *testing.T) {
	const tenant = "iqn.2026-01.org.example.host:tenant"
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}, Initiators: []string{tenant}})
	db, logs := volumeOf("db", target, 0), volumeOf("logs", target, 1)

	refused(t, u.tryAttach(db), "AuthenticationFailed")

	u.attachWhole(db, "--initiator-name", tenant)
	u.attachWhole(logs, "--initiator-name", tenant)
	equal(t, "who is logged in", target.LoggedIn(lab.Portal2), []string{tenant})
	equal(t, "sessions on the target", target.SessionCount(), 3)
	u.detach("db")
	u.proveAndDetach(logs, target)
}

func TestExtraPathsWithNamesOfTheirOwn(t *testing.T) {
	s, u := begin(t)
	portA := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	portB := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2}})
	disk := portA.Disk(0)
	portB.Map(5, disk)
	db := volumeOf("db", portA, 0)

	u.attach(db, "--extra-path", fmt.Sprintf("portal=%s,target=%s,lun=5", lab.Portal2, portB.IQN))

	u.waitFor("db", "healthy 2/2")
	equal(t, "paths in the map", len(u.Maps()[disk.WWID].Disks), 2)
	u.proveAndDetach(db, portA)
	u.CheckClean(portB)
}
