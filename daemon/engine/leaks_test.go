package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

func (w *world) leaks() (ids []string) {
	w.t.Helper()
	leaks, err := w.lund.Inventory().Leaks(context.Background(), time.Minute)
	w.ok(err)
	for _, leak := range leaks {
		ids = append(ids, leak.ID)
	}
	return ids
}

func (w *world) leaking(kinds string) {
	w.t.Helper()
	var got []string
	for _, id := range w.leaks() {
		got = append(got, string(volume.Leak{ID: id}.Kind()))
	}
	w.check(strings.Join(got, " ") == kinds, "the leaks are %v, want %s", w.leaks(), kinds)
}

func (w *world) removeLeaks(ids ...string) error {
	_, err := w.lund.Inventory().RemoveLeaks(context.Background(), ids, time.Minute)
	return err
}

func (w *world) sessionID(i int) string { return fmt.Sprint("session:", w.sessions()[i]) }

func TestLeaksGoOneByOneOrAllAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(1, p3))
		w.settle()
		before := w.Contents()
		w.leaking("")
		w.AdminRecord(iqn, p1)
		w.AdminRecord(iqn, p3)
		w.byHand(p1, p2)
		w.AdminGivesUp()
		w.leaking("map disk disk session session node node")
		all := w.leaks()

		w.fails(w.removeLeaks(all[5]), volume.Busy, w.sessionID(1), "name that too")
		w.ok(w.removeLeaks(w.sessionID(1)))
		w.leaking("map disk session node node")
		removed, err := w.lund.Inventory().RemoveLeaks(context.Background(), all[1:3], time.Minute)
		w.check(err == nil && slices.Equal(removed, []string{all[0], all[2]}), "removed %v: %v", removed, err)
		w.leaking("session node node")
		w.ok(w.removeLeaks(all...))

		w.holds(before)
		w.becomes(0, "v1", volume.Healthy, 1)
	})
}

func TestWhatIsInUseIsNoLeakAndStopsTheWholeRemoval(t *testing.T) {
	for words, use := range map[string]func(*world){
		"a database": func(w *world) { w.Use(w.mapByHand(), "a database") },
		"not iSCSI": func(w *world) {
			w.mapByHand()
			w.AddFibreChannelPath(disk(0).WWID)
		},
		"ZFS":             func(w *world) { w.Claim(w.diskAt(p1, 0).Name) },
		`volume "v0"`:     func(w *world) { w.attach(spec(0, p1)) },
		"a volume needs":  func(w *world) { w.awaitMissingLUN() },
		"that is no disk": func(w *world) { w.AddTape(w.sessions()[0]) },
	} {
		t.Run(words, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.AdminRecord(iqn, p1)
				w.AdminLogin(iqn, p1, 0)
				w.AdminLogin(iqn, p2)
				time.Sleep(time.Second)
				listed := w.leaks()
				use(w)
				w.settleDown()
				before := w.Contents()

				w.check(!slices.Contains(w.leaks(), w.sessionID(0)) && !slices.Contains(w.leaks(), listed[3]), "the leaks are %v", w.leaks())
				w.fails(w.removeLeaks(listed[:3]...), volume.Busy, words, "nothing was removed")
				w.fails(w.removeLeaks(listed[3]), volume.Busy, words, "nothing was removed") // the node record
				w.holds(before)
			})
		})
	}
}

func (w *world) settleDown() { time.Sleep(time.Minute) }

func TestDiskThatComesIntoUseDuringARemovalStays(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AdminLogin(iqn, p1, 0, 1)
		time.Sleep(time.Second)
		late := w.diskAt(p1, 1).Name
		w.locked(func() {
			w.killAt = func([]string) bool {
				w.Use(late, "a latecomer")
				return false
			}
		})
		w.fails(w.removeLeaks(w.sessionID(0)), volume.Busy, "a latecomer")
		w.check(w.diskAt(p1, 1).Name == late, "the host has %v", w.Contents())
	})
}

func TestAttachDuringARemovalLosesNothing(t *testing.T) {
	for delay := time.Duration(0); delay < 150*time.Millisecond; delay += 4 * time.Millisecond {
		for lun := range uint64(2) {
			inWorld(t, func(w *world) {
				w.byHand(p1)
				w.AdminGivesUp()
				removal := w.meanwhile(func() error { return w.removeLeaks(w.sessionID(0)) })
				time.Sleep(delay)
				err := w.try(spec(lun, p1), atLeast(1))
				for _, err := range []error{err, <-removal} {
					w.check(err == nil || volume.KindOf(err) == volume.Busy || volume.KindOf(err) == volume.Conflict, "after %s: %v", delay, err)
				}
				w.settleDown()
				if err == nil {
					path := w.becomes(0, spec(lun).Name, volume.Healthy, 1).Paths[0]
					w.check(path.LastError == "" && w.Count("Scan") <= 1, "after %s, LUN %d took %d scans: %+v", delay, lun, w.Count("Scan"), path)
				}
			})
		}
	}
}

func TestVolumeWithAnUnreadableRecordIsNoLeak(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.restartUnableToRead(records.Unreadable{File: "v0", Newer: true})
		w.leaking("")
		w.fails(w.adopt("db", disk(0).WWID), volume.Unsupported, "lund's own")

		w.unreadable = nil
		w.restart()
		w.leaking("map disk session")
		w.ok(w.removeLeaks(w.sessionID(0)))
		w.check(len(w.sessions()) == 0 && w.mapOf(0) == nil, "the host has %v", w.Contents())
	})
}

func TestBadLeakIDs(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, ids := range [][]string{nil, {"sdb"}, {"disk:"}, {"lun:3"}} {
			w.fails(w.removeLeaks(ids...), volume.InvalidArgs)
		}
		w.ok(w.removeLeaks("node:../../etc/passwd", "disk:sda"))
	})
}
