package multipath

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// While paths are held, multipathd is watched for a restart, which its process id shows.
	// Nothing shows a reconfigure that someone else orders, so the orders are also repeated blindly.
	restartCheckInterval = time.Second
	repeatInterval       = 10 * time.Second
	// verdictPatience is how long a reconfigure waits for a held path that is back to be released or removed.
	verdictPatience = 2 * time.Second
)

// orders are what multipathd has been told and would forget at a reconfigure or a restart.
type orders struct {
	// turn is held for reading by whoever gives or withdraws an order, and for writing while they are given again.
	turn sync.RWMutex
	// revivals is held for reading while a held disk is brought online, which can take long.
	revivals      sync.RWMutex
	reconfiguring bool // covered by revivals

	mu      sync.Mutex
	held    map[uint64]host.Disk // by serial
	swept   int                  // how many were held when those that have gone were last forgotten
	stopped map[string]bool      // WWIDs that must not queue
}

// FailPath implements driver.Maps.
func (m *Maps) FailPath(ctx context.Context, disk host.Disk) error {
	// The kernel comes first, since multipathd may be away, or stuck on this very path until it is back.
	m.FailPathInKernel(ctx, disk)
	m.orders.turn.RLock()
	defer m.orders.turn.RUnlock()
	m.setHeld(disk, true)
	return m.orderPath(ctx, "fail path", disk)
}

// FailPathInKernel keeps new I/O off a path until multipathd next checks it. It does not wait for multipathd.
func (m *Maps) FailPathInKernel(ctx context.Context, disk host.Disk) {
	_ = m.tellKernel(ctx, "fail_path", disk) // a hold follows, and its failure counts
}

// ReinstatePath implements driver.Maps.
func (m *Maps) ReinstatePath(ctx context.Context, disk host.Disk) error {
	m.orders.turn.RLock()
	defer m.orders.turn.RUnlock()
	m.setHeld(disk, false)
	err := m.orderPath(ctx, "reinstate path", disk)
	if errors.Is(err, errAway) && disk.MapWWID != "" {
		return m.tellKernel(ctx, "reinstate_path", disk)
	}
	return err
}

func (m *Maps) orderPath(ctx context.Context, verb string, disk host.Disk) error {
	if !m.inMap(disk) {
		return nil
	}
	err := m.daemon.do(ctx, verb, disk.Name)
	if err != nil && m.inMap(disk) {
		return err
	}
	return nil
}

// tellKernel sends device-mapper a message about a path.
func (m *Maps) tellKernel(ctx context.Context, verb string, disk host.Disk) error {
	number := sysfs.Text(m.sys, "block", disk.Name, "dev")
	if disk.MapWWID == "" || !m.inMap(disk) {
		return nil
	}
	return m.message(ctx, devmapper.MapPrefix+disk.MapWWID, verb+" "+number)
}

func (m *Maps) setHeld(disk host.Disk, held bool) {
	o := &m.orders
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.held, disk.Instance)
	if held {
		o.held[disk.Instance] = disk
	}
	// Not at every call, since an array's restart holds every path on the host.
	o.swept = min(o.swept, len(o.held))
	if len(o.held) > 2*o.swept {
		maps.DeleteFunc(o.held, func(_ uint64, other host.Disk) bool { return !m.present(other) })
		o.swept = len(o.held)
	}
}

// forgetHolds ends lund's concern for the paths of a volume that has gone.
func (m *Maps) forgetHolds(wwid string) {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	maps.DeleteFunc(m.orders.held, func(_ uint64, disk host.Disk) bool { return disk.MapWWID == wwid || disk.WWID == wwid })
}

// heldDisks lists the held disks that are still in a map.
func (m *Maps) heldDisks() (disks []host.Disk) {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	for _, disk := range m.orders.held {
		if m.inMap(disk) {
			disks = append(disks, disk)
		}
	}
	return disks
}

func (m *Maps) setStopped(wwid string, stopped bool) {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	delete(m.orders.stopped, wwid)
	if stopped {
		m.orders.stopped[wwid] = true
	}
}

func (m *Maps) queueingStopped(wwid string) bool {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	return m.orders.stopped[wwid]
}

// heldAndRunning lists the held disks that would take I/O. Any of them may be another disk by now.
func (m *Maps) heldAndRunning() (names []string) {
	for _, disk := range m.heldDisks() {
		if sysfs.Text(m.sys, "block", disk.Name, "device/state") == "running" {
			names = append(names, disk.Name)
		}
	}
	return names
}

// beginReconfigure sets the held disks offline, since a reconfigure reinstates every path that answers.
func (m *Maps) beginReconfigure(ctx context.Context) error {
	blocking.Until(ctx, verdictPatience, func() bool { return len(m.heldAndRunning()) == 0 })
	m.setReconfiguring(true)
	m.orders.turn.Lock()
	defer m.orders.turn.Unlock()
	for _, name := range m.heldAndRunning() {
		err := m.kernel.Do(ctx, "offline "+name, func() error { return sysfs.Write("offline\n", m.sys, "block", name, "device/state") })
		if err != nil && !sysfs.Gone(err) {
			return fmt.Errorf("cannot set %s offline for a reconfigure: %w", name, err)
		}
	}
	return nil
}

func (m *Maps) endReconfigure() { m.setReconfiguring(false) }

func (m *Maps) setReconfiguring(reconfiguring bool) {
	m.orders.revivals.Lock()
	defer m.orders.revivals.Unlock()
	m.orders.reconfiguring = reconfiguring
}

// UnlessReconfiguring calls revive, which brings a disk online, unless a reconfigure would then undo the disk's hold.
func (m *Maps) UnlessReconfiguring(disk host.Disk, revive func() error) error {
	m.orders.mu.Lock()
	_, held := m.orders.held[disk.Instance]
	m.orders.mu.Unlock()
	if !held {
		return revive()
	}
	m.orders.revivals.RLock()
	defer m.orders.revivals.RUnlock()
	if m.orders.reconfiguring {
		return volume.Errorf(volume.Unreachable, "the disk stays offline while multipathd is reconfigured")
	}
	return revive()
}

// repeatOrders follows a reconfigure or a restart, which puts held paths back in use and turns queueing on.
func (m *Maps) repeatOrders(ctx context.Context) {
	m.orders.turn.Lock()
	defer m.orders.turn.Unlock()
	ctx, cancel := context.WithTimeout(ctx, briefLimit) // FailPath waits meanwhile
	defer cancel()
	for _, disk := range m.heldDisks() {
		_ = m.orderPath(ctx, "fail path", disk) // the engine sees an active path, and acts
	}
	m.orders.mu.Lock()
	stopped := maps.Clone(m.orders.stopped)
	m.orders.mu.Unlock()
	for wwid := range stopped {
		found, _ := m.Map(wwid)
		if found != nil && !found.Failed {
			m.daemon.try(ctx, "disablequeueing map", found.Device)
		}
	}
}

// KeepHolds keeps the held paths on hold through restarts of multipathd, until ctx ends.
func (m *Maps) KeepHolds(ctx context.Context) {
	var process string // of the multipathd that has the orders
	var repeated time.Time
	for blocking.Sleep(ctx, restartCheckInterval) == nil {
		if len(m.heldDisks()) == 0 {
			continue
		}
		reply, err := m.daemon.ask(ctx, "show daemon")
		words := strings.Fields(reply) // "pid 812 idle"
		if err != nil || len(words) < 2 {
			continue
		}
		if words[1] != process || time.Since(repeated) >= repeatInterval {
			m.repeatOrders(ctx)
			process, repeated = words[1], time.Now()
		}
	}
}
