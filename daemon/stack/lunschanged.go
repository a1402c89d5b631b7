package stack

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
)

// A target that reports a change of its LUNs does not say which, and does so for every LUN that it maps.
// So the volumes of that session are screened one after another, and only those that may be affected get a pass.

// roundTimeout bounds how long a volume waits for those before it. The rest then all get their pass.
const roundTimeout = 2 * time.Second

// screenSoon needs the lock. A report that comes during a round brings another round.
func (e *Events) screenSoon(session int) {
	_, isRunning := e.screensDue[session]
	e.screensDue[session] = true
	if isRunning {
		return
	}
	e.start(func() {
		for wakers := e.nextRound(session); len(wakers) > 0; wakers = e.nextRound(session) {
			e.screen(session, wakers)
		}
	})
}

func (e *Events) nextRound(session int) []*Waker {
	e.mu.Lock()
	defer e.mu.Unlock()
	wakers := e.exact[layer.Topic{Kind: host.SessionChanged, Session: session}]
	if !e.screensDue[session] || len(wakers) == 0 {
		delete(e.screensDue, session)
		return nil
	}
	e.screensDue[session] = false
	return slices.Collect(maps.Keys(wakers))
}

func (e *Events) screen(session int, wakers []*Waker) {
	ctx, cancel := context.WithTimeout(e.life, roundTimeout)
	defer cancel()
	for _, w := range wakers {
		isUnaffected := false
		screen := w.screen.Load()
		if screen != nil && ctx.Err() == nil {
			_ = reconcile.Contain(func() error { // after a panic the volume gets its pass
				isUnaffected = (*screen)(ctx, session)
				return nil
			})
		}
		if !isUnaffected {
			w.Wake(layer.Recheck | layer.Retry)
		}
	}
}
