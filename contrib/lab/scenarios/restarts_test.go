//go:build lab

package scenarios

import (
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestRestartsOfTheStackAreOrdinary(t *testing.T) {
	s, u := begin(t)
	target, other := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, visitor := volumeOf("db", target, 0), volumeOf("visitor", other, 0)
	writer := u.StartWriter(u.attachWhole(db))
	pid := u.daemonPID()
	// Debian starts this only on a host with sessions, and it logs them all out when it stops.
	s.Defer(func() { u.Must("systemctl", "stop", "open-iscsi") })
	u.Shell(`systemctl start open-iscsi; systemctl is-active open-iscsi`)

	for _, unit := range []string{"iscsid", "multipathd", "systemd-udevd", "open-iscsi"} {
		t.Log("restarting", unit)
		u.restart(unit)

		u.attach(visitor)
		other.Disk(0).Resize(other.Disk(0).Size + 1<<20)
		equal(t, "the size", u.number("lunctl", "resize", "visitor"), other.Disk(0).Size)
		u.detach("visitor")
		u.waitWhole(db, target.Disk(0))
		writer.WaitForProgress()
	}

	writer.Finish()
	equal(t, "lund's process", u.daemonPID(), pid)
	u.CheckClean(other)
	u.proveAndDetach(db, target)
}

func TestNodeRecordOfAnotherVersionDoesNoHarm(t *testing.T) {
	const foreign = "iqn.2026-01.org.example:foreign"
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	record := u.Shell(`iscsiadm -m node -T "$1" -p "$2" -o new >&2
		find "/etc/iscsi/nodes/$1" -type f -print -exec sed -i '2i node.session.from_the_future = 1' {} +`, foreign, lab.Portal1)
	before := u.ReadFile(record)

	u.attachWhole(db)
	u.proveAndDetach(db, target)

	equal(t, "the foreign record", u.ReadFile(record), before)
}
