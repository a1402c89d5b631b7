package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// learn writes into the record what must be there before the next step is taken. It stops at
// the first change, since the assessment is then out of date.
func (w *worker) learn(a *assessment) error {
	if a.rec.Phase == records.Releasing {
		return w.pursueRelease(a)
	}
	if a.tornDown() && w.jobs == 0 && !a.closing {
		return w.finish()
	}
	lessons := []func(*assessment) error{w.learnUpdate, w.learnWWID, w.learnRoutes, w.survey, w.learnDevice, w.learnMounts, w.learnUnneeded}
	switch {
	case !a.goingUp():
		return nil
	case a.rec.Probe:
		lessons = []func(*assessment) error{w.learnWWID, w.learnRoutes} // with no survey, there is never a device
	case a.fenced():
		lessons = []func(*assessment) error{w.learnMounts, w.learnUnneeded}
	}
	revision := w.revision
	for _, lesson := range lessons {
		if err := lesson(a); err != nil || revision != w.revision {
			return err
		}
	}
	return nil
}

// learnRoutes records new routes, and forgets the old ones that have been drained.
func (w *worker) learnRoutes(a *assessment) error {
	var routes []records.Path
	var dropped []routeKey
	for i, p := range a.paths {
		if !p.wanted && !p.Registering && (!p.Address.IsValid() || a.gone(p) && !a.attempts.running(p.key, opLeave)) {
			dropped = append(dropped, p.key)
			continue
		}
		d := a.diagnoses[i]
		p.Incoming = p.Incoming && (!d.works || !d.verified)
		p.Found = p.Found && p.disk != nil
		// The key may have gone with the disk. Where no path serves, the gate could not shut, so the old key is the only hope.
		if p.disk == nil && p.sessionUp() && a.serving() {
			p.RegisteredOn = 0
		}
		routes = append(routes, p.Path)
	}
	added, err := w.newRoutes(a.rec, a, nil)
	if err != nil {
		return err
	}
	replacing := a.count(func(p path, _ diagnosis) bool { return !p.wanted && p.Address.IsValid() }) > 0
	if routes = append(routes, added...); !replacing && !w.updating() {
		for i := range routes {
			routes[i].Incoming = false
		}
	}
	if slices.Equal(routes, a.rec.Presence.Paths) {
		return nil
	}
	if err := w.save(func(r *records.Record) { r.Presence.Paths = routes }); err != nil {
		return err
	}
	for _, key := range dropped {
		delete(w.paths, key)
		delete(w.histories, key)
	}
	return nil
}

// newRoutes lists the wanted routes that rec lacks, each marked with what is there already.
func (w *worker) newRoutes(rec records.Record, a *assessment, adopted []host.Session) ([]records.Path, error) {
	var routes []records.Path
	l := w.e.looker(rec.Spec)
	for _, route := range w.wantedRoutes(rec) {
		if indexOf(rec.Presence.Paths, keyOf(route)) >= 0 {
			continue
		}
		if i := slices.IndexFunc(adopted, func(s host.Session) bool { return route.MayBorrow(s, rec.Spec) }); i >= 0 {
			route.Adopted = adopted[i].ID
		}
		p, err := l.path(route)
		if err != nil {
			return nil, err
		}
		route.Found, route.Incoming = p.disk != nil, rec.Phase == records.Attached
		for i, old := range a.paths {
			if p.disk != nil && old.disk != nil && old.disk.Instance == p.disk.Instance {
				route.Found, route.Adopted = old.Found, old.Adopted
			}
			// New credentials need not prove themselves on a portal that was down anyway.
			if old.Address == route.Address && old.Interface == route.Interface && route.Address.IsValid() &&
				old.key.target == p.key.target && !old.Incoming && a.diagnoses[i].err != nil {
				route.Incoming = false
			}
		}
		routes = append(routes, route)
	}
	return routes, nil
}

// learnWWID takes the first disk that turns up as the volume's. The kernel's word is enough
// for a disk that was just scanned, and udev waits for the verdict.
func (w *worker) learnWWID(a *assessment) error {
	for _, p := range a.paths {
		if w.wwid != "" || p.disk == nil || p.disk.WWID == "" || p.refusal != nil {
			continue
		}
		confirmed := p.identity != nil && p.identity.WWID == p.disk.WWID && !p.unlisted()
		if !confirmed && (p.Found || p.needsAddressCheck()) {
			continue
		}
		if err := w.claimWWID(a.rec, p.disk.WWID); err != nil {
			m := w.memoryOf(p.key)
			m.refusal, m.refusedAt, w.fatal = err, a.now, err
		}
		w.revision++
	}
	return nil
}

// claimWWID makes a WWID the volume's, unless something else on the host goes by it.
func (w *worker) claimWWID(rec records.Record, wwid string) error {
	if err := w.e.registry.claim(w.name, disksOf(rec, wwid)); err != nil {
		return err
	}
	if err := w.checkUnrivalled(rec, wwid); err != nil {
		w.claimDisks()
		return err
	}
	w.wwid = wwid
	return nil
}

func (w *worker) checkUnrivalled(rec records.Record, wwid string) error {
	mp, err := w.e.host.Map(wwid)
	if err != nil {
		return err
	}
	if mp != nil && mp.Failed {
		// New paths would bring it back to life under a filesystem that has lost writes.
		return volume.Errorf(volume.Busy, "%s, this disk's last device, is still open since a forced detach; stop what uses it", mp.Device)
	}
	err = w.e.checkNoUnreadOwner(mp)
	if err != nil {
		return err
	}
	claimants, err := w.e.host.Claimants(wwid)
	for _, c := range claimants {
		if !slices.ContainsFunc(rec.Spec.Paths(), func(p volume.ExtraPath) bool { return volume.SameTarget(p.Target, c.Target) }) {
			return volume.Errorf(volume.WrongDisk, "disk %s, which is not from this target, also claims WWID %s, and multipathd "+
				"would take the two for one; remove it, or list its target in extra_paths if it is the same LUN", c.Disk, wwid)
		}
	}
	return err
}

// survey pins the disk once the target has confirmed it, and notes what lund did not make.
func (w *worker) survey(a *assessment) error {
	i := slices.IndexFunc(a.paths, func(p path) bool { return a.confirms(p) && (!p.unlisted() || a.knownWWID() != "") })
	if a.rec.Presence.IdentityConfirmed || i < 0 {
		return nil
	}
	p, mp := a.paths[i], a.liveMap()
	if p.disk.ReadOnly && !a.rec.Spec.ReadOnly && !a.rec.Established {
		w.fatal = volume.Errorf(volume.Unsupported, "LUN %d is write-protected; attach it with read_only", p.LUN)
		return nil
	}
	return w.save(func(r *records.Record) {
		if r.LUN.WWID = w.wwid; r.LUN.Size == 0 {
			r.LUN.Size = p.identity.Size
		}
		r.Presence.IdentityConfirmed = true
		r.Presence.FoundReadOnly = p.disk.ReadOnly
		if mp != nil {
			r.LUN.Mapped = true
			r.Presence.FoundMap = hasOtherPaths(mp, a.diskNames(func(p path) bool { return !p.Found }))
			r.Presence.FoundReadOnly = mp.ReadOnly
		}
	})
}

// confirms reports whether the target has said that this path leads to the volume, and how big it is.
func (s *situation) confirms(p path) bool {
	return s.holdsOurs(p) && p.identity != nil && p.identity.WWID == s.wwid && p.identity.Size > 0
}

// sizes lists the different sizes that the paths report.
func (s *situation) sizes() []uint64 {
	var sizes []uint64
	for _, p := range s.paths {
		if s.confirms(p) {
			sizes = append(sizes, p.identity.Size)
		}
	}
	return volume.Unique(sizes)
}

// learnDevice follows a LUN that has grown, and a plain disk that multipathd has taken over.
func (w *worker) learnDevice(a *assessment) error {
	wanted := a.count(func(p path, _ diagnosis) bool { return p.wanted })
	if !a.rec.LUN.Mapped && wanted > 1 && !a.rec.Established {
		w.fatal = errNoMultipathd
	}
	if !a.rec.Presence.IdentityConfirmed {
		return nil
	}
	if a.wantsRideOut() {
		w.e.host.SetRideOut(w.wwid, a.rec.Spec.RideOut)
	}
	if a.liveMap() != nil && !a.rec.LUN.Mapped {
		return w.save(func(r *records.Record) { r.LUN.Mapped = true })
	}
	if sizes := a.sizes(); len(sizes) == 1 && sizes[0] > a.rec.LUN.Size && !a.rechecking() {
		if err := w.save(func(r *records.Record) { r.LUN.Size = sizes[0] }); err != nil {
			return err
		}
		w.log.Info("the LUN has grown", "from", a.rec.LUN.Size, "to", sizes[0])
	}
	return nil
}

var errNoMap = volume.Errorf(volume.HostNotReady, "an exclusive volume needs multipathd, which is not running; "+volume.StartMultipathd)

var errNoMultipathd = volume.Errorf(volume.HostNotReady, "several paths need multipathd, which is not running; "+volume.StartMultipathd)

// finish ends a teardown by deleting the record, or laying it dormant.
func (w *worker) finish() error {
	var err error
	switch {
	case w.rec.Phase == records.Dormant:
		return nil
	case w.rec.Phase == records.Undoing && w.rec.Established:
		err = w.layDormant()
	case w.rec.Release:
		return w.beginRelease()
	default:
		err = w.deleteRecord()
	}
	if err != nil {
		return err
	}
	w.forget()
	w.follow(nil)
	if w.rec != nil {
		w.adopt(*w.rec)
	}
	w.claimDisks()
	w.lives++
	w.revision++
	return nil
}

func (w *worker) layDormant() error {
	err := w.save(func(r *records.Record) {
		r.Phase, r.Presence, r.AutoDetachPending, r.Release = records.Dormant, records.Presence{}, false, false
		r.TakeBack()
		layMountsDormant(r)
	})
	if err == nil {
		w.log.Info("dormant")
	}
	return err
}

func (w *worker) deleteRecord() error {
	if w.rec.Phase != records.Undoing {
		err := w.e.forgetDamage(w.name)
		if err != nil {
			return volume.Errorf(volume.Failed, "cannot delete its damaged record: %w", err)
		}
	}
	err := w.e.store.Delete(w.name)
	if err != nil {
		return volume.Errorf(volume.Failed, "cannot delete its record: %w", err)
	}
	if !w.rec.Probe {
		w.log.Info("detached")
	}
	w.rec = nil
	return nil
}
