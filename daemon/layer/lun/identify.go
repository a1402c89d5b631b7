package lun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/volume"
)

// inquiry is what the target says of one path: which LUN is behind it, and whether it would take a write.
type inquiry struct {
	identity     host.Identity // without its round trip, so that answers can be compared
	roundTrip    time.Duration
	writeRefusal lunplan.WriteRefusal
}

func (j job) identify(ctx context.Context) (result, error) {
	disk := *j.path.Disk
	identity, err := j.host.Disks.Identify(ctx, disk)
	answer := inquiry{identity: identity, roundTrip: identity.RoundTrip}
	answer.identity.RoundTrip = 0
	isOurs := err == nil && identity.WWID == disk.WWID && (j.wwid() == "" || identity.WWID == j.wwid())
	if isOurs {
		err = j.checkReservation(ctx)
	}
	if isOurs && err == nil && !identity.Standby {
		answer.writeRefusal = j.askWriteRefusal(ctx)
	}
	return result{inquiry: answer}, err
}

// screenFor returns nil for a volume that lacks a path, since the change of LUNs may have brought that path's LUN back.
func (h Host) screenFor(s *lunplan.State) layer.Screen {
	if !s.AllPathsConfirmed() {
		return nil
	}
	return func(ctx context.Context, session int) bool {
		return !slices.ContainsFunc(s.Paths, func(p lunplan.Path) bool {
			return p.Session.ID == session && !h.Disks.HasWWID(ctx, *p.Disk, s.Memory.WWID)
		})
	}
}

// checkReservation asks, of a path that has come or come back, whether it may write.
func (j job) checkReservation(ctx context.Context) error {
	rec, path := j.state.Record, j.fencePath(*j.path.Disk)
	switch {
	case j.state.Holds() && j.path.Registered() && j.path.Memory.Identity == nil:
		return fencing.VerifyRegistration(ctx, path, rec.Presence.Key)
	case rec.Isolated() || rec.Spec.ReadOnly || rec.Presence.IdentityConfirmed:
		return nil
	}
	holder, err := path.Holder(ctx)
	switch key := holder.LundKey(); {
	case gotNoAnswer(ctx, err):
		return err
	case key.IsParked():
		return volume.Errorf(volume.Reserved, "the LUN is reserved by %s, so writes would fail; attach it with exclusive or "+
			"read_only, or free it with lunctl release", holder.Describe(path.Self))
	case key != 0:
		return volume.Errorf(volume.Reserved, "the LUN is held by %s, so writes would fail; detach it there, or attach it with read_only",
			holder.Describe(path.Self))
	}
	return nil // other software's reservations, and a target that has none, are the caller's affair
}

func gotNoAnswer(ctx context.Context, err error) bool {
	return ctx.Err() != nil || volume.KindOf(err) == volume.Unreachable
}

func writesFail(why string) lunplan.WriteRefusal {
	return lunplan.WriteRefusal{Health: volume.HealthFailed, Reason: "writes fail: " + why}
}

// askWriteRefusal finds out without a write. If the target does not answer, the last answer stands.
func (j job) askWriteRefusal(ctx context.Context) lunplan.WriteRefusal {
	rec := j.state.Record
	if rec.Spec.ReadOnly || rec.Probe {
		return lunplan.WriteRefusal{}
	}
	protected, err := j.host.Disks.WriteProtected(ctx, *j.path.Disk)
	switch {
	case protected:
		return writesFail("the array has write-protected the LUN; check its free space and the LUN's settings")
	case gotNoAnswer(ctx, err):
		return j.path.Memory.WriteRefusal
	case rec.Spec.Exclusive: // its defence reads the reservation
		return lunplan.WriteRefusal{}
	}
	refusal, err := j.askReservationRefusal(ctx)
	if gotNoAnswer(ctx, err) {
		return j.path.Memory.WriteRefusal
	}
	return refusal
}

// askReservationRefusal allows for cluster software on this host, which may have registered it.
func (j job) askReservationRefusal(ctx context.Context) (lunplan.WriteRefusal, error) {
	path := j.fencePath(*j.path.Disk)
	holder, err := path.Holder(ctx)
	if errors.Is(err, host.ErrConflict) {
		const reason = "I/O fails: another host has the LUN by a SCSI-2 reservation; release it there"
		return lunplan.WriteRefusal{Health: volume.HealthFailed, Reason: reason}, nil
	}
	if err != nil || !holder.Exists() {
		return lunplan.WriteRefusal{}, err
	}
	reserved := "the LUN is reserved by " + holder.Describe(path.Self)
	switch key := holder.LundKey(); {
	case key.IsParked():
		return writesFail(reserved + "; free it with lunctl release, on a host that does not have it attached"), nil
	case key != 0:
		return writesFail(reserved + "; free it with lunctl detach --release on that host"), nil
	}
	registrants, err := j.host.Reservations.Registrants(ctx, *j.path.Disk)
	switch {
	case err != nil:
		return lunplan.WriteRefusal{Health: volume.Degraded, Reason: reserved + ", and the target does not say whether this host may write"}, err
	case mayWrite(holder, registrants, j.path.Session.Initiator):
		return lunplan.WriteRefusal{}, nil
	}
	return writesFail(reserved + "; release it on the host that holds it"), nil
}

// mayWrite applies the reservation's type: those from RegistrantsOnly up admit every registrant, and the others only the holder.
func mayWrite(holder fencing.Holder, registrants []host.Registrant, initiator string) bool {
	return slices.ContainsFunc(registrants, func(r host.Registrant) bool {
		return volume.SameTarget(r.Initiator, initiator) && (r.Holds || holder.Type >= host.RegistrantsOnly)
	})
}
