package engine_test

import (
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
