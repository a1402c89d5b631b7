//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// waitPortals waits until the host has one session on each of the portals, and no other with the target.
func (u user) waitPortals(target *lab.Target, portals ...string) {
	u.t.Helper()
	u.scene.Eventually(fmt.Sprint("sessions on ", portals), func() error {
		if got := u.sessionPortals(target.IQN); !slices.Equal(got, portals) {
			return fmt.Errorf("they are on %v", got)
		}
		return nil
	})
}

func TestPortalsMoveUnderIO(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via(lab.Portal1, lab.Portal2)
	writer := u.StartWriter(u.attachWhole(db))
	before := u.SessionIDs(target.IQN)
	move := []string{"lunctl", "update", "db", "--portal", lab.Portal2, "--portal", lab.Portal3}

	target.StopPortal(lab.Portal3)
	refused(t, u.Run(move...), "Unreachable", "192.0.2.49")
	equal(t, "portals after a failed move", u.status("db").Portals, db.portals)
	equal(t, "sessions after a failed move", u.SessionIDs(target.IQN), before)

	target.StartPortal(lab.Portal3)
	u.Must(move...)
	// An orchestrator repeats the attach with the addresses that it has always had.
	u.Must(busctl("Attach", "ssasta{sv}", "db", target.IQN, "2", lab.Portal1, lab.Portal2, "0", "1", "keep_existing", "b", "true")...)

	moved := []string{lab.Portal2, lab.Portal3}
	equal(t, "portals", u.status("db").Portals, moved)
	equal(t, "sessions", u.sessionPortals(target.IQN), moved)
	equal(t, "the session that stays", u.SessionIDs(target.IQN)[0], before[1])
	u.waitWhole(db, target.Disk(0))
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestCredentialsRotateUnderIO(t *testing.T) {
	s, u := begin(t)
	old, fresh := lab.CHAP{User: "old", Secret: "last-years-secret"}, lab.CHAP{User: "fresh", Secret: "this-years-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1}, CHAP: old})
	db, logs := volumeOf("db", target, 0), volumeOf("logs", target, 1)
	dbWriter := u.StartWriter(u.attachWhole(db, u.chapFlags(old)...))
	logsWriter := u.StartWriter(u.attachWhole(logs, u.chapFlags(old)...))
	before := u.SessionIDs(target.IQN)
	rotate := append([]string{"lunctl", "update", "db"}, u.chapFlags(fresh)...)

	refused(t, u.Run(rotate...), "AuthenticationFailed")
	equal(t, "sessions after a rotation that came too early", u.SessionIDs(target.IQN), before)

	target.SetCHAP(fresh)
	u.Must(rotate...)
	u.waitPortals(target, target.Portals...)

	// Only a new login shows which secret a session has.
	u.restart("lund")
	stopPortals(target)
	u.waitOutage("logs", "I/O is held")
	startPortals(target)
	u.waitWhole(db, target.Disk(0))
	u.waitWhole(logs, target.Disk(1))
	dbWriter.Finish()
	logsWriter.Finish()
	u.detach("db")
	u.proveAndDetach(logs, target)
}

func TestPortalReplacementMovesEveryVolume(t *testing.T) {
	s, u := begin(t)
	first, second := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{})
	db, logs := volumeOf("db", first, 0).via(lab.Portal1, lab.Portal2), volumeOf("logs", second, 0).via(lab.Portal1)
	dbWriter, logsWriter := u.StartWriter(u.attachWhole(db)), u.StartWriter(u.attachWhole(logs))

	s.Defer(func() { u.restart("lund") })
	u.WriteFile(configFile, "[portal_replacements]\n\"192.0.2.17\" = \"192.0.2.49\"\n", 0o644)
	u.Must("systemctl", "reload", "lund")

	u.waitPortals(first, lab.Portal2, lab.Portal3)
	u.waitPortals(second, lab.Portal3)
	dbWriter.Finish()
	logsWriter.Finish()
	u.proveAndDetach(db, first)
	u.proveAndDetach(logs, second)

	u.attach(logs)
	equal(t, "sessions of a later attach", u.sessionPortals(second.IQN), []string{lab.Portal3})
	u.proveAndDetach(logs, second)
}
