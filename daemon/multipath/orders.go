package multipath

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

const (
	// While lund keeps paths failed, multipathd is watched for a restart, which its process id shows.
	// Nothing shows a reconfigure that someone else orders, so the orders are also repeated blindly.
	restartCheckInterval = time.Second
	repeatInterval       = 10 * time.Second
)

// orders are what multipathd has been told and would forget at a reconfigure or a restart.
type orders struct {
	// turn is held for reading by FailPath and ReinstatePath, and for writing while failed disks are set offline.
	turn sync.RWMutex
	// paths keeps an order that is given again from overtaking its withdrawal. The key is the disk's instance.
	paths blocking.Locks[uint64]
	// settingRunning is held for reading while a failed disk is set running, which can take long.
	settingRunning sync.RWMutex
	phase          reconfigurePhase // covered by settingRunning

	mu      sync.Mutex
	failed  map[uint64]host.Disk // the paths that lund has failed, by instance
	swept   int                  // how many were failed when those that have gone were last forgotten
	stopped map[string]bool      // WWIDs that must not queue
}

// FailPath implements driver.Maps.
func (m *Maps) FailPath(ctx context.Context, disk host.Disk) error {
	// The kernel comes first, since multipathd may be away, or stuck on this very path until it is back.
	m.FailPathInKernel(ctx, disk)
	m.orders.turn.RLock()
	defer m.orders.turn.RUnlock()
	m.setFailed(disk, true)
	return m.orderFailed(ctx, disk)
}

// orderFailed tells multipathd to keep a path failed, unless lund has reinstated it meanwhile.
func (m *Maps) orderFailed(ctx context.Context, disk host.Disk) error {
	unlock, err := m.orders.paths.Lock(ctx, disk.Instance)
	if err != nil {
		return fmt.Errorf("multipathd has not answered an earlier order: %w", err)
	}
	defer unlock()
	if !m.isFailed(disk) {
		return nil
	}
	return m.orderPath(ctx, "fail path", disk)
}

// FailPathInKernel keeps new I/O off a path until multipathd next checks it. It does not wait for multipathd.
func (m *Maps) FailPathInKernel(ctx context.Context, disk host.Disk) {
	_ = m.tellKernel(ctx, "fail_path", disk) // FailPath follows, and its error counts
}

// ReinstatePath implements driver.Maps.
func (m *Maps) ReinstatePath(ctx context.Context, disk host.Disk) error {
	m.orders.turn.RLock()
	defer m.orders.turn.RUnlock()
	unlock, err := m.orders.paths.Lock(ctx, disk.Instance)
	if err != nil {
		return fmt.Errorf("multipathd has not answered an earlier order: %w", err)
	}
	defer unlock()
	m.setFailed(disk, false)
	err = m.orderPath(ctx, "reinstate path", disk)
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

func (m *Maps) setFailed(disk host.Disk, failed bool) {
	o := &m.orders
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.failed, disk.Instance)
	if failed {
		o.failed[disk.Instance] = disk
	}
	// Not at every call, since an array's restart fails every path on the host.
	o.swept = min(o.swept, len(o.failed))
	if len(o.failed) > 2*o.swept {
		maps.DeleteFunc(o.failed, func(_ uint64, other host.Disk) bool { return !m.present(other) })
		o.swept = len(o.failed)
	}
}

// forgetFailedPaths ends lund's concern for the paths of a volume that has gone.
func (m *Maps) forgetFailedPaths(wwid string) {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	maps.DeleteFunc(m.orders.failed, func(_ uint64, disk host.Disk) bool { return disk.MapWWID == wwid || disk.WWID == wwid })
}

func (m *Maps) isFailed(disk host.Disk) bool {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	_, failed := m.orders.failed[disk.Instance]
	return failed
}

// failedDisks lists the disks that lund has failed. Some may have left their maps.
func (m *Maps) failedDisks() []host.Disk {
	m.orders.mu.Lock()
	defer m.orders.mu.Unlock()
	return slices.Collect(maps.Values(m.orders.failed))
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

// repeatOrders follows a reconfigure or a restart, which puts failed paths back in use and turns queueing on.
// It gives every order, however many there are, and stops only if multipathd does not answer.
func (m *Maps) repeatOrders(ctx context.Context) (complete bool) {
	for _, disk := range m.failedDisks() {
		err := m.orderFailed(ctx, disk)
		// After a refusal the engine sees an active path, and acts.
		if errors.Is(err, errAway) || errors.Is(err, context.DeadlineExceeded) {
			return false
		}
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
	return true
}

// keepPathsFailed repeats the orders for failed paths after restarts of multipathd, until ctx ends.
func (m *Maps) keepPathsFailed(ctx context.Context) {
	var process string // of the multipathd that has the orders
	var repeated time.Time
	for blocking.SleepToBeat(ctx, restartCheckInterval) == nil {
		if !slices.ContainsFunc(m.failedDisks(), m.inMap) {
			continue
		}
		status, err := m.daemon.status(ctx)
		if err != nil {
			continue
		}
		isDue := status.pid != process || time.Since(repeated) >= repeatInterval
		if isDue && m.repeatOrders(ctx) {
			process, repeated = status.pid, time.Now()
		}
	}
}
