//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/records"

	"github.com/lund-storage/lund/contrib/lab"
)

const recordDir = "/var/lib/lund/volumes/"

// crashDuring runs a command, kills lund as soon as a shell condition holds, and waits for systemd to bring it back.
func (u user) crashDuring(command []string, condition string) {
	u.t.Helper()
	pid := u.daemonPID()
	// Only builtins, so that the kill follows the step closely.
	killer := u.Start("sh", "-c", `any() { [ -e "$1" ]; }; echo ready; until `+condition+`; do :; done; kill -KILL "$0"`, pid)
	killer.WaitForOutput("ready")
	call := u.Start(command...)
	succeeded(u.t, killer.Wait())
	call.Wait() // its outcome depends on the moment
	u.scene.Until("a new lund", func() bool {
		unit := u.Must("systemctl", "show", "--property=MainPID,SubState", "lund") + "\n"
		return strings.Contains(unit, "SubState=running") && !strings.Contains(unit, "MainPID="+pid+"\n")
	})
}

func TestKilledLundFinishesWhatItBegan(t *testing.T) {
	const (
		record  = "any " + recordDir + "db.json"
		session = "any /sys/class/iscsi_session/*"
		disk    = "any /sys/block/sd*"
		dm      = "any /sys/block/dm-*"
	)
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)

	for _, after := range []struct{ made, removed string }{{record, session}, {session, disk}, {disk, dm}, {dm, "any " + db.device()}} {
		t.Logf("killing lund at %q, and at not %q", after.made, after.removed)
		u.crashDuring(db.attachCommand(), after.made)
		u.waitWhole(db, target.Disk(0))
		u.CheckIO(db.device(), target.Disk(0))

		u.crashDuring([]string{"lunctl", "detach", "db"}, "! "+after.removed)
		u.WaitClean(target)
	}
}

func TestKilledLundFinishesAnUpdateUnderIO(t *testing.T) {
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{}), s.NewStallingPortal(lab.Portal3)
	db := volumeOf("db", target, 0).via(lab.Portal1, lab.Portal2)
	writer := u.StartWriter(u.attachWhole(db))

	u.crashDuring([]string{"lunctl", "update", "db", "--portal", lab.Portal2, "--portal", slow.Portal},
		`{ set -- /sys/class/iscsi_session/*; [ $# -gt 2 ]; }`)
	writer.WaitForProgress()
	equal(t, "logins on the old portal, while the new one does not work", len(target.LoggedIn(lab.Portal1)), 1)
	slow.Release()

	u.waitPortals(target, lab.Portal2, slow.Portal)
	u.waitWhole(db, target.Disk(0))
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestUnreadableRecordsSpareTheirDevicesAndTheOthers(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1, 2}})
	torn, newer, sound := volumeOf("torn", target, 0), volumeOf("newer", target, 1), volumeOf("sound", target, 2)
	u.attachAtOnce([]volume{torn, newer, sound})
	writers := []*lab.Writer{u.StartWriter(torn.device()), u.StartWriter(newer.device())}
	sessions := u.SessionIDs(target.IQN)
	setFormat := func(n string) {
		u.Shell(`[ ! -e "$1" ] || sed -i -E "s/\"format\": *[0-9]+/\"format\": $2/" "$1"`, recordDir+"newer.json", n)
	}

	u.stop("lund")
	u.Must("truncate", "--size=40", recordDir+"torn.json")
	s.Defer(func() { setFormat(fmt.Sprint(records.Format)) })
	setFormat("99")
	future := u.ReadFile(recordDir + "newer.json")
	u.restart("lund")

	got := u.status("torn")
	equal(t, "the damaged volume", got.State+" "+got.Health, "dormant failed")
	contains(t, "its reason", got.Reason, "/var/lib/lund/damaged/")
	equal(t, "records set aside", len(u.Glob("/var/lib/lund/damaged/*")), 1)
	refused(t, u.Run("lunctl", "detach", "torn"), "Failed", "damaged")
	refused(t, u.tryAttach(newer), "Unsupported")
	refused(t, u.Run("lunctl", "detach", "newer", "--force"), "Unsupported")
	equal(t, "the newer record", u.ReadFile(recordDir+"newer.json"), future)
	u.waitHealthy("sound")
	u.detach("sound")

	u.attachWhole(torn)
	equal(t, "records set aside", len(u.Glob("/var/lib/lund/damaged/*")), 0)
	setFormat(fmt.Sprint(records.Format))
	u.restart("lund")
	u.waitHealthy("newer")

	for _, writer := range writers {
		writer.Finish()
	}
	equal(t, "sessions", u.SessionIDs(target.IQN), sessions)
	u.detach("newer")
	u.proveAndDetach(torn, target)
}

func TestFullStateDiskFailsACallBeforeTheHostIsTouched(t *testing.T) {
	const filler = stateDirectory + "/filler"
	s, u := begin(t)
	target, slow := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}}), s.NewStallingPortal(lab.Portal1)
	db := volumeOf("db", target, 0)
	u.useSmallStateDisk()
	u.attachWhole(db)
	u.waitRideOut("db", "120s") // the last thing that an attach adds to the host
	before := u.Leftovers(target)

	contains(t, "filling the disk", u.Run("cp", "/dev/zero", filler).Stderr, "No space")

	refused(t, u.tryAttach(volumeOf("more", target, 1).via(slow.Portal)), "Failed", "no space")
	refused(t, u.Run("lunctl", "update", "db", "--portal", slow.Portal), "Failed", "no space")
	equal(t, "connections to the new portal", slow.Connections(), 0)
	equal(t, "things on the host", u.Leftovers(target), before)
	equal(t, "volumes", len(u.list()), 1)

	u.RemoveFile(filler)
	u.proveAndDetach(db, target)
}
