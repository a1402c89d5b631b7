package main

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/volume"
)

// notify tells systemd, if it is listening. If the message is lost, systemd's own timeouts act.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

func feedWatchdog(ctx context.Context, volumes *engine.Engine, log *slog.Logger) {
	limit, err := systemd.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	for tick := time.Tick(limit / 4); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if err := volumes.Alive(); err != nil {
			log.Error("not feeding the watchdog", "error", err)
		} else {
			notify(systemd.SdNotifyWatchdog)
		}
	}
}

// statusLine is what "systemctl status lund" shows.
type statusLine struct {
	wake    chan struct{}
	trouble atomic.Pointer[string] // follows the volumes; set before keep runs
}

func newStatusLine() *statusLine { return &statusLine{wake: make(chan struct{}, 1)} }

func (s *statusLine) changed() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *statusLine) setTrouble(text string) {
	s.trouble.Store(&text)
	s.changed()
}

func (s *statusLine) keep(ctx context.Context, volumes *engine.Engine) {
	for shown := ""; ; {
		line := volume.Summary(volumes.Volumes()) + *s.trouble.Load()
		if line != shown {
			notify("STATUS=" + line)
			shown = line
		}
		// The pause keeps a storm of changes to one look at the volumes a second.
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
	}
}
