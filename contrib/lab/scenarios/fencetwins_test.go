//go:build lab

package scenarios

import (
	"strconv"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// The HostIds of these two machine ids begin with the same four digits.
const (
	machineID          = "e3591aa6d3a9a1eb278a3570c48c1bee"
	collidingMachineID = "04b9f5124b059da51d46916bfec1fe31"
)

// withMachineID restarts lund with another machine id until the end of the scene. Only lund sees
// it, since the journal is filed under the real one.
func (u user) withMachineID(id string) rival {
	u.t.Helper()
	file := "/etc/machine-id." + id
	u.WriteFile(file, id+"\n", 0o444)
	u.amendUnit("[Service]\nBindReadOnlyPaths=" + file + ":/etc/machine-id\n")
	return u.asRival()
}

func TestFencingSparesASilentHolderWhoseIDCollides(t *testing.T) {
	checkSilentHolderIsSpared(t, collidingMachineID)
}

func TestFencingSparesASilentHolderWhoseIDIsCloned(t *testing.T) {
	checkSilentHolderIsSpared(t, machineID)
}

// checkSilentHolderIsSpared has host a write to a LUN with its lund stopped, while host b asks for it.
func checkSilentHolderIsSpared(t *testing.T, machineIDOfB string) {
	t.Helper()
	s, u := begin(t)
	_, second := u.onSecondHost()
	a, b := u.withMachineID(machineID), second.withMachineID(machineIDOfB)
	cloned := machineIDOfB == machineID
	equal(t, "the first digits of the HostIds", b.hostID[:4], a.hostID[:4])
	equal(t, "whether the HostIds are the same", b.hostID == a.hostID, cloned)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	writer := a.StartWriter(a.attach(db, exclusive...))
	a.waitHolds(db, disk, 1)
	a.stop("lund")
	held := disk.Reservation()

	b.turnedAway(target, db.attachCommand(exclusive...), a.named(held.Holder))
	if !cloned {
		b.turnedAway(target, db.lunCommand("fence", "--expected-holder", b.hostID), "not by the expected host")
	}

	equal(t, "the reservation", disk.Reservation(), held)
	writer.WaitForProgress()
	written := writer.Finish()

	t.Log("a caller that names the holder still evicts it")
	succeeded(t, b.Run(db.lunCommand("fence", "--force", "--expected-holder", a.hostID)...))
	b.WaitClean(target)
	b.promptly(db.attachCommand(exclusive...))
	key := b.waitHolds(db, disk, 1).Holder
	a.restart("lund")
	a.waitFenced("db")
	equal(t, "the holder, as the evicted host names it", a.status("db").Holder, b.named(key))
	disk.CheckWrites(written)
	a.detach("db")
	b.proveAndDetach(db, target)
}

// An earlier release's key has the first four digits of its HostId, and then only random bits.
func TestFencingSharesALUNWithAnEarlierRelease(t *testing.T) {
	s, u := begin(t)
	r := u.asRival()
	prefix, err := strconv.ParseUint(r.hostID[:4], 16, 16)
	if err != nil {
		t.Fatal(err)
	}
	key := lab.Key(0x6c4<<52 | prefix<<35 | 0x123456789)
	holderID := r.hostID[:4] + "0123456789abcdef0123456789ab"
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	u.reserveAndLeave(target, u.diskByHand(db), key)
	checkUntouched := u.snapshot(disk)

	u.turnedAway(target, db.attachCommand(exclusive...), r.named(key))
	checkUntouched()

	u.checkChallenged(u.Run(db.lunCommand("fence", "--expected-holder", holderID)...))
	u.WaitClean(target)
	r.checkParked(disk)
	u.promptly(db.attachCommand(exclusive...))
	r.waitHolds(db, disk, 1) // this reads the key as the earlier release does
	u.proveAndDetach(db, target)
}
