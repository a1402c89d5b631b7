package guard

import (
	"context"

	"github.com/lund-storage/lund/daemon/records"
)

// regain brings back a path whose disk FailPath has deleted, in lund or in the guard.
// It reports whether it is done with the path.
func (v *guarded) regain(ctx context.Context, recorded records.Path) (done bool) {
	session, disk := v.look(recorded)
	wanted := v.rec.Phase == records.Attached && session != nil && v.mayWrite(*session) && !v.refused[recorded]
	switch {
	case !wanted, disk != nil && !disk.HeldFromUdev:
		return true
	case !session.Up:
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	var err error
	if disk == nil {
		err = v.host.ScanPath(ctx, *session, recorded.LUN, v.rec.LUN.WWID)
	}
	if err == nil {
		err = v.checkNewDisk(ctx, recorded)
	}
	if err != nil {
		v.log.Debug("cannot regain a path yet", "portal", recorded.Portal, "error", err)
	}
	return false
}

// checkNewDisk releases a newly scanned disk to udev if it is the volume's, and deletes any other.
func (v *guarded) checkNewDisk(ctx context.Context, recorded records.Path) error {
	_, disk := v.look(recorded)
	if disk == nil || disk.Name == "" || !disk.HeldFromUdev {
		return nil
	}
	identity, err := v.host.Identify(ctx, *disk)
	if err != nil {
		return err
	}
	if identity.WWID == v.rec.LUN.WWID {
		return v.host.ReleaseToUdev(*disk)
	}
	v.log.Error(anotherDisk, "disk", disk.Name, "wwid", identity.WWID)
	err = v.host.RemoveDisk(ctx, *disk)
	v.refused[recorded] = err == nil
	return err
}
