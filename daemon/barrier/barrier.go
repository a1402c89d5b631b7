// Package barrier keeps the device of an exclusive volume: a linear device on its multipath map.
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
	dm    devmapper.Control
	sys   string
	veils string
	turns blocking.Caller
}

var _ driver.Barriers = (*Barriers)(nil)

// New returns the machine's gates.
func New() *Barriers { return &Barriers{dm: devmapper.System, sys: "/sys", veils: "/run/lund/gated"} }

func uuidOf(wwid string) string { return devmapper.GatePrefix + wwid }

// Barrier implements driver.Barriers.
func (g *Barriers) Barrier(wwid string) (*host.Barrier, error) {
	device, err := g.dm.Status(uuidOf(wwid))
	if sysfs.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot look at the gate: %w", err)
	}
	return &host.Barrier{
		Device:    device.KernelName(),
		Size:      device.Sectors * sysfs.SectorSize,
		ReadOnly:  device.ReadOnly || sysfs.Number(g.sys, "block", device.KernelName(), "ro") != 0,
		Suspended: device.Suspended || device.Type == "",
		Failed:    device.Type == "error",
	}, nil
}

func (g *Barriers) inTurn(ctx context.Context, action, wwid string, do func(uuid string) error) error {
	if err := g.turns.Do(ctx, wwid, func() error { return do(uuidOf(wwid)) }); err != nil {
		return fmt.Errorf("cannot %s the gate: %w", action, err)
	}
	return nil
}

// ResumeBarrier implements driver.Barriers.
func (g *Barriers) ResumeBarrier(ctx context.Context, m host.Map) error {
	return g.inTurn(ctx, "open", m.WWID, func(uuid string) error {
		below, err := g.dm.Status(devmapper.MapPrefix + m.WWID)
		if err != nil {
			return err
		}
		device, err := g.dm.Status(uuid)
		if sysfs.Gone(err) {
			if err = g.strip(below, m.WWID); err == nil {
				err = g.dm.Create(uuid)
			}
		}
		switch {
		case err != nil:
			return err
		case device.Type == "error":
			return errors.New("it has been made to fail for good")
		case device.Type == "" || device.Suspended && device.Sectors < below.Sectors:
			line := fmt.Sprintf("%d:%d 0", below.Major, below.Minor)
			return g.dm.Swap(uuid, devmapper.Device{Type: "linear", Sectors: below.Sectors, Params: line, ReadOnly: below.ReadOnly, Announce: true})
		}
		return g.dm.Resume(uuid)
	})
}

// strip takes from a map the ways round the gate that udev made if it came before the veil.
func (g *Barriers) strip(below devmapper.Device, wwid string) error {
	if _, err := os.Lstat("/dev/disk/by-id/dm-uuid-" + devmapper.MapPrefix + wwid); err != nil {
		return nil //nolint:nilerr // udev has made none
	}
	for _, partition := range devmapper.Partitions(g.sys, below) {
		if err := g.dm.Remove(partition, false); err != nil && !sysfs.Gone(err) {
			return fmt.Errorf("a partition of the map is in use: %w", err)
		}
	}
	return sysfs.Write("change", g.sys, "block", below.KernelName(), "uevent")
}

// SuspendBarrier implements driver.Barriers. Only a signal calls a suspend off, and newer kernels restart
// the call after any that Go handles, so it is left to a process that can be killed.
func (g *Barriers) SuspendBarrier(ctx context.Context, wwid string) error {
	// Until the process has gone, nobody knows how the gate is.
	wait, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(killTime, cancel) })()
	return g.inTurn(wait, "shut", wwid, func(uuid string) error {
		if found, err := g.Barrier(wwid); found == nil || found.Suspended {
			return err
		}
		// Freezing the filesystem would take five times as long, and a flush would wait for a path.
		out, failed := exec.CommandContext(ctx, "dmsetup", "suspend", "--nolockfs", "--noflush", "--uuid", uuid).CombinedOutput()
		switch found, err := g.Barrier(wwid); {
		case found == nil || found.Suspended:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		return fmt.Errorf("dmsetup: %s: %w", sysfs.Tidy(strings.TrimSpace(string(out))), errors.Join(failed, errors.New("it is still open")))
	})
}

// FailBarrier implements driver.Barriers.
func (g *Barriers) FailBarrier(ctx context.Context, wwid string) error {
	return g.inTurn(ctx, "fail", wwid, func(uuid string) error {
		device, err := g.dm.Status(uuid)
		if err == nil && device.Type != "" {
			err = g.dm.Swap(uuid, devmapper.Device{Type: "error", Sectors: device.Sectors})
		}
		if sysfs.Gone(err) {
			return nil
		}
		return err
	})
}

// RemoveBarrier implements driver.Barriers.
func (g *Barriers) RemoveBarrier(ctx context.Context, wwid string, deferred bool) (err error) {
	blocking.Until(ctx, sysfs.UdevProbeTime, func() bool {
		err = g.inTurn(ctx, "remove", wwid, func(uuid string) error {
			device, err := g.dm.Status(uuid)
			if err != nil {
				return err
			}
			// Someone may have run kpartx on it. One partition that is open keeps them all.
			partitions := devmapper.Partitions(g.sys, device)
			for _, partition := range partitions {
				if status, err := g.dm.Status(partition); err == nil && !deferred && (status.Opens > 0 || device.Opens > len(partitions)) {
					return unix.EBUSY
				}
			}
			for _, partition := range partitions {
				if err := g.dm.Remove(partition, deferred); err != nil && !sysfs.Gone(err) {
					return err
				}
			}
			return g.dm.Remove(uuid, deferred)
		})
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
