//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// workload is an exclusive volume with a writer.
type workload struct {
	volume
	disk   *lab.Disk
	key    lab.Key
	writer *lab.Writer
	// The writer's figures when it lost the array.
	acknowledged lab.WriterStats
}

// startWorkloads attaches LUNs 0 and 1 while the third portal is stopped, so that both have a path to repair.
func (r rival) startWorkloads(target *lab.Target) (db, logs *workload) {
	r.t.Helper()
	target.StopPortal(lab.Portal3)
	start := func(name string, lun int) *workload {
		w := &workload{volume: volumeOf(name, target, lun), disk: target.Disk(lun)}
		r.attach(w.volume, exclusive...)
		w.key = r.waitHolds(w.volume, w.disk, 2).Holder
		w.writer = r.StartWriter(w.device())
		return w
	}
	return start("db", 0), start("logs", 1)
}

// cutInMidWrite cuts every link, and waits until each writer has a write on its way.
func (r rival) cutInMidWrite(workloads ...*workload) {
	r.t.Helper()
	r.everyLink(lab.Link.Cut)
	for _, w := range workloads {
		before := w.writer.Stats().LongestStall
		r.scene.Until("a write to hang", func() bool {
			w.acknowledged = w.writer.Stats()
			return w.acknowledged.LongestStall > max(before, time.Second)
		})
	}
}

// giveUp follows a host that has come back too late, until it has detached.
func (r rival) giveUp(target *lab.Target, workloads ...*workload) {
	r.t.Helper()
	for _, w := range workloads {
		r.waitFenced(w.name)
	}
	r.Run("lunctl", "repair") // its answer does not matter, only what it does
	for _, w := range workloads {
		r.waitRefusals(w.writer, 50) // together, longer than a retry interval
	}
	for _, w := range workloads {
		equal(r.t, "the health of "+w.name, r.status(w.name).Health, "fenced")
		w.writer.Stop()
		r.detach(w.name)
		w.disk.CheckWrites(w.acknowledged)
	}
	r.WaitClean(target)
}

func TestFencingAFrozenHolderLandsNoWrite(t *testing.T) {
	s, u := begin(t)
	host, old, taker := u.rivals()
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	db, logs := old.startWorkloads(target)

	// The cut only keeps the writes from ending. They are sent again as the host wakes.
	old.cutInMidWrite(db, logs)
	host.Freeze()
	old.everyLink(lab.Link.Heal)
	target.StartPortal(lab.Portal3)

	takeDB, takeLogs := taker.Start(db.attachCommand(ifDead...)...), taker.Start(logs.attachCommand(ifDead...)...)
	taker.checkChallenged(takeDB.Wait())
	taker.checkChallenged(takeLogs.Wait())
	taker.waitHolds(db.volume, db.disk, 3)
	taker.CheckIO(db.device(), db.disk)
	taker.detach("logs") // so nobody defends this one
	taker.checkParked(logs.disk)
	checkUntouched := u.snapshot(db.disk, logs.disk)

	host.Thaw()

	old.giveUp(target, db, logs)
	checkUntouched()
	taker.proveAndDetach(db.volume, target)
}

func TestFencingAHolderThatIsCutOffLandsNoWrite(t *testing.T) {
	s, u := begin(t)
	_, old, taker := u.rivals()
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	db, logs := old.startWorkloads(target)
	fence := func(expected string) []string {
		return db.lunCommand("fence", "--lun", fmt.Sprint(logs.lun), "--expected-holder", expected)
	}

	t.Log("a holder that defends is not fenced")
	taker.turnedAway(target, fence(old.hostID), "lund host "+old.hostID[:4])
	for _, w := range []*workload{db, logs} {
		equal(t, "the key of "+w.name, old.waitHolds(w.volume, w.disk, 2).Holder, w.key)
	}

	old.cutInMidWrite(db, logs)
	target.StartPortal(lab.Portal3)

	t.Log("nor is a dead one that was not expected")
	stranger := strings.Repeat("ab", 16)
	taker.turnedAway(target, fence(stranger), "lund host "+old.hostID[:4])
	equal(t, "the holders", []lab.Key{db.disk.Reservation().Holder, logs.disk.Reservation().Holder}, []lab.Key{db.key, logs.key})

	t.Log("the expected one loses both LUNs in one window")
	taker.checkChallenged(taker.Run(fence(old.hostID)...))
	taker.WaitClean(target)
	taker.checkParked(db.disk)
	taker.checkParked(logs.disk)
	taker.promptly(db.attachCommand(exclusive...))
	taker.waitHolds(db.volume, db.disk, 3)
	checkUntouched := u.snapshot(db.disk, logs.disk)

	old.everyLink(lab.Link.Heal)

	old.giveUp(target, db, logs)
	checkUntouched()

	t.Log("a parked LUN is closed to plain writers until it is released")
	refused(t, taker.tryAttach(logs.volume), "Reserved")
	taker.Must(logs.lunCommand("release")...)
	u.checkFree(logs.disk)
	taker.CheckIO(taker.attach(logs.volume), logs.disk)
	taker.detach("logs")
	taker.proveAndDetach(db.volume, target)
}

// The first LUN's key waits for the second LUN, long enough for the holder to remove it.
func TestFencingByForceOutlastsTheHoldersDefence(t *testing.T) {
	s, u := begin(t)
	_, old, taker := u.rivals()
	near, far := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}}), s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2}})
	command := []string{"busctl", "--timeout=120", "call", busName, managerPath, busName + ".Manager", "Fence", "aa{sv}a{sv}", "2"}
	for name, target := range map[string]*lab.Target{"near": near, "far": far} {
		v := volumeOf(name, target, 0)
		old.attach(v, exclusive...)
		old.waitHolds(v, target.Disk(0), 1)
		command = append(command, "3", "target", "s", target.IQN, "portals", "as", "1", target.Portals[0], "lun", "t", "0")
	}
	before := near.Disk(0).Reservation()
	taker.Link(2).Cut()

	fence := taker.StartCommand(lab.Command{Args: append(command, "1", "force", "b", "true")})
	s.Until("a key to be registered", func() bool { return near.Disk(0).Reservation().Generation != before.Generation })
	s.Until("the holder to remove it", func() bool { return slices.Equal(near.Disk(0).Reservation().Keys, before.Keys) })
	taker.Link(2).Heal()

	succeeded(t, fence.Wait())
	taker.checkParked(near.Disk(0))
	taker.checkParked(far.Disk(0))
	old.waitFenced("near")
	old.waitFenced("far")
}
