package scsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

var be = binary.BigEndian

// onNexus runs commands in turn with all others about reservations on that session and LUN. The
// turn outlasts the disk, as the target's registration does.
func onNexus[T any](ctx context.Context, d *Disks, disk host.Disk, use func(device) (T, error)) (T, error) {
	value, err := onDisk(ctx, d, fmt.Sprint("reservations ", disk.Session, " ", disk.LUN), disk, use)
	const outOfResources = 0x55
	if s := senseOf(err); s.key == keyIllegalRequest && s.code == outOfResources {
		err = volume.Errorf(volume.Failed, "the target has no room for another registration")
	} else if s.key == keyIllegalRequest {
		err = volume.Errorf(volume.Unsupported, "%w", err)
	}
	return value, err
}

// reserveIn is PERSISTENT RESERVE IN.
func reserveIn(dev device, action byte, size int) ([]byte, error) {
	data, err := ask(dev, []byte{0x5e, action, 7: byte(size >> 8), 8: byte(size), 9: 0}, size)
	if err == nil && len(data) < 8 {
		err = errShort
	}
	return data, err
}

var errShort = errors.New("the target's answer about reservations is cut short")

// listed returns what follows the header of READ KEYS or READ RESERVATION. A part is worth
// nothing: the key that is missing may be the one that matters.
func listed(data []byte) ([]byte, error) {
	size := uint64(be.Uint32(data[4:]))
	if size > uint64(len(data[8:])) {
		return nil, errShort
	}
	return data[8 : 8+size], nil
}

// Capabilities implements driver.Reservations.
func (d *Disks) Capabilities(ctx context.Context, disk host.Disk) (host.Capabilities, error) {
	return onNexus(ctx, d, disk, readCapabilities)
}

func readCapabilities(dev device) (host.Capabilities, error) {
	data, err := reserveIn(dev, 2, 8)
	if err != nil {
		return host.Capabilities{}, err
	}
	listsTypes := data[3]&0x80 != 0
	return host.Capabilities{
		RegistrantsOnly: !listsTypes || data[4]&(1<<host.RegistrantsOnly) != 0,
		CanPersist:      data[2]&1 != 0,
		Persists:        data[3]&1 != 0,
	}, nil
}

// Keys implements driver.Reservations.
func (d *Disks) Keys(ctx context.Context, disk host.Disk) ([]uint64, error) {
	return onNexus(ctx, d, disk, readKeys)
}

func readKeys(dev device) (keys []uint64, err error) {
	var list []byte
	for _, size := range []int{512, 0xfff8} {
		list, err = reserveIn(dev, 0, size)
		if err != nil {
			return nil, err
		}
		list, err = listed(list)
		if err == nil {
			break
		}
	}
	for ; len(list) >= 8; list = list[8:] {
		keys = append(keys, be.Uint64(list))
	}
	return keys, err
}

// Reservation implements driver.Reservations.
func (d *Disks) Reservation(ctx context.Context, disk host.Disk) (host.ReservationStatus, error) {
	return onNexus(ctx, d, disk, readReservation)
}

func readReservation(dev device) (status host.ReservationStatus, _ error) {
	data, err := reserveIn(dev, 1, 24)
	if err == nil {
		status.Generation = be.Uint32(data)
		data, err = listed(data)
	}
	switch {
	case err != nil || len(data) == 0:
		return status, err
	case len(data) < 14 || data[13]&0xf == 0:
		return status, errShort
	}
	status.Key, status.Type = be.Uint64(data), int(data[13]&0xf)
	return status, nil
}

// ReserveOut implements driver.Reservations.
func (d *Disks) ReserveOut(ctx context.Context, disk host.Disk, order host.ReserveOut) error {
	_, err := onNexus(ctx, d, disk, func(dev device) (struct{}, error) { return struct{}{}, reserveOut(dev, order) })
	return err
}

var serviceActions = map[host.ServiceAction]byte{host.Register: 0, host.Reserve: 1, host.Preempt: 4, host.PreemptAndAbort: 5}

func reserveOut(dev device, order host.ReserveOut) error {
	const size = 24
	cdb, data := []byte{0x5f, serviceActions[order.Action], host.RegistrantsOnly, 8: size, 9: 0}, make([]byte, size)
	be.PutUint64(data, order.Key)
	be.PutUint64(data[8:], order.Other)
	if order.Action == host.Register {
		// APTPL, every time: the last registration decides it for the whole LUN.
		cdb[2], data[20] = 0, 1
	}
	return tell(dev, cdb, data)
}

// Rewrite implements driver.Reservations.
func (d *Disks) Rewrite(ctx context.Context, disk host.Disk) error {
	_, err := onNexus(ctx, d, disk, func(dev device) (struct{}, error) {
		blockSize := sysfs.Number(d.sys, "block", disk.Name, "queue/logical_block_size")
		if blockSize == 0 || disk.Size < blockSize {
			return struct{}{}, errGone
		}
		const read16, write16 = 0x88, 0x8a
		cdb := []byte{read16, 13: 1, 15: 0}
		be.PutUint64(cdb[2:], disk.Size/blockSize-1)
		block, err := ask(dev, cdb, int(blockSize))
		if err == nil && uint64(len(block)) != blockSize {
			err = errors.New("the target sent part of a block")
		}
		cdb[0] = write16
		if err == nil {
			err = tell(dev, cdb, block)
		}
		return struct{}{}, err
	})
	return err
}
