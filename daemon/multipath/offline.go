package multipath

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// A reconfigure reinstates every path that answers, although a failed path may lead to another disk by now.
// lund therefore sets the disks of failed paths offline before it orders one.

// identifyPatience is how long a reconfigure waits for a failed path that is back to be reinstated or removed.
const identifyPatience = 2 * time.Second

var errStaysOffline = volume.Errorf(volume.Unreachable, "the disk stays offline while multipathd is reconfigured")

// reconfigurePhase is how far lund's own reconfigure has come.
type reconfigurePhase int

const (
	noReconfigure reconfigurePhase = iota
	ordering                       // multipathd does not know of it yet
	ordered                        // multipathd is at work on it, or has put it off
)

// Disks can set a path's SCSI disk running, and ask the target which disk it is.
type Disks interface {
	SetRunning(ctx context.Context, disk host.Disk) error
	HasWWID(ctx context.Context, disk host.Disk, wwid string) bool
}

// failedAndRunning lists the failed disks that would take I/O.
func (m *Maps) failedAndRunning() (names []string) {
	for _, disk := range m.failedDisks() {
		if m.isRunning(disk) && m.inMap(disk) {
			names = append(names, disk.Name)
		}
	}
	return names
}

func (m *Maps) isRunning(disk host.Disk) bool {
	return sysfs.Text(m.sys, "block", disk.Name, "device/state") == "running"
}

func (m *Maps) beginReconfigure(ctx context.Context) error {
	blocking.Until(ctx, identifyPatience, func() bool { return len(m.failedAndRunning()) == 0 })
	m.setPhase(ordering)
	defer m.setPhase(ordered)
	err := m.setFailedDisksOffline(ctx)
	if err != nil {
		return err
	}
	return m.daemon.order(ctx, "reconfigure")
}

func (m *Maps) endReconfigure() { m.setPhase(noReconfigure) }

func (m *Maps) setPhase(phase reconfigurePhase) {
	m.orders.settingRunning.Lock()
	defer m.orders.settingRunning.Unlock()
	m.orders.phase = phase
}

func (m *Maps) setFailedDisksOffline(ctx context.Context) error {
	m.orders.turn.Lock()
	defer m.orders.turn.Unlock()
	for _, name := range m.failedAndRunning() {
		err := m.setOffline(ctx, name)
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Maps) setOffline(ctx context.Context, name string) error {
	err := m.kernel.Do(ctx, "offline "+name, func() error { return sysfs.Write("offline\n", m.sys, "block", name, "device/state") })
	if err != nil && !sysfs.Gone(err) {
		return fmt.Errorf("cannot set %s offline for a reconfigure: %w", name, err)
	}
	return nil
}

// SetPathRunning sets an offline disk running. multipathd can put a reconfigure off for longer than any
// ride-out, so a failed path does not wait for one that has not begun.
func (m *Maps) SetPathRunning(ctx context.Context, disks Disks, disk host.Disk) error {
	if !m.isFailed(disk) {
		return disks.SetRunning(ctx, disk)
	}
	m.orders.settingRunning.RLock()
	defer m.orders.settingRunning.RUnlock()
	if m.orders.phase == noReconfigure {
		return disks.SetRunning(ctx, disk)
	}
	// The kernel reads the WWID again when a disk is set running, which spares most wrong disks a second try.
	isKnownToBeWrong := disk.WWID != disk.MapWWID
	if isKnownToBeWrong || m.orders.phase == ordering || !m.awaitIdle(ctx) {
		return errStaysOffline
	}
	return m.runIfConfirmed(ctx, disks, disk)
}

// awaitIdle reports whether multipathd is neither in a reconfigure nor about to begin one.
// It is idle for an instant before it begins, so one answer is not enough.
func (m *Maps) awaitIdle(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, briefLimit)
	defer cancel()
	wasIdle := false
	return blocking.Until(ctx, briefLimit, func() bool {
		status, err := m.daemon.status(ctx)
		staysIdle := wasIdle && status.idle
		wasIdle = status.idle
		return staysIdle || errors.Is(err, errAway)
	})
}

// runIfConfirmed leaves the disk running only if the target confirms its WWID at once. An offline disk cannot be asked.
func (m *Maps) runIfConfirmed(ctx context.Context, disks Disks, disk host.Disk) error {
	asking, cancel := context.WithTimeout(ctx, briefLimit)
	defer cancel()
	err := disks.SetRunning(asking, disk)
	if err == nil && disks.HasWWID(asking, disk, disk.MapWWID) {
		return nil
	}
	// The kernel will not set a disk offline while its session is down. That path is confirmed on its return, like any other.
	if !m.present(disk) || !m.isRunning(disk) {
		return errors.Join(errStaysOffline, err)
	}
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), briefLimit)
	defer cancel()
	return errors.Join(errStaysOffline, err, m.setOffline(undoing, disk.Name))
}
