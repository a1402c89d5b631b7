package stack

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestRoutineChecksGiveWayToOtherPassesButNotForEver(t *testing.T) {
	const volumes, interval = 500, 30 * time.Second
	for name, c := range map[string]struct {
		busyWorkers int
		after       time.Duration
		least, most int
	}{
		"an idle host":           {0, interval, volumes, volumes},
		"a busy host":            {10 * passesAtOnce, 2 * interval, 1, volumes / 10},
		"a host that stays busy": {10 * passesAtOnce, (1 + maxCheckDelay) * interval, volumes, volumes},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, stop := context.WithCancel(t.Context())
				shared := &Shared{Ctx: ctx, Turns: NewTurns(), Settings: func() volume.Settings { return volume.Settings{CheckInterval: interval} }}
				var workers sync.WaitGroup
				defer workers.Wait()
				defer stop()
				for range c.busyWorkers {
					workers.Go(func() {
						for ctx.Err() == nil {
							shared.Turns.Run(ctx, func() { time.Sleep(stuckLimit / 2) })
						}
					})
				}
				checks := make([]routineChecks, volumes)
				for i := range checks {
					checks[i] = routineChecks{shared: shared, waker: NewWaker()}
					checks[i].schedule()
				}

				time.Sleep(c.after)
				synctest.Wait()

				due := 0
				for i := range checks {
					if checks[i].takeDue() {
						due++
					}
				}
				if due < c.least || due > c.most {
					t.Errorf("%d checks are due after %s, want %d to %d", due, c.after, c.least, c.most)
				}
			})
		})
	}
}
