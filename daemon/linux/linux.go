// Package linux joins the drivers into those of a real machine.
package linux

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/lund-storage/lund/daemon/barrier"
	"github.com/lund-storage/lund/daemon/block"
	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/deviceunit"
	"github.com/lund-storage/lund/daemon/events"
	"github.com/lund-storage/lund/daemon/failfast"
	"github.com/lund-storage/lund/daemon/filesystems"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/iscsi"
	"github.com/lund-storage/lund/daemon/luks"
	"github.com/lund-storage/lund/daemon/lvm"
	"github.com/lund-storage/lund/daemon/multipath"
	"github.com/lund-storage/lund/daemon/scsi"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/udevhold"
)

// Host is a real machine. It implements the interfaces of package driver, and adds to the drivers what takes several of them.
type Host struct {
	*iscsi.Initiator
	*scsi.Disks
	*multipath.Maps
	*block.Devices
	*filesystems.Filesystems
	*barrier.Barriers

	holds  *udevhold.Holds
	timers *failfast.Keeper
	scans  blocking.Caller
	log    *slog.Logger
	bootID string
	hostID string
}

// New returns this machine. It changes nothing, and needs neither iscsid nor multipathd to
// be running yet.
func New(log *slog.Logger) (*Host, error) {
	bootID, err := sysfs.Read("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("cannot tell one boot from the next: %w", err)
	}
	id, err := hostID()
	if err != nil {
		return nil, err
	}
	maps, err := multipath.New(log)
	if err != nil {
		return nil, err
	}
	mounts, err := filesystems.New()
	if err != nil {
		return nil, err
	}
	h := &Host{
		Initiator: iscsi.New(), Disks: scsi.New(), Maps: maps, Devices: block.New(), Filesystems: mounts,
		Barriers: barrier.New(), holds: udevhold.New(), log: log, bootID: bootID, hostID: id,
	}
	h.timers = failfast.New(h, log)
	return h, nil
}

// Drivers returns the machine in the form that the engine takes.
func (h *Host) Drivers() driver.Host {
	return driver.Host{
		Machine: h, Initiator: h, Disks: h, Maps: h, Reservations: h, Barriers: h,
		Devices: h, Links: h, Mounter: h, MountPoints: h, VolumeUnits: h, MountUnits: h, Inventory: h, Survey: h, Trimmer: h,
		Encryption: new(luks.Cryptsetup), LVM: lvm.New(h.Devices), Stacked: h, DeviceUnits: deviceunit.New(h.Devices),
	}
}

// HostID implements driver.Machine.
func (h *Host) HostID() string { return h.hostID }

// BootID implements driver.Machine.
func (h *Host) BootID() string { return h.bootID }

// Watch implements driver.Machine. Ride-outs and session timers are kept only while it runs.
// It never calls notify twice at once.
func (h *Host) Watch(ctx context.Context, notify func(host.Event)) {
	var mu sync.Mutex
	inTurn := func(event host.Event) {
		if event.Kind == host.SessionChanged {
			h.NoteState(event.Session)
		}
		mu.Lock()
		defer mu.Unlock()
		h.timers.Notify(event)
		notify(event)
		h.pruneDisks(event)
		if event.Kind == host.SessionChanged || event.Kind == host.Lost {
			h.syncStubs()
		}
	}
	var group sync.WaitGroup
	group.Go(func() { h.Run(ctx, inTurn) })
	group.Go(func() { h.timers.Run(ctx) })
	group.Go(func() { h.WatchMounts(ctx, inTurn) })
	events.Watch(ctx, h.log, inTurn)
	group.Wait()
}

// Login implements driver.Initiator.
func (h *Host) Login(ctx context.Context, login host.Login) error {
	defer h.syncStubs()
	return h.Initiator.Login(ctx, login)
}

// Logout implements driver.Initiator.
func (h *Host) Logout(ctx context.Context, session host.Session) error {
	defer h.syncStubs()
	return h.Initiator.Logout(ctx, session)
}

// syncStubs only serves the administrator's iscsiadm, so its failure fails nothing.
func (h *Host) syncStubs() {
	if err := h.SyncStubs(); err != nil {
		h.log.Debug("cannot keep the iface files", "error", err)
	}
}
