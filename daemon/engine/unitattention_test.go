package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// withoutChecks tells a story of a volume with three paths, which no routine check helps.
func withoutChecks(t *testing.T, story func(w *world, unitAttention func())) {
	inWorld(t, func(w *world) {
		w.configure(func(s *volume.Settings) { s.CheckInterval = 24 * time.Hour })
		w.attach(spec(0, p1, p2, p3))
		w.settle()
		session := w.diskAt(p2, 0).Session
		story(w, func() { w.Emit(host.Event{Kind: host.LUNsChanged, Session: session}) })
	})
}

func TestAUnitAttentionWithNoNewsCostsOneQuestionAndNoPass(t *testing.T) {
	withoutChecks(t, func(w *world, unitAttention func()) {
		passes, questions := w.looks.Load(), w.Count("Identify")
		for range 10 {
			unitAttention()
			time.Sleep(time.Second)
		}
		w.check(w.looks.Load() == passes, "%d passes", w.looks.Load()-passes)
		w.check(w.Count("Identify") == questions+10, "%d questions", w.Count("Identify")-questions)
	})
}

func TestNewsOnOneSessionHasEveryPathAsked(t *testing.T) {
	for health, lun := range map[volume.Health]hosttest.LUN{volume.HealthFailed: disk(7), volume.Down: {}} {
		withoutChecks(t, func(w *world, unitAttention func()) {
			w.SetLUN(iqn, 0, lun)
			unitAttention()
			w.becomes(time.Second, "v0", health, 0)
		})
	}
}

func TestAUnitAttentionDuringAQuestionBringsAnother(t *testing.T) {
	withoutChecks(t, func(w *world, unitAttention func()) {
		questions := w.Count("Identify")
		unitAttention()
		w.status("v0") // the question is on its way
		unitAttention()
		time.Sleep(time.Second)
		w.check(w.Count("Identify") == questions+2, "%d questions", w.Count("Identify")-questions)
	})
}

func (h recorded) HasWWID(ctx context.Context, disk host.Disk, wwid string) bool {
	if h.w.failsToRead("a WWID in time") {
		<-ctx.Done()
	}
	return h.Process.HasWWID(ctx, disk, wwid)
}

func TestQuestionsThatHangDelayASessionsVolumesOnlyOnce(t *testing.T) {
	const volumes = 10
	withoutChecks(t, func(w *world, unitAttention func()) {
		for lun := uint64(1); lun < volumes; lun++ {
			w.SetLUN(iqn, lun, disk(lun))
			w.attach(spec(lun, p1, p2, p3))
		}
		w.settle()
		w.locked(func() { w.unreadableLook = "a WWID in time" })
		for lun := range uint64(volumes) {
			w.SetLUN(iqn, lun, disk(lun+100))
		}
		unitAttention()
		time.Sleep(4 * time.Second)
		w.check(len(w.Astray()) == 0, "%v still lead to other disks", w.Astray())
	})
}

func TestChecksThatFindNothingGoOn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.settle()
		const rounds = 20
		looks, questions := w.looks.Load(), w.Count("Identify")
		time.Sleep(rounds * w.settings.CheckInterval)
		looks, questions = w.looks.Load()-looks, w.Count("Identify")-questions
		w.check(looks == rounds && questions == 2*rounds, "%d looks at the host and %d questions in %d intervals", looks, questions, rounds)
	})
}

func TestACheckDoesNotDropARescanThatIsPausing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.configure(func(s *volume.Settings) { s.RetryInterval = time.Hour })
		w.attach(spec(0, p1, p2))
		w.Lag("Rescan", time.Hour)
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		time.Sleep(10 * time.Minute)
		w.Lag("Rescan", 0)
		time.Sleep(2 * time.Hour)
		w.check(w.status("v0").Size == 2*gib, "it has %d bytes", w.status("v0").Size)
	})
}

func TestAUnitAttentionEndsTheWaitForAMissingLUN(t *testing.T) {
	withoutChecks(t, func(w *world, unitAttention func()) {
		w.configure(func(s *volume.Settings) { s.RetryInterval = time.Hour })
		w.SetLUN(iqn, 0, hosttest.LUN{}, p1)
		w.Emit(host.Event{Kind: host.LUNsChanged, Session: w.diskAt(p1, 0).Session})
		w.becomes(time.Second, "v0", volume.Degraded, 2)
		time.Sleep(time.Minute) // past the quick tries

		w.SetLUN(iqn, 0, disk(0), p1)
		unitAttention()
		w.becomes(2*time.Second, "v0", volume.Healthy, 3)
	})
}

func TestAQuestionThatGetsNoAnswerPassesToTheOtherPaths(t *testing.T) {
	for name, fault := range map[string]func(*world){
		"refused": func(w *world) { w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(7).WWID, Size: gib, Nameless: true}, p2) },
		"dropped": func(w *world) { w.SetPortal(p2, array.Refusing) },
	} {
		withoutChecks(t, func(w *world, unitAttention func()) {
			w.SetLUN(iqn, 0, disk(7))
			unitAttention()
			w.status("v0") // the question is on its way
			fault(w)
			time.Sleep(10 * time.Second)
			w.SetLUN(iqn, 0, disk(7), p2)
			w.SetPortal(p2, array.Serving)
			time.Sleep(time.Minute)
			w.check(len(w.Astray()) == 0, "%s: %v still lead to the other disk", name, w.Astray())
		})
	}
}
