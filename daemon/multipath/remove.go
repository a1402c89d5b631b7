package multipath

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

var errOpen = volume.Errorf(volume.Busy, "the multipath map is open")

// open reports whether anything but its own partitions has a map open.
func (m *Maps) open(device devmapper.Device) bool {
	partitions := devmapper.Partitions(m.sys, device)
	for _, uuid := range partitions {
		if partition, err := m.dm.Status(uuid); err == nil && partition.Opens > 0 {
			return true
		}
	}
	return device.Opens > len(partitions)
}

// RemoveMap implements driver.Maps.
func (m *Maps) RemoveMap(ctx context.Context, old host.Map) error {
	var err error
	blocking.Until(ctx, sysfs.UdevProbeTime, func() bool {
		err = m.removeMap(ctx, devmapper.MapPrefix+old.WWID)
		return !errors.Is(err, errOpen)
	})
	if err == nil {
		m.setStopped(old.WWID, false)
	}
	return err
}

func (m *Maps) removeMap(ctx context.Context, uuid string) error {
	before, err := m.dm.Table(uuid)
	if err != nil {
		return unlessGone("look at", err)
	}
	// Nothing is tried on an open map: an attempt may cost it its partitions or its queueing.
	if m.open(before) {
		return errOpen
	}
	m.daemon.try(ctx, "del map", before.Name)

	// multipathd has one answer for a map that is open, unknown to it, or gone. The kernel's
	// is clearer, and is also the proof.
	err = m.kernel.Do(ctx, "remove "+uuid, func() error { return m.remove(uuid, false) })
	if !errors.Is(err, unix.EBUSY) {
		return unlessGone("remove", err)
	}
	if after, err := m.dm.Table(uuid); err == nil && queueing(before) && !queueing(after) {
		m.daemon.try(ctx, "restorequeueing map", after.KernelName())
		if err := m.message(ctx, uuid, queueIfNoPath); err != nil {
			return err
		}
	}
	return errOpen
}

func (m *Maps) remove(uuid string, deferred bool) error {
	device, err := m.dm.Status(uuid)
	if err != nil {
		return err
	}
	if !deferred && m.open(device) {
		return unix.EBUSY
	}
	for _, partition := range devmapper.Partitions(m.sys, device) {
		if err := m.dm.Remove(partition, deferred); err != nil && !sysfs.Gone(err) {
			return err
		}
	}
	return m.dm.Remove(uuid, deferred)
}

// StopQueueing implements driver.Maps.
func (m *Maps) StopQueueing(ctx context.Context, old host.Map) error {
	found, err := m.Map(old.WWID)
	if found == nil || found.Failed {
		return err
	}
	m.setStopped(old.WWID, true)
	uuid := devmapper.MapPrefix + old.WWID
	// The kernel comes first, since multipathd may itself be waiting on the queued I/O; and
	// last, since multipathd turns queueing back on until it is told.
	if err := m.message(ctx, uuid, failIfNoPath); err != nil {
		return err
	}
	m.daemon.try(ctx, "disablequeueing map", found.Device)
	return m.message(ctx, uuid, failIfNoPath)
}

func (m *Maps) message(ctx context.Context, uuid, text string) error {
	return m.kernel.Do(ctx, messageLockKey(uuid), func() error { return m.sendMessage(ctx, uuid, text) })
}

// messageLockKey makes the messages for a map go to the kernel one at a time.
func messageLockKey(uuid string) string { return "message " + uuid }

func (m *Maps) sendMessage(ctx context.Context, uuid, text string) error {
	err := m.dm.Message(uuid, text)
	// A suspended map takes no messages, and multipathd suspends it for every reload.
	for n := 0; n < 20 && errors.Is(err, unix.EBUSY) && blocking.Sleep(ctx, 50*time.Millisecond) == nil; n++ {
		err = m.dm.Message(uuid, text)
	}
	return unlessGone("send "+text+" to", err)
}

// FailMap implements driver.Maps.
func (m *Maps) FailMap(ctx context.Context, old host.Map) error {
	// With I/O queued, the swap of tables would wait for a path.
	if err := m.StopQueueing(ctx, old); err != nil {
		return err
	}
	uuid := devmapper.MapPrefix + old.WWID
	return m.kernel.Do(ctx, "remove "+uuid, func() error {
		device, err := m.dm.Status(uuid)
		if err == nil && device.Type == "multipath" {
			err = m.dm.Swap(uuid, devmapper.Device{Type: "error", Sectors: device.Sectors})
		}
		if err == nil {
			err = m.remove(uuid, true)
		}
		return unlessGone("take down", err)
	})
}

func unlessGone(action string, err error) error {
	if err == nil || sysfs.Gone(err) {
		return nil
	}
	return fmt.Errorf("cannot %s the multipath map: %w", action, err)
}
