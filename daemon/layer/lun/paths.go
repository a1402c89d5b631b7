package lun

import (
	"cmp"
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps that bring paths up and put them in the map.

// mappedRecoveryTimeout is multipathd's own fast_io_fail_tmo. The map holds the I/O, so a session should
// fail over quickly from the start. The host shortens it to nothing once the map's ride-out is in force.
const mappedRecoveryTimeout = volume.RideOut(5 * time.Second)

func (j job) resolve(ctx context.Context) (result, error) {
	path := j.path.Record
	address, err := j.shared.Sessions.Resolve(ctx, path.Portal, path.Interface, path.Address)
	return result{address: address}, err
}

func (j job) login(ctx context.Context) error {
	rec, path := j.state.Record, j.path.Record
	login := host.Login{
		Target: path.Target, Address: path.Address, Iface: path.Iface, Interface: path.Interface,
		Initiator: cmp.Or(path.Initiator, rec.Spec.InitiatorName), CHAP: rec.Spec.CHAP, DiscoveryCHAP: rec.Spec.DiscoveryCHAP,
		RecoveryTimeout: rec.Spec.RideOut, Timeout: j.state.Settings.LoginTimeout,
	}
	if rec.LUN.Mapped {
		login.RecoveryTimeout = mappedRecoveryTimeout
	}
	return j.shared.Sessions.Login(ctx, path.SessionKey(), login, j.attempt.Since)
}

// reachPortal tells a session that the network keeps down from one that the target does. Either answer is a success.
func (j job) reachPortal(ctx context.Context) (result, error) {
	err := j.host.Initiator.Reach(ctx, j.path.Record.Address, j.path.Record.Interface)
	return result{answered: err == nil}, nil
}

func (j job) scan(ctx context.Context) error {
	err := j.awaitEarlierDetach(ctx)
	if err != nil {
		return err
	}
	scan := j.host.Disks.Scan
	if j.state.Record.LUN.Mapped {
		scan = j.host.Disks.ScanPath
	}
	return scan(ctx, *j.path.Session, j.path.Record.LUN, j.state.EstablishedWWID())
}

// awaitEarlierDetach waits for what an earlier detach has left under way: a logout, and udev's handling of the old map.
func (j job) awaitEarlierDetach(ctx context.Context) error {
	rec := j.state.Record
	err := j.shared.Sessions.AwaitLogout(ctx, j.path.Record.SessionKey(), *j.path.Session)
	if err != nil || !rec.LUN.Mapped || rec.Probe {
		return err
	}
	return j.shared.awaitRemoval(ctx, rec.Spec)
}

func (j job) releaseToUdev(context.Context) error { return j.host.Disks.ReleaseToUdev(*j.path.Disk) }

func (j job) triggerUdev(context.Context) error {
	pauses := j.attempt.Tries + 1 // one comes before the first try
	if !layer.ShouldRetrigger(pauses, j.host.Links.UdevIsBusy()) {
		return nil
	}
	return j.host.Links.TriggerUdev(j.path.Disk.Name)
}

func (j job) setRunning(ctx context.Context) error { return j.host.Disks.SetRunning(ctx, *j.path.Disk) }

func (j job) setOffline(ctx context.Context) error { return j.host.Disks.SetOffline(ctx, *j.path.Disk) }

func (j job) rescan(ctx context.Context) error { return j.host.Disks.Rescan(ctx, *j.path.Disk) }

func (j job) failPath(ctx context.Context) error { return j.host.Maps.FailPath(ctx, *j.path.Disk) }

func (j job) reinstatePath(ctx context.Context) error {
	return j.host.Maps.ReinstatePath(ctx, *j.path.Disk)
}

func (j job) setRecoveryTimeout(context.Context) error {
	return j.host.Initiator.SetRecoveryTimeout(*j.path.Session, j.state.Record.Spec.RideOut)
}

func (j job) setRideOut(context.Context) (result, error) {
	rideOut := j.state.Record.Spec.RideOut
	j.host.Maps.SetRideOut(j.wwid(), rideOut)
	return result{rideOut: rideOut}, nil
}

// prepareReload comes before whatever makes multipathd load a new table.
func (j job) prepareReload(ctx context.Context) error {
	for _, disk := range j.state.UnconfirmedDisks() {
		err := j.host.Disks.SetOffline(ctx, disk)
		if err != nil {
			return err
		}
	}
	away := j.state.DisksAwayDuringRemap()
	if len(away) == 0 {
		return nil
	}
	return j.host.Disks.DeleteDisks(ctx, away)
}

func (j job) forgetPath(ctx context.Context) error {
	err := j.prepareReload(ctx)
	if err != nil {
		return err
	}
	return j.host.Maps.ForgetPath(ctx, *j.path.Disk)
}

func (j job) addToMap(ctx context.Context) error {
	// A map that a forced detach left open may have gone only since the scan.
	if j.state.Map == nil {
		err := j.shared.awaitRemoval(ctx, j.state.Record.Spec)
		if err != nil {
			return err
		}
	}
	err := j.prepareReload(ctx)
	if err != nil {
		return err
	}
	return j.host.Maps.AddPaths(ctx, j.wwid(), j.args.Disks)
}

func (j job) resizeMap(ctx context.Context) error {
	err := j.prepareReload(ctx)
	if err != nil {
		return err
	}
	return j.host.Maps.ResizeMap(ctx, *j.state.Map, j.state.Record.LUN.Size)
}

func (j job) setReadOnly(ctx context.Context) error {
	s := j.state
	device := s.Top().Name
	// Only a device that lund has just made is sure to have no writer.
	wasFound := s.Record.Presence.FoundMap || s.HasFoundDisk()
	if wasFound && s.Record.Phase == records.Attaching {
		err := j.checkUnused(ctx, "it would become read-only, but it", device)
		if err != nil {
			return err
		}
	}
	return j.host.Devices.SetReadOnly(device, true)
}

// offer is a target's answer to SendTargets.
type offer struct{ askedAt, portals []volume.Portal }

// discover asks all of a volume's portals at once, and takes the first answer.
func (j job) discover(ctx context.Context) (result, error) {
	type answer struct {
		portal  volume.Portal
		targets []volume.Target
		err     error
	}
	spec := j.state.Record.Spec
	questions := len(spec.Portals) * len(spec.SessionInterfaces())
	answers := make(chan answer, questions)
	for _, portal := range spec.Portals {
		for _, from := range spec.SessionInterfaces() {
			question := volume.Discovery{Portal: portal, Interface: from, InitiatorName: spec.InitiatorName, CHAP: spec.DiscoveryCHAP}
			j.env.Go(func() {
				targets, err := j.shared.Sessions.Discover(ctx, question, j.state.Settings)
				answers <- answer{portal, targets, err}
			})
		}
	}
	var worst error
	for range questions {
		a := <-answers
		if a.err == nil {
			return result{offer: offer{spec.Portals, portalsOf(spec.Target, a.targets)}}, nil
		}
		if lunplan.MoreTelling(a.err, worst) || worst == nil {
			worst = volume.Errorf(volume.KindOf(a.err), "discovery at %s: %w", a.portal, a.err)
		}
	}
	return result{}, worst
}

func portalsOf(name string, targets []volume.Target) (portals []volume.Portal) {
	for _, target := range targets {
		if volume.SameTarget(target.Name, name) {
			portals = append(portals, target.Portals...)
		}
	}
	return portals
}
