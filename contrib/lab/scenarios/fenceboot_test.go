//go:build lab

package scenarios

import (
	"fmt"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// A host has three exclusive volumes, and loses power. It had lost "seized" before; "db" is taken while it is off;
// nobody wants "kept".
func TestFencingThroughAPowerLoss(t *testing.T) {
	s, u := begin(t)
	host, old, taker := u.rivals()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1, 2}})
	seized, db, kept := volumeOf("seized", target, 0), volumeOf("db", target, 1), volumeOf("kept", target, 2)
	seizedDisk, dbDisk, keptDisk := target.Disk(0), target.Disk(1), target.Disk(2)
	s.Defer(func() { old.restart("lund") })
	old.WriteFile("/etc/lund/volumes.d/kept.toml", fmt.Sprintf(
		"target = %q\nportals = [%q, %q]\nlun = %d\nexclusive = true\n", target.IQN, lab.Portal1, lab.Portal2, kept.lun), 0o644)
	old.Shell(`sync; systemctl reload lund`) // the last sync: lund must make its records durable itself
	seizedWriter := old.StartWriter(old.attach(seized, "--exclusive", "--persistent"))
	dbWriter := old.StartWriter(old.attach(db, "--exclusive", "--persistent"))
	old.waitHolds(seized, seizedDisk, 2)
	old.waitHolds(db, dbDisk, 2)
	keptKey := old.waitHolds(kept, keptDisk, 2).Holder

	t.Log("force evicts a live holder at once")
	acknowledged := seizedWriter.Stats()
	taker.promptly(seized.attachCommand(byForce...))
	content := seizedDisk.Checksum()
	taker.waitHolds(seized, seizedDisk, 2)
	old.waitFenced("seized")
	seizedDisk.CheckWrites(acknowledged)

	t.Log("fenced is final, even when the LUN is free")
	taker.detach("seized", "--release")
	taker.CheckClean(target)
	u.checkFree(seizedDisk)
	free := seizedDisk.Reservation()
	checkStillFenced := func() {
		t.Helper()
		old.Run("lunctl", "repair", "seized") // its answer does not matter, only what it does
		refused(t, old.tryAttach(seized, byForce...), "Fenced")
		equal(t, "the health", old.status("seized").Health, "fenced")
		equal(t, "the free LUN", diskState{seizedDisk.Reservation(), seizedDisk.Checksum()}, diskState{free, content})
	}
	checkStillFenced()
	old.restart("lund")
	old.waitFenced("seized")
	old.waitRefusals(seizedWriter, 10)
	checkStillFenced()

	t.Log("a dead host's volume is taken in one window, with every acknowledged write")
	dbWriter.WaitForProgress()
	acknowledged = dbWriter.Stats()
	host.PowerLoss()
	taker.checkChallenged(taker.tryAttach(db, ifDead...))
	dbDisk.CheckWrites(acknowledged)
	taker.waitHolds(db, dbDisk, 2)
	taker.CheckIO(db.device(), dbDisk)
	checkUntouched := u.snapshot(dbDisk)

	t.Log("the host comes back to the one volume that is still its own")
	host.Boot()
	s.Until("kept to be listed", func() bool { return old.Run("lunctl", "status", "kept", "--json").Code == 0 })
	old.waitFenced("db")
	refused(t, old.tryAttach(db, ifDead...), "Fenced")
	old.waitFenced("seized")
	checkStillFenced()

	t.Log("after a detach it may ask again")
	old.detach("db")
	refused(t, old.tryAttach(db, exclusive...), "Reserved", taker.named(dbDisk.Reservation().Holder))
	old.detach("seized")
	old.promptly(seized.attachCommand(exclusive...))
	old.waitHolds(seized, seizedDisk, 2)
	old.CheckIO(seized.device(), seizedDisk)

	// Its challenge of its own old key has run meanwhile.
	old.waitWhole(kept, keptDisk)
	if key := old.waitHolds(kept, keptDisk, 2).Holder; key == keptKey {
		t.Fatalf("kept still has the key %s of the last boot", key)
	}
	old.CheckIO(kept.device(), keptDisk)
	checkUntouched()
	taker.proveAndDetach(db, target)
}
