package guard

import (
	"context"

	"github.com/lund-storage/lund/daemon/records"
)

// regain brings back a path whose disk a hold has deleted, be it lund's hold or the guard's.
// It reports whether it is done with the route.
func (v *guarded) regain(ctx context.Context, route records.Path) (done bool) {
	session, disk := v.look(route)
	wanted := v.rec.Phase == records.Attached && session != nil && v.mayWrite(*session) && !v.refused[route]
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
		err = v.host.ScanPath(ctx, *session, route.LUN, v.rec.LUN.WWID)
	}
	if err == nil {
		err = v.judge(ctx, route)
	}
	if err != nil {
		v.log.Debug("cannot regain a path yet", "portal", route.Portal, "error", err)
	}
	return false
}

// judge hands a newly scanned disk to multipathd if it is the volume's, and deletes any other.
func (v *guarded) judge(ctx context.Context, route records.Path) error {
	_, disk := v.look(route)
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
	v.refused[route] = err == nil
	return err
}
