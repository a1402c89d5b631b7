package lun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps that remove the map, the disks and the sessions.

// udevRemovalTimeout is for udev to hear of a removed map. It has an end, since the next host may be waiting for this detach.
const udevRemovalTimeout = layer.StepTimeout - 5*time.Second

// prepareRemoval comes before the barrier or the map is removed.
func (j job) prepareRemoval(ctx context.Context, device string) error {
	s := j.state
	if !s.Memory.Teardown.Idle && !s.Record.Force {
		err := j.checkUnused(ctx, device, device)
		if err != nil {
			return err
		}
	}
	mp := s.LiveMap()
	neverHandedOut := s.Record.Phase == records.Undoing || s.MapHasReturned()
	if mp != nil && neverHandedOut && !s.Serving() {
		// No caller has writes queued on this map, but udev's probe of it would wait out the ride-out.
		return j.host.Maps.StopQueueing(ctx, *mp)
	}
	return nil
}

// nameUser explains why a device could not be removed.
func (j job) nameUser(ctx context.Context, device string, busy error) error {
	err := j.checkUnused(ctx, device, device)
	if err != nil {
		return err
	}
	// udev is slow to let go, which is no reason to tell the caller to stop something.
	return volume.Errorf(volume.Failed, "%v", busy)
}

func (j job) removeMap(ctx context.Context) error {
	mp := *j.state.Map
	if j.state.Record.Force {
		brief, cancel := context.WithTimeout(ctx, lunplan.LastFlush)
		defer cancel()
		if j.host.Maps.RemoveMap(brief, mp) == nil {
			return nil
		}
		return j.host.Maps.FailMap(ctx, mp)
	}
	err := j.prepareRemoval(ctx, mp.Device)
	if err != nil {
		return err
	}
	err = j.host.Maps.RemoveMap(ctx, mp)
	if volume.KindOf(err) == volume.Busy {
		return j.nameUser(ctx, mp.Device, err)
	}
	return err
}

// awaitMultipathd gives up in the end, since a multipathd that hangs on another LUN must not hold this volume for good.
func (j job) awaitMultipathd(ctx context.Context) error {
	err := j.host.Maps.AwaitMultipathd(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		j.env.Log.Warn("multipathd does not answer, and may make the map again; lunctl leaks would list it")
		return nil
	}
	return err
}

func (j job) setWritable(context.Context) error {
	return j.host.Devices.SetReadOnly(j.state.Top().Name, false)
}

// removeDisk deletes one disk. That of another WWID may since have become someone else's.
func (j job) removeDisk(ctx context.Context) (result, error) {
	s, disk := j.state, *j.path.Disk
	err := j.checkExpendable(ctx)
	pathIsGoing := !s.GoingUp() || !j.path.Wanted
	if volume.KindOf(err) == volume.Busy && pathIsGoing && !s.HasOurDisk(j.path) {
		j.host.Disks.DropUdevHold(disk)
		return result{spared: true}, nil
	}
	_, inMap := s.InMap(j.path)
	if err == nil && inMap {
		err = j.prepareReload(ctx)
	}
	if err == nil {
		err = j.host.Disks.RemoveDisk(ctx, disk)
	}
	if err != nil {
		return result{}, err
	}
	return result{}, j.removeEmptiedMap(ctx, disk.MapWWID)
}

// checkExpendable returns Busy if removing the path's disk could harm someone. A disk that lund
// added to a map that has paths of its own takes nothing away by going.
func (j job) checkExpendable(ctx context.Context) error {
	disk := j.path.Disk
	if j.args.Removal.IgnoreUsers || disk.Name == "" {
		return nil
	}
	if disk.MapWWID != "" && !j.path.Record.Found {
		mp, err := j.host.Maps.Map(disk.MapWWID)
		if err != nil || (mp != nil && mp.HasPathBeyond(j.state.ScannedDisks())) {
			return err
		}
	}
	return j.checkUnused(ctx, "disk "+disk.Name+" ("+disk.WWID+")", disk.Name)
}

// removeEmptiedMap removes the map of a wrong disk. multipathd leaves it behind if udev happened to have it open.
func (j job) removeEmptiedMap(ctx context.Context, wwid string) error {
	if wwid == "" || wwid == j.wwid() || j.shared.Claims.IsClaimed(claims.WWID(wwid)) {
		return nil
	}
	mp, _ := j.host.Maps.Map(wwid) // one that cannot be read is left to lunctl leaks
	if mp == nil || len(mp.Paths) > 0 {
		return nil
	}
	return j.host.Maps.RemoveMap(ctx, *mp)
}

var errLoginPending = volume.Errorf(volume.Timeout, "a login from before a restart of lund or iscsid has not ended")

// leaveSession follows the end of the path's claim on its session, and logs out if that was the last.
func (j job) leaveSession(ctx context.Context) error {
	p, rec := j.path, j.state.Record
	if j.state.NeedsReinstating(p) {
		j.handBackDisk(ctx)
	}
	if p.Adopted() && rec.Phase != records.Undoing {
		err := j.shared.Sessions.LogoutGivenUp(ctx, *p.Session)
		if err != nil && !rec.Force {
			return err
		}
		if err != nil {
			j.env.Log.Warn("cannot log out of an adopted session; lunctl leaks can remove it", "portal", p.Record.Portal.String(), "error", err)
		}
	}
	if !j.lastUser {
		return nil
	}
	if p.Session == nil && j.loginMayBePending() {
		return errLoginPending
	}
	err := j.shared.Sessions.LogoutIfUnused(ctx, p.Record.SessionKey())
	if err != nil && rec.Force {
		j.env.Log.Warn("cannot log out yet; lund will keep trying", "portal", p.Record.Portal.String(), "error", err)
		j.shared.Sessions.SweepSoon()
		return nil
	}
	return err
}

// handBackDisk puts a disk that stays on the host back in use.
func (j job) handBackDisk(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lunplan.LastFlush)
	defer cancel()
	err := errors.Join(j.setRunning(ctx), j.reinstatePath(ctx))
	if err != nil {
		j.env.Log.Warn("a disk that stays on the host is left out of use", "disk", j.path.Disk.Name, "error", err)
	}
}

// loginMayBePending reports whether the path's session may yet appear. iscsid carries on with a login when lund
// dies, and says nothing until it ends. A restarted iscsid also takes up, and finishes, the logins of the one before.
func (j job) loginMayBePending() bool {
	justRestarted := j.env.Resumed && time.Since(j.shared.Started) < j.state.Settings.LoginTimeout+time.Second
	return slices.ContainsFunc(j.host.Initiator.PendingLogins(), func(s host.Session) bool {
		return justRestarted || (!j.state.Record.Force && s.Key() == j.path.Record.SessionKey())
	})
}

// tidy removes lund's own traces.
func (j job) tidy(ctx context.Context) error {
	rec := j.state.Record
	j.awaitUdev(ctx)
	if rec.Isolated() {
		err := j.unhideMap(ctx)
		if err != nil {
			return err
		}
	}
	if rec.LUN.WWID != "" && !rec.Probe {
		j.host.Maps.ClearRideOut(rec.LUN.WWID)
	}
	return nil
}

// awaitUdev gives udev time to hear that the map is gone. The next attach would wait for that too, but not if lund restarted meanwhile.
func (j job) awaitUdev(ctx context.Context) {
	s := j.state
	gone := removedMap{j.wwid(), j.mapEntry, time.Now()}
	switch {
	case !s.HadMap() || s.Intent.Goal == layer.Shutdown:
	case s.Record.Force:
		j.shared.noteRemoval(ctx, s.Record.Spec, gone)
	case s.Map == nil && !j.host.Links.AwaitRemoval(ctx, gone.wwid, gone.entry, udevRemovalTimeout):
		j.env.Log.Warn("udev is behind, and may not have heard that the map is gone")
		j.shared.noteRemoval(ctx, s.Record.Spec, gone)
	}
}
