// Package guard keeps writes off the wrong disk while lund is stopped.
//
// multipathd reinstates a path as soon as anything answers there. While lund runs, it fails a path
// that has been away, and reinstates it once the target has confirmed the WWID. The guard does the same,
// scans again for a disk that FailPath has deleted, falls back on a drained path, and keeps the ride-outs in force.
// It makes no other repair.
package guard

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// retryInterval is how often a failed path is looked at when no event comes.
	retryInterval = time.Second
	// commandLimit outlasts the 15 s or so in which the kernel gives up on a dead connection.
	commandLimit = 30 * time.Second
	// lastConfirmLimit keeps one stuck path from using up the time that a stopping guard has for the others.
	lastConfirmLimit = 2 * time.Second

	anotherDisk = "a path has returned with another disk, and stays out of use until lund is started"
)

// Host is the part of the drivers that the guard uses.
type Host interface {
	BootID() string
	Watch(ctx context.Context, notify func(host.Event))
	Sessions(target string) ([]host.Session, error)
	Disk(session host.Session, lun uint64) (*host.Disk, error)
	Map(wwid string) (*host.Map, error)
	SetRideOut(wwid string, d volume.RideOut)
	ScanPath(ctx context.Context, session host.Session, lun uint64, knownWWID string) error
	ReleaseToUdev(disk host.Disk) error
	RemoveDisk(ctx context.Context, disk host.Disk) error
	Identify(ctx context.Context, disk host.Disk) (host.Identity, error)
	SetOffline(ctx context.Context, disk host.Disk) error
	SetRunning(ctx context.Context, disk host.Disk) error
	FailPath(ctx context.Context, disk host.Disk) error
	ReinstatePath(ctx context.Context, disk host.Disk) error
}

// Guard watches the paths of the volumes that lund has left attached.
type Guard struct {
	host    Host
	volumes []*guarded
}

// New returns a guard for those of the records that have a multipath map in this boot.
func New(h Host, stored []records.Record, log *slog.Logger) *Guard {
	g := &Guard{host: h}
	for _, rec := range stored {
		hasMap := rec.Boot == h.BootID() && rec.LUN.Mapped && rec.Presence.IdentityConfirmed
		if hasMap {
			g.volumes = append(g.volumes, &guarded{
				host: h, rec: rec, log: log.With("volume", rec.Spec.Name),
				wakeUp: make(chan struct{}, 1), failed: map[uint64]bool{}, wrong: map[uint64]bool{}, refused: map[records.Path]bool{},
				connections: map[uint64]host.Connection{},
			})
		}
	}
	return g
}

// Volumes is the number of volumes that it guards.
func (g *Guard) Volumes() int { return len(g.volumes) }

// Run guards the volumes until ctx ends. It leaves the paths that it has failed as they are, for lund to take over.
func (g *Guard) Run(ctx context.Context) {
	var group sync.WaitGroup
	for _, v := range g.volumes {
		group.Go(func() { v.run(ctx) })
	}
	g.host.Watch(ctx, func(event host.Event) {
		for _, v := range g.volumes {
			v.notify(event)
		}
	})
	group.Wait()
}

// Release follows Run if lund is not coming back. It hands the paths that are away back to
// multipathd, or they could never return. One that is back stays out of use unless the target confirms it now.
func (g *Guard) Release(ctx context.Context) {
	var group sync.WaitGroup
	for _, v := range g.volumes {
		group.Go(func() { v.release(ctx) })
	}
	group.Wait()
}

// guarded is one volume. It has a goroutine of its own, so that one stuck target delays no other.
type guarded struct {
	host   Host
	rec    records.Record
	log    *slog.Logger
	wakeUp chan struct{}
	failed map[uint64]bool // the paths that the guard keeps failed, by the disk's instance
	wrong  map[uint64]bool // those among them that have led to another disk
	// refused has the paths on which a scan has found another disk.
	refused map[records.Path]bool
	// connections has the connection on which each disk was last seen, by the disk's instance.
	connections map[uint64]host.Connection

	mu       sync.Mutex
	sessions []int // that its paths were last seen on
}

// path is a disk in the volume's map.
type path struct {
	disk    host.Disk
	session host.Session
	active  bool
	// mayWrite is false for a path of an exclusive volume that has no key, whose writes the target would refuse.
	mayWrite bool
}

func (p path) answers() bool { return p.session.Up && p.disk.State == host.DiskRunning }

func (v *guarded) keepsFailed(p path) bool { return v.failed[p.disk.Instance] }

func (v *guarded) notify(event host.Event) {
	v.mu.Lock()
	concerned := event.Kind == host.Lost || event.WWID == v.rec.LUN.WWID || slices.Contains(v.sessions, event.Session)
	v.mu.Unlock()
	if concerned {
		select {
		case v.wakeUp <- struct{}{}:
		default:
		}
	}
}

func (v *guarded) run(ctx context.Context) {
	// lund may have stopped the queueing of a fenced or detaching volume on purpose.
	if v.rec.Phase == records.Attached && v.rec.LUN.Fenced == "" {
		v.host.SetRideOut(v.rec.LUN.WWID, v.rec.Spec.RideOut)
	}
	// A path that is out of use now may be one that lund has failed.
	for _, p := range v.paths() {
		if !p.active {
			v.fail(ctx, p)
		}
	}
	for {
		var retry <-chan time.Time
		if !v.check(ctx) {
			retry = time.After(retryInterval)
		}
		select {
		case <-v.wakeUp:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// check reports whether it has nothing to wait for.
func (v *guarded) check(ctx context.Context) (settled bool) {
	paths := v.paths()
	// Paths are failed first, since an INQUIRY may take long.
	for _, p := range paths {
		failed := v.keepsFailed(p)
		isNewConnection := v.noteConnection(p)
		wentAway := (isNewConnection || !p.answers()) && !failed
		reinstatedByOthers := failed && p.active
		if wentAway || reinstatedByOthers {
			v.fail(ctx, p)
		}
	}
	v.confirmReturned(ctx, paths, commandLimit)
	v.fallBack(ctx, paths)
	settled = !slices.ContainsFunc(paths, v.keepsFailed)
	for _, recorded := range v.rec.Presence.Paths {
		done := v.regain(ctx, recorded)
		settled = settled && done
	}
	return settled
}

func (v *guarded) release(ctx context.Context) {
	paths := v.paths()
	for _, p := range paths {
		if v.keepsFailed(p) && !p.session.Up {
			v.reinstate(ctx, p)
		}
	}
	v.confirmReturned(ctx, paths, lastConfirmLimit)
	for _, p := range paths {
		if v.keepsFailed(p) {
			v.log.Warn("a path stays out of use until lund is started", "disk", p.disk.Name)
		}
	}
}

// confirmReturned spends at most the limit on each path.
func (v *guarded) confirmReturned(ctx context.Context, paths []path, limit time.Duration) {
	for _, p := range paths {
		if v.keepsFailed(p) && p.answers() {
			v.confirm(ctx, p, limit)
		}
	}
}

// noteConnection reports whether a path has had an outage since the last check, however short.
func (v *guarded) noteConnection(p path) (isNew bool) {
	last, wasSeen := v.connections[p.disk.Instance]
	v.connections[p.disk.Instance] = p.session.Connection
	return wasSeen && last != p.session.Connection
}

// look returns nil for what is absent or cannot be read. The latter is a session or a disk that is going.
func (v *guarded) look(recorded records.Path) (*host.Session, *host.Disk) {
	sessions, _ := v.host.Sessions(recorded.Target)
	session := recorded.SessionAmong(sessions, v.rec)
	if session == nil {
		return nil, nil
	}
	disk, _ := v.host.Disk(*session, recorded.LUN)
	return session, disk
}

func (v *guarded) paths() (paths []path) {
	mp, err := v.host.Map(v.rec.LUN.WWID)
	if err != nil || mp == nil {
		return nil
	}
	var ids []int
	for _, recorded := range v.rec.Presence.Paths {
		session, disk := v.look(recorded)
		if session != nil {
			ids = append(ids, session.ID)
		}
		// Two recorded paths can borrow one session, and so share a disk.
		if disk == nil || slices.ContainsFunc(paths, func(p path) bool { return p.disk.Instance == disk.Instance }) {
			continue
		}
		entry, inMap := mp.Paths[disk.Name]
		if inMap {
			paths = append(paths, path{*disk, *session, entry.Active, v.mayWrite(*session)})
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sessions = ids
	return paths
}

func (v *guarded) mayWrite(session host.Session) bool {
	hasKey := func(recorded records.Path) bool { return recorded.HasKeyOn(session.ID) }
	return !v.rec.Spec.Exclusive || slices.ContainsFunc(v.rec.Presence.Paths, hasKey)
}

// fail counts the path as failed even if the command returns an error, so that it is confirmed all the same.
func (v *guarded) fail(ctx context.Context, p path) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	v.failed[p.disk.Instance] = true
	err := v.host.FailPath(ctx, p.disk)
	if err != nil {
		v.log.Warn("cannot fail a path", "disk", p.disk.Name, "error", err)
	}
}

// reinstate leaves a path that has no key failed, for lund to register it.
func (v *guarded) reinstate(ctx context.Context, p path) {
	if !p.mayWrite {
		return
	}
	err := v.host.ReinstatePath(ctx, p.disk)
	if err != nil {
		v.log.Warn("cannot reinstate a path", "disk", p.disk.Name, "error", err)
		return
	}
	delete(v.failed, p.disk.Instance)
}

// confirm reinstates a path that leads to the volume. Any other disk is set offline,
// because a reload of the map would put it in use for a moment.
func (v *guarded) confirm(ctx context.Context, p path, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	identity, err := v.host.Identify(ctx, p.disk)
	switch {
	case err != nil:
		v.log.Debug("cannot identify a path yet", "disk", p.disk.Name, "error", err)
	case identity.WWID == v.rec.LUN.WWID:
		v.reinstate(ctx, p)
	default:
		v.log.Error(anotherDisk, "disk", p.disk.Name, "wwid", identity.WWID)
		v.wrong[p.disk.Instance] = true
		err = v.host.SetOffline(ctx, p.disk)
		if err != nil {
			v.log.Warn("cannot set a disk offline", "disk", p.disk.Name, "error", err)
		}
		v.reportMisdirectedWrites(p)
	}
}

func (v *guarded) reportMisdirectedWrites(p path) {
	disk, _ := v.host.Disk(p.session, p.disk.LUN) // one that cannot be read has no count
	if disk != nil && disk.MisdirectedBytes > 0 {
		v.log.Error(host.MisdirectedWrites, "disk", disk.Name, "bytes", disk.MisdirectedBytes)
	}
}
