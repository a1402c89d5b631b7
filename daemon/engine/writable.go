package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// writeRefusal is why the target would refuse a write on a path. The zero value says that it would not.
// multipath does not retry such a write on another path, so one path's refusal is the volume's.
type writeRefusal struct {
	health volume.Health // Broken if writes fail, and Degraded if the target does not say
	reason string
}

// askWriteRefusal finds out without a write. If the target does not answer, the last answer stands.
func (e *Engine) askWriteRefusal(ctx context.Context, a *assessment, p path) writeRefusal {
	if a.rec.Spec.ReadOnly || a.rec.Probe {
		return writeRefusal{}
	}
	protected, err := e.host.WriteProtected(ctx, *p.disk)
	switch {
	case protected:
		return writeRefusal{volume.HealthFailed, "writes fail: the array has write-protected the LUN; check its free space and the LUN's settings"}
	case isSilence(ctx, err):
		return p.writeRefusal
	case a.rec.Spec.Exclusive: // its defence reads the reservation
		return writeRefusal{}
	}
	refusal, err := e.askReservationRefusal(ctx, a, p)
	if isSilence(ctx, err) {
		return p.writeRefusal
	}
	return refusal
}

func isSilence(ctx context.Context, err error) bool {
	return ctx.Err() != nil || volume.KindOf(err) == volume.Unreachable
}

// askReservationRefusal allows for cluster software on this host, which may have registered it.
func (e *Engine) askReservationRefusal(ctx context.Context, a *assessment, p path) (writeRefusal, error) {
	fp := e.fencePath(a.rec, *p.disk)
	holder, err := fp.Holder(ctx)
	if errors.Is(err, host.ErrConflict) {
		return writeRefusal{volume.HealthFailed, "I/O fails: another host has the LUN by a SCSI-2 reservation; release it there"}, nil
	}
	if err != nil || !holder.Exists() {
		return writeRefusal{}, err
	}
	reserved := "the LUN is reserved by " + holder.Describe(fp.Self)
	if holder.LundKey() != 0 {
		return writeRefusal{volume.HealthFailed, "writes fail: " + reserved + "; free it with detach --release on that host, or with lunctl release"}, nil
	}
	registrants, err := e.host.Registrants(ctx, *p.disk)
	if err != nil {
		return writeRefusal{volume.Degraded, reserved + ", and the target does not say whether this host may write"}, err
	}
	if mayWrite(holder, registrants, p.session.Initiator) {
		return writeRefusal{}, nil
	}
	return writeRefusal{volume.HealthFailed, "writes fail: " + reserved + "; release it on the host that holds it"}, nil
}

// mayWrite applies the reservation's type: those from RegistrantsOnly up admit every registrant, and the others only the holder.
func mayWrite(holder fencing.Holder, registrants []host.Registrant, initiator string) bool {
	return slices.ContainsFunc(registrants, func(r host.Registrant) bool {
		return volume.SameTarget(r.Initiator, initiator) && (r.Holds || holder.Type >= host.RegistrantsOnly)
	})
}

// writeRefusal returns the worst that stands in the way of the volume's writes.
func (a *assessment) writeRefusal() (worst writeRefusal) {
	if a.wantsReadOnly() {
		return writeRefusal{}
	}
	for i, p := range a.paths {
		if a.diagnoses[i].serves() && p.writeRefusal.health != "" && worst.health != volume.HealthFailed {
			worst = p.writeRefusal
		}
	}
	dev, _ := a.device()
	if worst.health != volume.HealthFailed && dev.readOnly && !a.rec.Presence.ReadOnlyForMounts {
		return writeRefusal{volume.HealthFailed, "writes fail: the kernel has the device read-only, as it does for a LUN that was write-protected " +
			"when it was scanned; detach it and attach it again"}
	}
	return worst
}
