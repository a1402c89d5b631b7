// Package daemons knows whether multipathd and iscsid run. Neither sends an event when it stops,
// and I/O goes on without them until a path fails.
package daemons

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/volume"
)

// iscsidRetry is iscsid's own pause between two tries at a session.
const iscsidRetry = 3 * time.Second

// Volumes is what the monitor needs to know of the volumes, and to tell them.
type Volumes struct {
	Exist           func() bool
	HaveSessionDown func() bool
	Changed         func() // a daemon has stopped or started
}

// Monitor asks once for the whole host.
type Monitor struct {
	initiator driver.Initiator
	maps      driver.Maps
	settings  func() volume.Settings
	volumes   Volumes

	noMultipathd, noIscsid atomic.Bool
	checkDue               chan struct{}
}

// NewMonitor returns one that takes both daemons to be running.
func NewMonitor(initiator driver.Initiator, maps driver.Maps, settings func() volume.Settings, volumes Volumes) *Monitor {
	return &Monitor{initiator: initiator, maps: maps, settings: settings, volumes: volumes, checkDue: make(chan struct{}, 1)}
}

// Stopped returns the latest answers.
func (m *Monitor) Stopped() (multipathd, iscsid bool) {
	return m.noMultipathd.Load(), m.noIscsid.Load()
}

// CheckSoon does not block.
func (m *Monitor) CheckSoon() {
	select {
	case m.checkDue <- struct{}{}:
	default:
	}
}

// KeepChecking does not ask while there is no volume, since asking can start a daemon.
func (m *Monitor) KeepChecking(ctx context.Context) {
	for {
		if m.volumes.Exist() {
			m.CheckMultipathd(ctx)
			m.checkIscsid(ctx)
		}
		settings := m.settings()
		interval := settings.CheckInterval * 4 / 5
		if m.noMultipathd.Load() || m.noIscsid.Load() {
			interval = min(interval, settings.RetryInterval)
		}
		select {
		case <-time.After(interval):
		case <-m.checkDue:
		case <-ctx.Done():
			return
		}
	}
}

// CheckMultipathd asks now, and reports whether multipathd runs.
func (m *Monitor) CheckMultipathd(ctx context.Context) bool {
	running := m.maps.MultipathdRunning(ctx)
	m.note(&m.noMultipathd, !running)
	return running
}

// checkIscsid first gives iscsid.socket the chance to start an iscsid that has died.
func (m *Monitor) checkIscsid(ctx context.Context) {
	if !m.initiator.IscsidRunning() {
		m.activateIscsid(ctx)
		_ = blocking.Sleep(ctx, iscsidRetry) // at a stop the answer does not matter
	}
	m.note(&m.noIscsid, !m.initiator.IscsidRunning())
}

func (m *Monitor) note(stopped *atomic.Bool, now bool) {
	if stopped.Swap(now) != now {
		m.volumes.Changed()
		m.CheckSoon()
	}
}

// KeepIscsidRunning makes sure that someone is reconnecting the sessions that are down. Debian does not
// restart an iscsid that has died, and nothing shows that until a session needs it.
func (m *Monitor) KeepIscsidRunning(ctx context.Context) {
	for blocking.SleepToBeat(ctx, iscsidRetry) == nil {
		if m.volumes.HaveSessionDown() {
			m.activateIscsid(ctx)
		}
	}
}

func (m *Monitor) activateIscsid(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, iscsidRetry)
	defer cancel()
	m.initiator.ActivateIscsid(ctx)
}
