package engine_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestADetachWaitsForAPathThatIsOnItsWayBack(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1)
		s.CHAP = oldCHAP
		w.attach(s)
		w.SetPortal(p1, array.Silent)
		w.becomes(time.Minute, "v0", volume.Down, 0)
		took := timed(func() { w.fails(w.detach("v0"), volume.Unreachable) })
		w.check(took < 10*time.Second, "it waited %s for an array that is silent", took)

		// The portal takes connections, but not yet iscsid's login.
		w.SetCHAP(iqn, newCHAP)
		w.SetPortal(p1, array.Serving)
		w.fails(w.detach("v0"), volume.Unreachable, "stays attached")
		detached := w.meanwhile(func() error { return w.detach("v0") })
		time.Sleep(20 * time.Second)
		w.SetCHAP(iqn, oldCHAP)
		w.ok(<-detached)
		w.clean()
	})
}

func TestAnOldWriteErrorIsLoggedAndDoesNotStopADetach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.LoseWrites()
		w.ok(w.detach("v0"))
		w.check(strings.Contains(w.journal(), "earlier writes"), "the loss is not in the journal")
		w.clean()
	})
}

// failToReadRecord restarts lund, which cannot read v0's record until mend is called.
func (w *world) failToReadRecord() (mend func()) {
	var saved []byte
	w.locked(func() { saved = w.records["v0"] })
	w.restartUnableToRead(records.Unreadable{File: "v0", Path: "v0.json", ReadFailed: true, Err: errors.New("input/output error")})
	return func() { w.locked(func() { w.records["v0"], w.unreadable = saved, nil }) }
}

func TestARecordThatCouldNotBeReadIsTakenUpLater(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		mend := w.failToReadRecord()
		w.check(w.status("v0").Health == volume.HealthFailed, "got %+v", w.status("v0"))
		w.fails(w.try(spec(0, p1), atLeast(1)), volume.Failed, "input/output error")
		w.fails(w.detach("v0"), volume.Failed, "input/output error")

		mend()
		got := w.becomes(w.settings.RetryInterval+time.Second, "v0", volume.Healthy, 2)
		w.check(len(got.Mounts) == 1, "got %+v", got)
		w.ok(w.unmount("/a"))
		w.ok(w.detach("v0"))
		w.clean()
	})
}

func TestTheDiskOfAnUnreadRecordGetsNoSecondName(t *testing.T) {
	inWorld(t, func(w *world) {
		s := exclusive(0, p1, p2)
		w.attach(s)
		mend := w.failToReadRecord()
		s.Name = "other"
		w.fails(w.try(s, taking(volume.IfDead)), volume.Busy, "whose record is not loaded")
		mend()
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
		w.writes()
	})
}

func TestARecordThatIsReadLateLeavesItsDiskToTheVolumeThatHasIt(t *testing.T) {
	inWorld(t, func(w *world) {
		s := exclusive(0, p1, p2)
		w.attach(s)
		w.kill()
		w.Reboot()
		mend := w.failToReadRecord()
		s.Name = "z"
		w.ok(w.try(s, taking(volume.IfDead)))
		mend()
		for _, event := range []func(){func() {}, w.restart} {
			event()
			w.settle()
			w.check(strings.Contains(w.status("v0").Reason, "already volume"), "got %+v", w.status("v0"))
			w.becomes(0, "z", volume.Healthy, 2)
			w.writes()
		}
		w.ok(w.force("v0"))
		w.writes()
		w.ok(w.detach("z"))
		w.clean()
	})
}

func TestForceForgetsARecordThatCannotBeRead(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.failToReadRecord()
		w.ok(w.force("v0"))
		w.check(len(w.lund.Volumes()) == 0, "still listed: %+v", w.lund.Volumes())
	})
}

func TestOfTwoRecordsForOneDiskThePersistentOneReturnsAtBoot(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1, p2)
		w.attach(s)
		w.kill()
		w.Reboot()
		mend := w.failToReadRecord()
		s.Name, s.Persistent = "z", true
		w.ok(w.try(s, atLeast(1)))
		mend()

		w.powerCut()
		w.settle()

		w.check(w.status("z").Health == volume.Healthy, "got %+v", w.status("z"))
	})
}
