package lun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps that get, keep and give up an exclusive volume's reservation. Package fencing has the protocol.

// parkTimeout is short because a failure costs no more than the next host's wait.
const parkTimeout = 10 * time.Second

// Self is this host, with the keys that a record lists as its own.
func (s *Shared) Self(rec records.Record) fencing.Self {
	return fencing.Self{Tag: s.Tag, Keys: rec.LUN.OwnKeys}
}

// FencePath is a disk as package fencing takes it.
func (s *Shared) FencePath(rec records.Record, disk host.Disk) fencing.Path {
	return fencing.Path{Host: s.Host.Reservations, Disk: disk, Self: s.Self(rec)}
}

func (j job) fencePath(disk host.Disk) fencing.Path { return j.shared.FencePath(j.state.Record, disk) }

func (j job) hideMap(ctx context.Context) error {
	// Hiding a map that someone uses would have systemd unmount it.
	if !j.state.Holds() {
		err := j.checkAlone(ctx, j.state.HasFoundDisk())
		if err != nil {
			return err
		}
	}
	return j.host.Barriers.HideMap(j.env.Name, j.wwid())
}

func (j job) unhideMap(context.Context) error { return j.host.Barriers.UnhideMap(j.env.Name, j.wwid()) }

// isOnOurPath reports whether a disk is, now, on one of the volume's paths.
func (j job) isOnOurPath(c host.Claimant) bool {
	reader := j.shared.pathReader(j.state.Record)
	return slices.ContainsFunc(j.state.Record.Presence.Paths, func(entry records.Path) bool {
		p, err := reader.read(entry)
		return err == nil && p.Disk != nil && p.Disk.Instance == c.Instance
	})
}

// checkAlone refuses while something else on this host reaches the LUN. A write that it has
// queued would get through once this host has a key.
func (j job) checkAlone(ctx context.Context, mayHaveUsers bool) error {
	claimants, err := j.host.Disks.Claimants(j.wwid())
	if err != nil {
		return err
	}
	var devices []string
	for _, c := range claimants {
		if !j.isOnOurPath(c) {
			return volume.Errorf(volume.Busy, "disk %s reaches the LUN by a session that is not this volume's, "+
				"and cannot be fenced; log that session out", c.Disk)
		}
		devices = append(devices, c.Disk)
	}
	err = j.removeOldBarrier(ctx)
	if err != nil {
		return err
	}
	if j.state.Map != nil {
		devices = append(devices, j.state.Map.Device)
	}
	if !mayHaveUsers || len(devices) == 0 {
		return nil
	}
	return j.checkUnused(ctx, "the LUN", devices...)
}

func (j job) removeOldBarrier(ctx context.Context) error {
	barrier, err := j.host.Barriers.Barrier(j.wwid())
	if err != nil || barrier == nil {
		return err
	}
	err = j.host.Barriers.RemoveBarrier(ctx, j.wwid(), false)
	if err != nil {
		return volume.Errorf(volume.Busy, "%s, this disk's last device, is still open; stop what uses it", barrier.Device)
	}
	return nil
}

func (j job) acquire(ctx context.Context) (result, error) {
	s := j.state
	allowed := result{takeover: s.Intent.Takeover}
	claim, err := j.contest(ctx)
	if volume.KindOf(err) == volume.Reserved {
		j.env.Metrics.Fencing(volume.Refused)
	}
	if err != nil {
		return allowed, err
	}
	if claim.Evicts() {
		j.env.Log.Warn("took the LUN over", "holder", claim.Holder.Describe(j.shared.Self(s.Record)), "takeover", allowed.takeover.String())
		j.env.Metrics.Fencing(volume.TookOver)
	}
	// This is saved also if the attach has been given up meanwhile, so that its teardown parks the key.
	return allowed, j.env.Recorder.SaveFromStep(j.env.Ctx, func(r *records.Record) {
		r.LUN.OwnKeys = []fencing.Key{claim.Key} // the claim has removed every other key from the LUN
		r.Presence.Key = claim.Key
		r.Presence.ReplacedHolder = claim.Holder.Exists()
		r.EditPath(j.path.Record, func(entry *records.Path) { entry.RegisteredOn = j.path.Session.ID })
	})
}

func (j job) contest(ctx context.Context) (*fencing.Claim, error) {
	rec := j.state.Record
	// A map or a disk that lund has only just made has no writer.
	err := j.checkAlone(ctx, rec.Presence.FoundMap || j.env.Resumed || j.state.HasFoundDisk())
	if err != nil {
		return nil, err
	}
	path := j.fencePath(*j.path.Disk)
	terms := fencing.Terms{Takeover: j.state.Intent.Takeover, Returning: rec.Established && rec.Unattended()}
	terms.Challenging = func(holder fencing.Holder) {
		j.env.Log.Info("challenging the holder", "holder", holder.Describe(path.Self))
		j.env.Metrics.Fencing(volume.Challenged)
		j.defence.setChallenged(holder.Describe(path.Self))
	}
	defer j.defence.setChallenged("")
	savedKeys := false
	terms.SaveKeys = func(ctx context.Context, keys []fencing.Key) error {
		savedKeys = true
		return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.LUN.OwnKeys = keys })
	}
	claim, err := fencing.Acquire(ctx, path, terms)
	if savedKeys && volume.KindOf(err) == volume.Reserved {
		// The keys of this try have lost for certain, and a host with the same id may pick one later.
		err = errors.Join(err, terms.SaveKeys(j.env.Ctx, path.Self.Keys))
	}
	return claim, err
}

// defend runs for as long as the path is registered. It never waits for the stack's goroutine, whose saves may be slow.
func (j job) defend(ctx context.Context) (result, error) {
	defer j.defence.remove(j.path.ID)
	err := j.defence.paths.Defend(ctx, j.fencePath(*j.path.Disk), j.state.Record.Presence.Key, func(keys []fencing.Key, err error) {
		j.defence.set(j.path.ID, keys, err)
	})
	lost, isLost := errors.AsType[*fencing.LostError](err)
	if !isLost {
		return result{}, err
	}
	// Being fenced is final, so it must not be the answer of another disk that has taken this one's place.
	err = j.host.confirmWWID(ctx, *j.path.Disk, j.wwid())
	if err != nil {
		j.env.Clock.Wake(layer.Recheck)
		return result{}, err
	}
	return result{lost: lost}, nil
}

func (j job) failForeignDisks(ctx context.Context) error {
	claimants, err := j.host.Disks.Claimants(j.wwid())
	for _, c := range claimants {
		// One of lund's own may have come since the observation.
		if !slices.Contains(j.args.Foreign, c.Disk) || j.isOnOurPath(c) {
			continue
		}
		// MapWWID is left out, so that the path is not failed behind a stopped multipathd's back.
		// The barrier would then be resumed, and multipathd would reinstate the path when it starts.
		err = errors.Join(err, j.host.Maps.FailPath(ctx, host.Disk{Name: c.Disk, Instance: c.Instance, WWID: j.wwid()}))
	}
	return err
}

// releaseIfFoundFree lets a first attach that has failed leave the LUN as it was.
// Parking keeps out the queued writes of an evicted host, and there was none.
func (j job) releaseIfFoundFree(ctx context.Context, disk host.Disk) {
	rec := j.state.Record
	wasFoundFree := rec.Phase == records.Undoing && !rec.Established && !rec.Presence.ReplacedHolder
	if !wasFoundFree {
		return
	}
	err := fencing.Release(ctx, j.fencePath(disk), nil)
	if err != nil {
		j.env.Log.Warn("cannot release the LUN, which stays parked; see lunctl release", "error", err)
	}
}

// park tries each registered path once. If none can do it, the next host only has to wait out the challenge.
func (j job) park(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, parkTimeout)
	defer cancel()
	err := errors.New("no path works")
	for _, p := range j.state.Paths {
		if !p.Registered() || !p.Answering() || !j.state.HasOurDisk(p) {
			continue
		}
		err = fencing.Park(ctx, j.fencePath(*p.Disk), j.state.Record.Presence.Key)
		if err == nil {
			j.releaseIfFoundFree(ctx, *p.Disk)
			return nil
		}
	}
	j.env.Log.Warn("cannot park the reservation; the next host will have to take the LUN over", "error", err)
	return nil
}
