package scsi

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// probeLimit is how long the kernel may take to give a scanned disk its name.
const probeLimit = 20 * time.Second

// Scan implements driver.Disks.
func (d *Disks) Scan(ctx context.Context, session host.Session, lun uint64, knownWWID string) error {
	return d.kernel.Do(ctx, fmt.Sprintf("scan %d %d", session.ID, lun), func() error {
		disk, err := d.Disk(session, lun)
		if disk != nil || err != nil {
			return err
		}
		if lun <= volume.MaxPeripheralLUN {
			return d.scanAddress(session.ID, lun)
		}
		// Once the kernel has made a disk, it must be checked, whether or not the caller still waits.
		return d.scanHighLUN(context.WithoutCancel(ctx), session.ID, lun, knownWWID)
	})
}

// scanHighLUN tries each address that a LUN above 255 may have. An answer is not enough:
// tgt ignores the upper byte of a peripheral address, and so serves LUN 44 at address 300.
func (d *Disks) scanHighLUN(ctx context.Context, session int, lun uint64, knownWWID string) error {
	defer d.unchecked.add(place{session, lun})()
	for _, address := range Spellings(lun) {
		err := d.scanAddress(session, address)
		if err == nil {
			err = d.keepIfListed(ctx, session, lun, address, knownWWID)
		}
		if !errors.Is(err, errNoLUN) {
			return err
		}
	}
	return errNoLUN
}

// keepIfListed deletes a disk that was just scanned, unless the target lists its address or it has the known WWID.
func (d *Disks) keepIfListed(ctx context.Context, session int, lun, address uint64, knownWWID string) error {
	dir, _, err := d.deviceDir(session, address)
	if err != nil {
		return err
	}
	var disk *host.Disk
	blocking.Until(ctx, probeLimit, func() bool {
		disk, err = d.read(dir, session, lun)
		return disk == nil || disk.Name != ""
	})
	if disk == nil {
		return errors.Join(errGone, err)
	}
	if knownWWID != "" && disk.WWID == knownWWID {
		return nil
	}
	listed, err := onDisk(ctx, d, fmt.Sprint("identify", disk.Instance), *disk, func(dev device) (bool, error) {
		return listsAddress(dev, address)
	})
	if listed {
		return nil
	}
	if err == nil {
		err = errNoLUN
	}
	deleteErr := d.Delete(ctx, *disk)
	if deleteErr != nil {
		return deleteErr
	}
	return err
}

// scanAddress has the kernel ask for the one LUN with this number, as the kernel spells it.
func (d *Disks) scanAddress(session int, number uint64) error {
	hostNumber, ok := sysfs.SessionHost(d.sys, session)
	if !ok || !sysfs.SessionUp(d.sys, session) {
		return errDown
	}
	dir, instance, err := d.deviceDir(session, number)
	if err != nil {
		return err
	}
	if instance != 0 {
		switch kind := peripheralAt(dir); {
		case kind == 0:
			return nil
		case kind < 0x20:
			return errNoLUN // a tape or a controller that somebody else has scanned
		}
		// The kernel does not ask again about a LUN that has a placeholder.
		if err := writeTo(dir, instance, "delete", "1"); err != nil {
			return err
		}
	}

	// An offload adapter has many sessions on one host, so the target must be named.
	target := sysfs.Text(sysfs.SessionDir(d.sys, session), "target_id")
	err = d.write(fmt.Sprintf("0 %s %d", target, number), d.sys, "class/scsi_host/host"+strconv.Itoa(hostNumber), "scan")
	dir, instance, _ = d.deviceDir(session, number)
	switch {
	case instance != 0 && peripheralAt(dir) == 0:
		return nil
	case instance != 0:
		if err := writeTo(dir, instance, "delete", "1"); err != nil {
			return err
		}
	case !sysfs.SessionUp(d.sys, session): // then a scan succeeds without looking
		return errDown
	case err != nil:
		return fmt.Errorf("cannot scan: %w", err)
	}
	return errNoLUN
}

// placeSet is a set of places that is safe for concurrent use.
type placeSet struct{ places sync.Map }

func (s *placeSet) add(at place) (remove func()) {
	s.places.Store(at, true)
	return func() { s.places.Delete(at) }
}

func (s *placeSet) has(at place) bool {
	_, found := s.places.Load(at)
	return found
}
