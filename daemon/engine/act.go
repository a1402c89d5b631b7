package engine

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// action does a step outside the worker's goroutine, so it may use only copies of the worker's
// state. It returns what, if anything, the worker should then remember.
type action func(ctx context.Context) (then func(), err error)

// plain is an action that leaves nothing to remember.
func plain(do func(ctx context.Context) error) action {
	return func(ctx context.Context) (func(), error) { return nil, do(ctx) }
}

// noting is an action whose success is remembered.
func noting(do func(ctx context.Context) error, then func()) action {
	return func(ctx context.Context) (func(), error) {
		if err := do(ctx); err != nil {
			return nil, err
		}
		return then, nil
	}
}

func (w *worker) action(a *assessment, s step, at *attempt) action {
	if s.op.onFilesystem() {
		return w.filesystemAction(a, s)
	}
	if s.op.onFence() {
		return w.fenceAction(a, s)
	}
	if s.path.key == wholeVolume {
		return w.volumeAction(a, s, at.tries)
	}
	h, p, m := w.e.host, s.path, w.memoryOf(s.path.key)
	switch s.op {
	case opResolve:
		return w.resolve(p)
	case opLogin:
		login, since := w.loginFor(a.rec, p.Path), at.ended
		return plain(func(ctx context.Context) error {
			return w.e.owners.login(ctx, w.e.life, p.key.sessionKey, login, since)
		})
	case opScan:
		return plain(func(ctx context.Context) error {
			if err := w.e.readyToScan(ctx, a, p); err != nil {
				return err
			}
			if a.rec.LUN.Mapped {
				return h.ScanPath(ctx, *p.session, p.LUN, a.knownWWID())
			}
			return h.Scan(ctx, *p.session, p.LUN, a.knownWWID())
		})
	case opVouch:
		return plain(func(context.Context) error { return h.ReleaseToUdev(*p.disk) })
	case opRevive:
		return plain(func(ctx context.Context) error { return h.SetRunning(ctx, *p.disk) })
	case opIdentify:
		return w.identify(a, p, m)
	case opAnnounce:
		return plain(func(context.Context) error { return h.TriggerUdev(p.disk.Name) })
	case opRescan:
		return plain(func(ctx context.Context) error { return h.Rescan(ctx, *p.disk) })
	case opHold:
		m.hold = holdOrdered
		return noting(func(ctx context.Context) error { return h.FailPath(ctx, *p.disk) }, func() { m.hold = holdOn })
	case opUnhold:
		return noting(func(ctx context.Context) error { return h.ReinstatePath(ctx, *p.disk) }, func() {
			if m.hold = holdOff; p.released.IsZero() {
				m.released = time.Now()
			}
		})
	case opForget:
		return noting(func(ctx context.Context) error {
			if err := w.e.silence(ctx, a.suspects()); err != nil {
				return err
			}
			return h.ForgetPath(ctx, *p.disk)
		}, func() { m.forgotten = true })
	case opHoldIO:
		return plain(func(context.Context) error { return h.SetRecoveryTimeout(*p.session, a.rec.Spec.RideOut) })
	case opAbandon:
		w.log.Error(givingUpAtShutdown)
		return plain(func(ctx context.Context) error { return h.Logout(ctx, *p.session) })
	case opDiscard:
		return w.discard(a, s, m)
	case opLeave:
		return w.leave(p, m, a.owes(p))
	default:
		panic("no action on a path for " + s.op)
	}
}

// readyToScan waits for what an earlier detach has left under way.
func (e *Engine) readyToScan(ctx context.Context, a *assessment, p path) error {
	if err := e.owners.settle(ctx, p.key.sessionKey, *p.session); err != nil || !a.rec.LUN.Mapped || a.rec.Probe {
		return err
	}
	return e.removals.await(ctx, lunKeyOf(a.rec.Spec))
}

const givingUpAtShutdown = "giving up writes: the host is shutting down and no path works"

func (w *worker) volumeAction(a *assessment, s step, tries int) action {
	h := w.e.host
	dev, _ := a.device()
	switch s.op {
	case opDiscover:
		return w.discover(a.rec)
	case opAdmit, opResize:
		return plain(func(ctx context.Context) error {
			// A map that a forced detach left open may have gone only since the scan.
			if a.mp == nil {
				if err := w.e.removals.await(ctx, lunKeyOf(a.rec.Spec)); err != nil {
					return err
				}
			}
			if err := w.e.silence(ctx, a.suspects()); err != nil {
				return err
			}
			if s.op == opResize {
				return h.ResizeMap(ctx, *a.mp, a.rec.LUN.Size)
			}
			return h.AddPaths(ctx, a.wwid, s.disks)
		})
	case opProtect, opUnprotect:
		// Only a device that lund has just made for a read-only volume is sure to have no writer.
		found := a.rec.Presence.FoundMap || len(a.diskNames(func(p path) bool { return p.Found })) > 0
		mayHaveWriter := s.op == opProtect && !a.anyMounted() && (!a.rec.Spec.ReadOnly || found && a.rec.Phase == records.Attaching)
		return plain(func(ctx context.Context) error {
			if mayHaveWriter {
				if err := w.e.checkUnused(ctx, "it would become read-only, but it", dev.name); err != nil {
					return err
				}
			}
			return h.SetReadOnly(dev.name, s.op == opProtect)
		})
	case opLink:
		return plain(func(context.Context) error {
			// The link ends in one of udev's; by this many tries udev has had its time.
			if err := h.Link(w.name, a.wwid, topOf(a.rec)); err != nil || (tries+1)%(2*quickTries) != 0 {
				return err
			}
			return h.TriggerUdev(dev.name)
		})
	case opStopQueueing:
		w.log.Error(givingUpAtShutdown)
		return plain(func(ctx context.Context) error { return h.StopQueueing(ctx, *a.mp) })
	case opForce:
		return noting(w.force(a, dev), func() { w.forced = true })
	case opRemoveMap:
		w.removingMap = true
		return plain(w.removeMap(a))
	case opTidy:
		return noting(w.tidy(a), func() { w.tidied = true })
	default:
		panic("no action on a volume for " + s.op)
	}
}

func topOf(rec records.Record) host.DeviceKind {
	switch {
	case rec.Spec.Exclusive:
		return host.WriteBarrier
	case rec.LUN.Mapped:
		return host.MultipathMap
	}
	return host.PlainDisk
}

// multipathHoldIO is multipathd's own fast_io_fail_tmo. The map does the holding, so the session should
// fail over quickly from the start. The host shortens it to nothing once the map's ride-out is in force.
const multipathHoldIO = volume.RideOut(5 * time.Second)

func (w *worker) loginFor(rec records.Record, route records.Path) host.Login {
	login := host.Login{
		Target: route.Target, Address: route.Address, Iface: route.Iface, Interface: route.Interface,
		Initiator: cmp.Or(route.Initiator, rec.Spec.InitiatorName), CHAP: rec.Spec.CHAP, DiscoveryCHAP: rec.Spec.DiscoveryCHAP,
		RecoveryTimeout: rec.Spec.RideOut, Timeout: w.e.settings.Load().LoginTimeout,
	}
	if rec.LUN.Mapped {
		login.RecoveryTimeout = multipathHoldIO
	}
	return login
}

func (w *worker) resolve(p path) action {
	return func(ctx context.Context) (func(), error) {
		address, err := w.e.addressOf(ctx, p.Portal, p.Interface, p.Address)
		if err != nil {
			return nil, err
		}
		return func() { w.resolved[p.Portal] = address }, nil
	}
}

// addressOf picks one of a portal's addresses: the current one while it is listed and answers,
// or else the first that answers.
func (e *Engine) addressOf(ctx context.Context, portal volume.Portal, iface string, current netip.AddrPort) (netip.AddrPort, error) {
	if address := portal.Address(); address.IsValid() {
		return address, nil
	}
	addrs, err := e.host.Resolve(ctx, portal.Host)
	if err != nil {
		return current, err
	}
	var candidates []netip.AddrPort
	for _, addr := range addrs {
		candidates = append(candidates, netip.AddrPortFrom(addr.Unmap(), portal.Port))
	}
	if i := slices.Index(candidates, current); i > 0 {
		candidates[0], candidates[i] = current, candidates[0]
	}
	for _, candidate := range candidates {
		if len(candidates) == 1 || e.host.Reach(ctx, candidate, iface) == nil {
			return candidate, nil
		}
	}
	return candidates[0], ctx.Err()
}

func (w *worker) identify(a *assessment, p path, m *pathMemory) action {
	m.recheck = false
	return func(ctx context.Context) (func(), error) {
		identity, err := w.e.host.Identify(ctx, *p.disk)
		isOurs := err == nil && identity.WWID == p.disk.WWID && (a.wwid == "" || identity.WWID == a.wwid)
		if isOurs {
			err = w.e.checkStanding(ctx, a, p)
		}
		var refusesWrites writeRefusal
		if isOurs && err == nil && !identity.Standby {
			refusesWrites = w.e.askWriteRefusal(ctx, a, p)
		}
		return func() {
			// After a notice this may be the only path that was asked.
			if p.identity != nil && (err != nil || m.doubts != p.doubts || identity.WWID != p.identity.WWID) {
				w.recheckOthers(m)
			}
			if w.noteStanding(p, err); m.doubts != p.doubts {
				return
			}
			if err != nil {
				m.identity = nil
				m.doubts++
				if volume.KindOf(err) == volume.NoSuchLun {
					m.unmapped = p.disk.Instance
				}
				return
			}
			// Most checks find nothing, and a pass after each would be most of an idle host's work.
			w.noNews = w.calm != nil && !m.recheck && m.identity != nil && *m.identity == identity && m.writeRefusal == refusesWrites
			m.writeRefusal = refusesWrites
			// All paths must agree on a new size.
			if identity.Size > w.rec.LUN.Size && w.rec.LUN.Size != 0 && (m.identity == nil || m.identity.Size != identity.Size) {
				w.recheckOthers(m)
			}
			if m.identity, m.identified = &identity, time.Now(); identity.WWID == w.wwid {
				m.refusal = nil
			}
		}, err
	}
}

// checkUnused returns Busy, naming the users, if the devices have any.
func (e *Engine) checkUnused(ctx context.Context, what string, devices ...string) error {
	users, err := e.host.Users(ctx, devices)
	if err != nil {
		return fmt.Errorf("cannot tell what uses %s: %w", what, err)
	}
	if len(users) > 0 {
		return volume.Errorf(volume.Busy, "%s is in use: %s", what, strings.Join(users, "; "))
	}
	return nil
}

func (w *worker) recheckOthers(m *pathMemory) {
	for _, other := range w.paths {
		other.recheck = other.recheck || other != m
	}
}
