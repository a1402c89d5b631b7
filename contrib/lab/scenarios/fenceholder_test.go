//go:build lab

package scenarios

import (
	"slices"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// race has two hosts ask at once for a LUN whose holder is dead.
func race(v volume, a, b rival) (winner, loser rival) {
	a.t.Helper()
	first, second := a.Start(v.attachCommand(ifDead...)...), b.Start(v.attachCommand(ifDead...)...)
	won, lost := first.Wait(), second.Wait()
	winner, loser = a, b
	if won.Code != 0 {
		winner, loser, won, lost = b, a, lost, won
	}
	winner.checkChallenged(won)
	refused(a.t, lost, "Reserved")
	return winner, loser
}

func TestFencingHasOneWinnerWhoIsNeverEvicted(t *testing.T) {
	const deadHost = lab.Key(0x6c4<<52 | 0xdead<<35 | 1)
	s, u := begin(t)
	_, second, main := u.rivals()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	u.reserveAndLeave(target, u.diskByHand(db), deadHost)

	holder, other := race(db, main, second)

	other.WaitClean(target)
	key := holder.waitHolds(db, disk, 2).Holder
	holder.checkBarrier(db, disk)
	writer := holder.StartWriter(db.device())

	t.Log("the other host may read, and no more")
	other.turnedAway(target, db.attachCommand(exclusive...), holder.named(key))
	other.turnedAway(target, db.attachCommand(), holder.named(key))
	other.turnedAway(target, db.lunCommand("release"), holder.named(key))
	read := other.Must("dd", "if="+other.attach(db, "--read-only"), "iflag=direct", "bs=4096", "count=1")
	contains(t, "what the reader sees", read, writer.Stats().Stamp)
	other.detach("db")

	t.Log("it challenges again and again")
	other.turnedAway(target, db.attachCommand(ifDead...), holder.named(key))
	s.Defer(func() { holder.restart("lund") })
	const pid = "$(systemctl show --property=MainPID --value lund | grep -vx 0)"
	// lund is away until the challenger's key is listed, so that a new process has to answer.
	for _, absence := range []struct{ begin, end string }{
		{"systemctl stop lund", "systemctl start lund"},
		{"kill -STOP " + pid, "kill -KILL " + pid},
	} {
		t.Log(absence.end)
		holder.Shell(absence.begin)
		challenge := other.Start(db.attachCommand(ifDead...)...)
		s.Until("the challenger's key", func() bool {
			return slices.ContainsFunc(disk.Reservation().Keys, func(k lab.Key) bool { return other.made(k, false) })
		})
		writer.WaitForProgress()
		holder.Shell(absence.end)

		refused(t, challenge.Wait(), "Reserved", holder.named(key))
		other.WaitClean(target)
		equal(t, "the holder's key", holder.waitHolds(db, disk, 2).Holder, key)
	}
	written := writer.Finish()

	t.Log("a clean handover needs no takeover, and no wait")
	holder.detach("db")
	holder.CheckClean(target)
	holder.checkParked(disk)
	other.promptly(db.attachCommand(exclusive...))
	other.waitHolds(db, disk, 2)
	disk.CheckWrites(written)
	other.proveAndDetach(db, target)
	other.checkParked(disk)
}
