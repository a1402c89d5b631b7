package lun

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/layer/lun/pathplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Prepare completes the first record of an attach or a probe, which has to be saved before the host is touched.
// adopted are the sessions of a disk that was attached by hand.
func (l *Layer) Prepare(rec *records.Record, multipathdRuns bool, adopted []host.Session) error {
	rec.LUN.ExtraSessions = 0
	if multipathdRuns && !rec.Probe && adopted == nil {
		rec.LUN.ExtraSessions = l.host.Initiator.SessionsPerPortal() - 1
	}
	for _, session := range adopted {
		address, err := netip.ParseAddrPort(session.Current)
		if err == nil && !session.Portal.Address().IsValid() {
			l.resolved[session.Portal] = address
		}
	}
	paths, err := l.readNewPaths(*rec, l.WantedPaths(*rec), adopted)
	if err != nil {
		return err
	}
	empty := lunplan.State{Record: *rec}
	for _, p := range paths {
		rec.Presence.Paths = append(rec.Presence.Paths, empty.FirstEntry(p))
	}
	needsMap := len(paths) > 1 || rec.Spec.Exclusive
	// A volume that never gives up can wait for multipathd.
	rec.LUN.Mapped = multipathdRuns || rec.Probe || (needsMap && rec.Unattended())
	switch {
	case rec.Spec.Exclusive && !rec.LUN.Mapped:
		return lunplan.ErrExclusiveNeedsMap
	case needsMap && !rec.LUN.Mapped:
		return lunplan.ErrPathsNeedMap
	}
	err = pathplan.CheckMinPaths(rec.Spec, rec.Presence.Paths, rec.Wait.MinPaths)
	if err != nil || rec.LUN.WWID == "" {
		return err
	}
	return l.claimWWID(*rec, rec.LUN.WWID)
}

// readNewPaths observes the wanted paths that the record lacks.
func (l *Layer) readNewPaths(rec records.Record, wanted []records.Path, adopted []host.Session) ([]lunplan.Path, error) {
	var paths []lunplan.Path
	reader := l.shared.pathReader(rec)
	for _, entry := range wanted {
		if slices.ContainsFunc(rec.Presence.Paths, entry.SameAs) {
			continue
		}
		i := slices.IndexFunc(adopted, func(s host.Session) bool { return entry.MayBorrow(s, rec.Spec) })
		if i >= 0 {
			entry.Adopted = adopted[i].ID
		}
		p, err := reader.read(entry)
		if err != nil {
			return nil, err
		}
		paths = append(paths, p)
	}
	return paths, nil
}

// Learn implements layer.Layer.
func (l *Layer) Learn() error {
	s := l.state
	updates := []func(*lunplan.State) (changed bool, _ error){l.learnWWID, l.learnPaths, l.pinDisk, l.learnDevice}
	switch {
	case s.Fenced():
		return nil
	case s.Record.Probe:
		updates = updates[:2] // with no pinned disk there is never a device
	}
	for _, update := range updates {
		changed, err := update(s)
		if changed || err != nil {
			return err
		}
	}
	return nil
}

// learnWWID takes the first disk that turns up as the volume's.
func (l *Layer) learnWWID(s *lunplan.State) (bool, error) {
	p, found := s.FirstDisk()
	if l.memory.WWID != "" || !found {
		return false, nil
	}
	err := l.claimWWID(s.Record, p.Disk.WWID)
	mayPass := !layer.Definite(err) || errors.Is(err, claims.ErrOperationUnderWay)
	if err != nil && mayPass {
		return false, err
	}
	if err != nil {
		l.memoryOf(p.ID).Refusal = reconcile.Failure{Err: err, At: s.Now}
		l.memory.Fatal = err
	}
	l.env.Clock.LookAgain()
	return true, nil
}

// claimWWID makes a WWID the volume's, unless something else on the host goes by it.
func (l *Layer) claimWWID(rec records.Record, wwid string) error {
	err := l.account.ClaimWWID(wwid)
	if err != nil {
		return err
	}
	err = l.checkNoRival(rec, wwid)
	if err != nil {
		l.account.DropWWID()
		return err
	}
	l.memory.WWID = wwid
	return nil
}

func (l *Layer) checkNoRival(rec records.Record, wwid string) error {
	mp, err := l.host.Maps.Map(wwid)
	if err != nil {
		return err
	}
	if mp != nil && mp.Failed {
		// New paths would bring it back to life under a filesystem that has lost writes.
		return volume.Errorf(volume.Busy, "%s, this disk's last device, is still open since a forced detach; stop what uses it", mp.Device)
	}
	err = l.shared.CheckUnowned(mp)
	if err != nil {
		return err
	}
	claimants, err := l.host.Disks.Claimants(wwid)
	for _, c := range claimants {
		isFromOurTarget := slices.ContainsFunc(rec.Spec.Paths(), func(p volume.ExtraPath) bool { return volume.SameTarget(p.Target, c.Target) })
		if !isFromOurTarget {
			return volume.Errorf(volume.WrongDisk, "disk %s, which is not from this target, also claims WWID %s, and multipathd "+
				"would take the two for one; remove it, or list its target in extra_paths if it is the same LUN", c.Disk, wwid)
		}
	}
	return err
}

// learnPaths records new paths, and forgets the old ones that have been removed.
func (l *Layer) learnPaths(s *lunplan.State) (bool, error) {
	added, err := l.readNewPaths(s.Record, s.Wanted, nil)
	if err != nil {
		return false, err
	}
	paths := s.NextPaths(added)
	if slices.Equal(paths, s.Record.Presence.Paths) {
		return false, nil
	}
	err = l.env.Recorder.Save(func(r *records.Record) { r.Presence.Paths = paths })
	if err != nil {
		return false, err
	}
	for _, p := range s.Paths {
		if !slices.ContainsFunc(paths, p.Record.SameAs) {
			delete(l.paths, p.ID)
		}
	}
	return true, nil
}

// pinDisk saves the WWID once the target has confirmed it.
func (l *Layer) pinDisk(s *lunplan.State) (bool, error) {
	if s.LacksMultipathd() {
		l.giveUp(lunplan.ErrPathsNeedMap)
	}
	p, confirmed := s.ConfirmingPath()
	if s.Record.Presence.IdentityConfirmed || !confirmed {
		return false, nil
	}
	if p.Disk.ReadOnly && !s.Record.Spec.ReadOnly && !s.Record.Established {
		l.giveUp(volume.Errorf(volume.Unsupported, "LUN %d is write-protected; attach it with read_only", p.Record.LUN))
		return false, nil
	}
	return true, l.env.Recorder.Save(func(r *records.Record) { s.Pin(r, p) })
}

// giveUp makes a first attach fail.
func (l *Layer) giveUp(cause error) {
	if l.memory.Fatal == nil {
		l.memory.Fatal = cause
		l.env.Clock.LookAgain()
	}
}

// learnDevice follows a plain disk that multipathd has taken over, and a LUN that has grown.
func (l *Layer) learnDevice(s *lunplan.State) (bool, error) {
	if !s.Record.Presence.IdentityConfirmed {
		return false, nil
	}
	if s.LiveMap() != nil && !s.Record.LUN.Mapped {
		return true, l.env.Recorder.Save(func(r *records.Record) { r.LUN.Mapped = true })
	}
	size, hasGrown := s.GrownSize()
	if !hasGrown {
		return false, nil
	}
	err := l.env.Recorder.Save(func(r *records.Record) { r.LUN.Size = size })
	if err == nil {
		l.env.Log.Info("the LUN has grown", "from", s.Record.LUN.Size, "to", size)
	}
	return true, err
}

// CheckInterfaces returns InvalidArgs if the host lacks one of a spec's interfaces.
func (s *Shared) CheckInterfaces(spec volume.Spec) error {
	for _, name := range spec.SessionInterfaces() {
		if name == "" {
			continue
		}
		err := s.Host.Initiator.CheckInterface(name)
		if err != nil {
			return err
		}
	}
	return nil
}
