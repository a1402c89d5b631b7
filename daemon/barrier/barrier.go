// Package barrier keeps the write barrier of an exclusive volume: a dm-linear device on its multipath map.
// multipathd cannot be kept from using a new path, so writes are stopped above it instead.
package barrier

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// killTime is how long dmsetup may take to end once it has been killed.
const killTime = 3 * time.Second

// Barriers implements driver.Barriers.
type Barriers struct {
	dm     devmapper.Control
	sys    string
	hidden string // the directory of markers
	kernel blocking.Caller
}

var _ driver.Barriers = (*Barriers)(nil)

// New returns the machine's write barriers.
func New() *Barriers { return &Barriers{dm: devmapper.System, sys: "/sys", hidden: "/run/lund/gated"} }

func uuidOf(wwid string) string { return devmapper.BarrierPrefix + wwid }

// Barrier implements driver.Barriers.
func (b *Barriers) Barrier(wwid string) (*host.Barrier, error) {
	device, err := b.dm.Status(uuidOf(wwid))
	if sysfs.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot look at the write barrier: %w", err)
	}
	return &host.Barrier{
		Device:    device.KernelName(),
		Size:      device.Sectors * sysfs.SectorSize,
		ReadOnly:  device.ReadOnly || sysfs.Number(b.sys, "block", device.KernelName(), "ro") != 0,
		Suspended: device.Suspended || device.Type == "",
		Failed:    device.Type == "error",
	}, nil
}

// change runs one change at a time on each barrier.
func (b *Barriers) change(ctx context.Context, action, wwid string, do func(uuid string) error) error {
	if err := b.kernel.Do(ctx, wwid, func() error { return do(uuidOf(wwid)) }); err != nil {
		return fmt.Errorf("cannot %s the write barrier: %w", action, err)
	}
	return nil
}

// ResumeBarrier implements driver.Barriers.
func (b *Barriers) ResumeBarrier(ctx context.Context, m host.Map) error {
	return b.change(ctx, "resume", m.WWID, func(uuid string) error {
		below, err := b.dm.Status(devmapper.MapPrefix + m.WWID)
		if err != nil {
			return err
		}
		device, err := b.dm.Status(uuid)
		if sysfs.Gone(err) {
			err = b.removeBypasses(below, m.WWID)
			if err == nil {
				err = b.dm.Create(uuid)
			}
		}
		mustGrow := device.Suspended && device.Sectors < below.Sectors
		switch {
		case err != nil:
			return err
		case device.Type == "error":
			return errors.New("it has been failed for good")
		case device.Type == "" || mustGrow:
			line := fmt.Sprintf("%d:%d 0", below.Major, below.Minor)
			return b.dm.Swap(uuid, devmapper.Device{Type: "linear", Sectors: below.Sectors, Params: line, ReadOnly: below.ReadOnly, Announce: true})
		}
		return b.dm.Resume(uuid)
	})
}

// removeBypasses removes the partitions and links that udev gave the map if it saw the map before HideMap.
// Writes through them would bypass the barrier.
func (b *Barriers) removeBypasses(below devmapper.Device, wwid string) error {
	if _, err := os.Lstat("/dev/disk/by-id/dm-uuid-" + devmapper.MapPrefix + wwid); err != nil {
		return nil //nolint:nilerr // udev has made none
	}
	for _, partition := range devmapper.Partitions(b.sys, below) {
		if err := b.dm.Remove(partition, false); err != nil && !sysfs.Gone(err) {
			return fmt.Errorf("a partition of the map is in use: %w", err)
		}
	}
	return sysfs.Write("change", b.sys, "block", below.KernelName(), "uevent")
}

// SuspendBarrier implements driver.Barriers. Only a signal calls a suspend off, and newer kernels restart
// the call after any that Go handles, so it is left to a process that can be killed.
func (b *Barriers) SuspendBarrier(ctx context.Context, wwid string) error {
	// Until the process has gone, nobody knows whether the barrier is suspended.
	wait, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(killTime, cancel) })()
	return b.change(wait, "suspend", wwid, func(uuid string) error {
		if found, err := b.Barrier(wwid); found == nil || found.Suspended {
			return err
		}
		// Freezing the filesystem would take five times as long, and a flush would wait for a path.
		out, failed := exec.CommandContext(ctx, "dmsetup", "suspend", "--nolockfs", "--noflush", "--uuid", uuid).CombinedOutput()
		switch found, err := b.Barrier(wwid); {
		case found == nil || found.Suspended:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		return fmt.Errorf("dmsetup: %s: %w", sysfs.Tidy(strings.TrimSpace(string(out))), errors.Join(failed, errors.New("it is not suspended")))
	})
}

// FailBarrier implements driver.Barriers.
func (b *Barriers) FailBarrier(ctx context.Context, wwid string) error {
	return b.change(ctx, "fail", wwid, func(uuid string) error {
		device, err := b.dm.Status(uuid)
		if err == nil && device.Type != "" {
			err = b.dm.Swap(uuid, devmapper.Device{Type: "error", Sectors: device.Sectors})
		}
		if sysfs.Gone(err) {
			return nil
		}
		return err
	})
}

// RemoveBarrier implements driver.Barriers.
func (b *Barriers) RemoveBarrier(ctx context.Context, wwid string, deferred bool) (err error) {
	blocking.Until(ctx, sysfs.UdevProbeTime, func() bool {
		err = b.change(ctx, "remove", wwid, func(uuid string) error { return b.remove(uuid, deferred) })
		return !errors.Is(err, unix.EBUSY)
	})
	switch {
	case errors.Is(err, unix.EBUSY):
		return volume.Errorf(volume.Busy, "the device is open")
	case sysfs.Gone(err):
		return nil
	}
	return err
}

// remove also removes any partitions that someone has made with kpartx. One that is open keeps them all.
func (b *Barriers) remove(uuid string, deferred bool) error {
	device, err := b.dm.Status(uuid)
	if err != nil {
		return err
	}
	partitions := devmapper.Partitions(b.sys, device)
	for _, partition := range partitions {
		status, err := b.dm.Status(partition)
		inUse := err == nil && (status.Opens > 0 || device.Opens > len(partitions))
		if inUse && !deferred {
			return unix.EBUSY
		}
	}
	for _, partition := range partitions {
		err = b.dm.Remove(partition, deferred)
		if err != nil && !sysfs.Gone(err) {
			return err
		}
	}
	return b.dm.Remove(uuid, deferred)
}
