package stack

import (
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
		time.Sleep(turnLimit)
		synctest.Wait()
		if begun.Load() != passesAtOnce+1 {
			t.Error("the last pass still waits for those that are stuck")
		}
	})
}
