package survey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// diskTimeout is well within the minute after which udev deletes a disk that is held from it.
const diskTimeout = 30 * time.Second

// target is a survey that has logged in.
type target struct {
	*Surveyor
	session host.Session
	// The deleted disks are held open, which keeps their names from the next ones.
	// udev still has their events to process, and would otherwise read the next LUN.
	heldNames []func()
}

func (t *target) releaseNames() {
	for _, release := range t.heldNames {
		release()
	}
}

// errNotScanned keeps a new disk out of an exclusive volume's map. A reconfigure of multipathd could add it, and it has no key to write with.
var errNotScanned = volume.Errorf(volume.Busy, "it may be an exclusive volume that this host has through another portal; ask at that portal")

// diskOfHost returns the disk that the host has at a LUN of this portal, or nil if the survey may scan for one.
// Another initiator or portal may see another disk under the same number.
func (t *target) diskOfHost(lun uint64) (*host.Disk, error) {
	sameInitiator := func(s host.Session) bool { return volume.SameTarget(s.Initiator, t.session.Initiator) }
	samePortal := func(s host.Session) bool { return sameInitiator(s) && s.Portal == t.session.Portal }
	here := t.existingDisk(t.session.Target, lun, samePortal)
	if here != nil {
		return here, nil
	}
	elsewhere := t.existingDisk(t.session.Target, lun, sameInitiator)
	if elsewhere != nil && t.Host.Barriers.MapHidden(elsewhere.WWID) {
		return nil, errNotScanned
	}
	return nil, nil
}

// withDisk calls use with a disk of the LUN, and deletes that disk again if it has made it.
func (t *target) withDisk(ctx context.Context, lun uint64, use func(context.Context, host.Disk) error) error {
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	disk, err := t.diskOfHost(lun)
	if err != nil {
		return err
	}
	if disk != nil {
		return use(ctx, *disk)
	}
	err = t.Host.Disks.ScanPath(ctx, t.session, lun, "")
	if err != nil {
		return err
	}
	blocking.Until(ctx, diskTimeout, func() bool {
		disk, err = t.Host.Disks.Disk(t.session, lun)
		return disk == nil || disk.State == host.DiskRunning
	})
	if disk == nil {
		return errors.Join(volume.Errorf(volume.Unreachable, "the disk has gone"), err)
	}
	err = use(ctx, *disk)
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	release, holdErr := t.Host.Mounter.HoldOpen(ctx, disk.Name)
	if holdErr == nil {
		t.heldNames = append(t.heldNames, release)
	}
	return errors.Join(err, t.Host.Disks.DeleteDisks(ctx, []host.Disk{*disk}))
}

// numbers lists the target's LUNs. The kernel sends commands only to a device that it has, and
// LUN 0 need not be a disk, so this looks for the first LUN that is.
func (t *target) numbers(ctx context.Context) (luns []uint64, _ error) {
	var notScanned []uint64
	for first := range uint64(volume.MaxPeripheralLUN + 1) {
		err := t.withDisk(ctx, first, func(ctx context.Context, disk host.Disk) (err error) {
			luns, err = t.Host.Survey.ReportLUNs(ctx, disk)
			return err
		})
		switch {
		case errors.Is(err, errNotScanned):
			notScanned = append(notScanned, first)
		case volume.KindOf(err) != volume.NoSuchLun:
			isNoDisk := func(lun uint64) bool { return lun < first && !slices.Contains(notScanned, lun) }
			return slices.DeleteFunc(luns, isNoDisk), err
		}
	}
	return notScanned, nil
}

func (t *target) describeAll(ctx context.Context) (luns []volume.OfferedLUN, _ error) {
	numbers, err := t.numbers(ctx)
	if err != nil {
		return nil, err
	}
	for _, number := range numbers {
		lun := volume.OfferedLUN{LUN: number}
		err := t.withDisk(ctx, number, func(ctx context.Context, disk host.Disk) error { return t.describe(ctx, disk, &lun) })
		switch {
		case ctx.Err() != nil:
			return nil, volume.Errorf(volume.Timeout, "gave up after %d of %d LUNs; give a longer timeout", len(luns), len(numbers))
		case volume.KindOf(err) == volume.NoSuchLun:
			continue // it is a controller, a tape drive or the like
		case err != nil:
			lun.Problem = err.Error()
		}
		luns = append(luns, lun)
	}
	return luns, nil
}

func (t *target) describe(ctx context.Context, disk host.Disk, lun *volume.OfferedLUN) error {
	product := t.Host.Survey.ProductOf(disk)
	lun.Vendor, lun.Model = product.Vendor, product.Model
	identity, err := t.Host.Disks.Identify(ctx, disk)
	if err != nil {
		return err
	}
	lun.Size, lun.WWID = identity.Size, identity.WWID
	owner, _ := t.Claims.OwnerOf(claims.WWID(lun.WWID))
	if owner.Operation == "" {
		lun.Volume = owner.Name
	}
	if identity.Standby {
		return errors.New("this portal is on standby for the LUN; ask at another")
	}
	path := fencing.Path{Host: t.Host.Reservations, Disk: disk, Self: t.Self(lun.Volume)}
	holder, err := path.Holder(ctx)
	switch {
	case errors.Is(err, host.ErrConflict):
		lun.Holder = "another host, by a SCSI-2 reservation"
	case err != nil && volume.KindOf(err) != volume.Unsupported:
		return err
	case holder.Exists():
		lun.Holder = holder.Describe(path.Self)
		lun.Parked = holder.LundKey().IsParked()
	}
	content, err := t.Host.Mounter.Inspect(ctx, disk.Name)
	if err == nil {
		lun.Content = nameOf(content)
	}
	return err
}

// nameOf gives what a disk holds a short name. Where it has none of lund's own, it has blkid's.
func nameOf(content host.Content) string {
	switch {
	case content.Blank:
		return "blank"
	case content.FS != "":
		return content.FS
	case content.Other == "crypto_LUKS":
		return "luks"
	case content.Other == "LVM2_member":
		return "lvm"
	case strings.HasSuffix(content.Other, "partition table"):
		return "partitions"
	case strings.Contains(content.Other, " "):
		return "data"
	}
	return content.Other
}
