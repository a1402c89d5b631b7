//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestBusctlAttachesAndDetaches(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{IQN: "iqn.2026-01.org.example:db", Portals: []string{lab.Portal1, lab.Portal2}})

	reply := u.Shell(`busctl call org.lund.iscsi1 /org/lund/iscsi1 org.lund.iscsi1.Manager \
		Attach 'ssasta{sv}' db iqn.2026-01.org.example:db 2 192.0.2.17 192.0.2.33 0 0`)
	contains(t, "the reply", reply, `os "/org/lund/iscsi1/`, `"/dev/lund/db"`)
	u.CheckIO("/dev/lund/db", target.Disk(0))

	u.waitFor("db", "healthy 2/2")
	dm := u.Maps()[target.Disk(0).WWID]
	equal(t, "the device", u.Must("realpath", "/dev/lund/db"), dm.Device)
	equal(t, "paths in the map", len(dm.Disks), 2)

	u.Must(busctl("Detach", "sa{sv}", "db", "0")...)
	u.CheckClean(target)
}

func TestThreePortals(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1, 2}})
	db, disk := volumeOf("db", target, 1), target.Disk(1)

	u.attach(db, "--min-paths", "3", "--label", "pod=web-0")

	got := u.status("db")
	equal(t, "list", u.list(), []status{got})
	equal(t, "sessions", u.sessionPortals(target.IQN), target.Portals)
	equal(t, "sessions on the target", target.SessionCount(), 3)
	var paths []pathStatus
	for i, session := range u.Sessions(target.IQN) {
		equal(t, "disks of a session, with only one LUN scanned", len(session.Disks), 1)
		paths = append(paths, pathStatus{
			Portal: session.Portal, CurrentPortal: session.Portal, Interface: got.Paths[i].Interface, State: "up", Disk: session.Disks[1],
		})
	}
	equal(t, "status", got, status{
		Name: "db", Target: target.IQN, LUN: 1, Portals: target.Portals, Labels: map[string]string{"pod": "web-0"},
		WWID: disk.WWID, Device: db.device(), Size: disk.Size,
		State: "attached", Health: "healthy", PathsUp: 3, PathsWanted: 3, Paths: paths, Keys: []string{},
	})
	contains(t, "status for people", u.Must("lunctl", "status", "db"), "healthy", disk.WWID, lab.Portal3)
	equal(t, "the map has a friendly name", strings.HasPrefix(u.Maps()[disk.WWID].Name, "mpath"), s.FriendlyNames())

	u.proveAndDetach(db, target)
}

func TestRedirectingPortal(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	group := target.NewRedirect(lab.Portal3)
	db := volumeOf("db", target, 0).via(group, lab.Portal2)

	u.attachWhole(db)

	current := map[string]string{}
	for _, path := range u.status("db").Paths {
		current[path.Portal] = path.CurrentPortal
	}
	equal(t, "where the portals lead", current, map[string]string{group: lab.Portal3, lab.Portal2: lab.Portal2})
	equal(t, "sessions on the target", target.SessionCount(), 2)
	u.proveAndDetach(db, target)
}

func TestTgtTarget(t *testing.T) {
	s, u := begin(t)
	target := s.NewTgtTarget()

	device := u.attachWhole(volume{"db", target.IQN, target.Portals, target.LUN})

	equal(t, "paths in the map", len(u.Maps()[target.Disk.WWID].Disks), 3)
	u.CheckIO(device, target.Disk)
	u.detach("db")
	u.CheckClean(target)
}

func TestRepeatedAttachChangesNothing(t *testing.T) {
	s, u := begin(t)
	target, other := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}}), s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via(lab.Portal1, lab.Portal2)
	writer := u.StartWriter(u.attachWhole(db))
	before, sessions := u.status("db"), u.SessionIDs("")

	u.attach(db)
	u.attach(db.via(lab.Portal2, lab.Portal1))
	refused(t, u.tryAttach(volumeOf("db", other, 0)), "Conflict")
	refused(t, u.tryAttach(volumeOf("db", target, 1)), "Conflict")
	refused(t, u.tryAttach(db, "--read-only"), "Conflict")
	refused(t, u.tryAttach(db, "--wwid", target.Disk(1).WWID), "Conflict")
	refused(t, u.tryAttach(volumeOf("alias", target, 0)), "Conflict", "db")

	equal(t, "volumes", u.list(), []status{before})
	equal(t, "sessions", u.SessionIDs(""), sessions)
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestEveryFindMultipathsValueGivesAMap(t *testing.T) {
	for _, value := range []string{"strict", "no", "yes", "greedy", "smart"} {
		t.Run(value, func(t *testing.T) {
			s, u := begin(t)
			s.Defer(func() { u.restart("multipathd") })
			u.WriteFile("/etc/multipath.conf", fmt.Sprintf("defaults {\n\tfind_multipaths %s\n}\n", value), 0o644)
			u.restart("multipathd")

			for _, portals := range [][]string{{lab.Portal1}, {lab.Portal1, lab.Portal2}} {
				target := s.NewTarget(lab.TargetSpec{Portals: portals})
				db := volumeOf("db", target, 0)
				u.attachWhole(db)

				dm := u.Maps()[target.Disk(0).WWID]
				equal(t, "the device", u.Must("realpath", db.device()), dm.Device)
				equal(t, "paths in the map", len(dm.Disks), len(portals))
				u.proveAndDetach(db, target)
			}
		})
	}
}

func TestWithoutMultipathd(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.stopWithSocket("multipathd")

	refused(t, u.tryAttach(db), "HostNotReady", "multipathd")
	u.CheckClean(target)

	device := u.attach(db.via(lab.Portal1))
	equal(t, "the device", u.Must("realpath", device), "/dev/"+u.Sessions(target.IQN)[0].Disks[0])
	u.proveAndDetach(db, target)
}

func TestWWIDOptionRefusesAnotherDisk(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	db := volumeOf("db", target, 0)

	refused(t, u.tryAttach(db, "--wwid", target.Disk(1).WWID), "WrongDisk", target.Disk(0).WWID)
	u.CheckClean(target)

	u.attach(db, "--wwid", target.Disk(0).WWID)
	u.proveAndDetach(db, target)
}

func TestReadOnlyIsEnforcedOnTheDevice(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	u.Shell(`printf precious | dd of="$1" conv=notrunc`, disk.File)
	before := disk.Checksum()

	device := u.attachWhole(db, "--read-only")

	equal(t, "read_only", u.status("db").ReadOnly, true)
	equal(t, "content", u.Must("head", "--bytes=8", device), "precious")
	if r := u.Run("dd", "if=/dev/zero", "of="+device, "bs=4096", "count=1", "oflag=direct"); r.Code == 0 {
		t.Fatalf("a write went through: %v", r)
	}
	u.detach("db")
	equal(t, "the disk's checksum", disk.Checksum(), before)

	// Nothing of it lingers for the next attach.
	u.attach(db)
	u.proveAndDetach(db, target)
}

func TestAwkwardNameStaysAName(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("../pvc-"+strings.Repeat("x/", 120), target, 0)

	device := u.Must(db.attachCommand()...)

	if file, ok := strings.CutPrefix(device, "/dev/lund/"); !ok || strings.Contains(file, "/") {
		t.Fatalf("the device is %s", device)
	}
	equal(t, "the name", u.list()[0].Name, db.name)
	u.CheckIO(device, target.Disk(0))
	u.detach(db.name)
	u.CheckClean(target)
}
