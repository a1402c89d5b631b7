package stack

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestFewPassesRunAtOnceAndStuckOnesGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		turns, stuck := NewTurns(), make(chan struct{})
		defer close(stuck)
		for range passesAtOnce + 1 {
			go turns.Run(t.Context(), func() {
				begun.Add(1)
				<-stuck
			})
		}

		synctest.Wait()
		if begun.Load() != passesAtOnce {
			t.Errorf("%d passes have begun at once, want %d", begun.Load(), passesAtOnce)
		}
		time.Sleep(stuckLimit)
		synctest.Wait()
		if begun.Load() != passesAtOnce+1 {
			t.Error("the last pass still waits for those that are stuck")
		}
	})
}

func TestSlowPassesKeepTheirTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		var passes sync.WaitGroup
		turns := NewTurns()
		pass := func(length time.Duration) {
			if running.Add(1) > passesAtOnce {
				t.Error("more passes run than there are turns")
			}
			time.Sleep(length)
			running.Add(-1)
		}
		passes.Go(func() { turns.Run(t.Context(), func() { pass(5 * stuckLimit) }) })
		synctest.Wait()
		for range 20 * passesAtOnce {
			passes.Go(func() { turns.Run(t.Context(), func() { pass(stuckLimit / 3) }) })
		}
		passes.Wait()
	})
}
