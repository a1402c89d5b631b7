package hosttest

import (
	"context"
	"maps"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// mapState is multipathd, its configuration and its maps.
type mapState struct {
	byWWID map[string]*mpMap

	rideOuts        map[string]volume.RideOut // by WWID
	rideOutOverride *volume.RideOut
	noMultipathd    bool
	greedy          bool // multipathd makes a map of every disk
}

func (s *mapState) reset() { s.byWWID = map[string]*mpMap{} }

type mpMap struct {
	host.Map
	linked       bool // udev has made its link
	adminRideOut volume.RideOut
}

// SetMultipathd starts or stops multipathd. Greedy, it makes a map of every disk by itself.
func (f *Fake) SetMultipathd(running, greedy bool) {
	f.do(func() { f.maps.noMultipathd, f.maps.greedy = !running, greedy })
}

var errNoMultipathd = volume.Errorf(volume.HostNotReady, "multipathd is not running")

// AdminMap makes a map of every disk with a WWID, as "multipath" would.
func (f *Fake) AdminMap(wwid string) {
	f.do(func() {
		for _, d := range f.disks.byName {
			if d.WWID == wwid {
				f.addPath(d)
			}
		}
	})
}

// AdminFlush removes an unused map behind lund's back, as "multipath -f" would.
func (f *Fake) AdminFlush(wwid string) {
	f.do(func() {
		if m := f.maps.byWWID[wwid]; m != nil && !f.isOpen(m.Device) {
			f.dropMap(wwid)
		}
	})
}

// RemakeMap replaces a map that nobody has open, as a reconfigure by multipathd may.
func (f *Fake) RemakeMap(wwid string) {
	f.do(func() {
		f.dropMap(wwid)
		for _, d := range f.disks.byWWID[wwid] {
			f.addPath(d)
		}
	})
}

// Astray lists the active paths that lead to another disk than their map's.
func (f *Fake) Astray() (paths []string) {
	f.do(func() {
		for _, m := range f.maps.byWWID {
			for name, path := range m.Paths {
				if _, lun, err := f.ask(f.disks.byName[name].Disk); err == nil && path.Active && lun.WWID != m.WWID {
					paths = append(paths, name)
				}
			}
		}
	})
	return paths
}

func (f *Fake) mapChanged(wwid string) { f.emit(host.Event{Kind: host.MapChanged, WWID: wwid}) }

func (f *Fake) addPath(d *disk) {
	m := f.maps.byWWID[d.WWID]
	if m == nil {
		m = &mpMap{Map: host.Map{WWID: d.WWID, Name: d.WWID, Size: d.Size, Queueing: true, Paths: map[string]host.MapPath{}}}
		f.instance++
		m.Device, m.Instance = f.freeMapperName(), uint64(f.instance) //nolint:gosec // counts up from 0
		f.maps.byWWID[d.WWID] = m
		f.applyRideOut(d.WWID)
		f.later(udevTime, func() {
			m.linked = true
			f.mapChanged(m.WWID)
		})
	}
	if m.Failed {
		f.harmed("let multipathd see disk %s, with which it would bring failed %s back to life", d.Name, m.Device)
	}
	if _, in := m.Paths[d.Name]; !in && m.Size == d.Size && !m.Failed && (f.calm || f.userOf(d.Name) == "") {
		m.Paths[d.Name] = host.MapPath{Active: true}
		d.MapWWID = m.WWID
		d.keptFailed = false
		f.mapChanged(m.WWID)
	}
}

func (f *Fake) mapOf(device string) *mpMap {
	for _, m := range f.maps.byWWID {
		if m.Device == device {
			return m
		}
	}
	return nil
}

func (f *Fake) emptyMap(m *mpMap) {
	for name := range m.Paths {
		f.disks.byName[name].MapWWID = ""
		f.disks.byName[name].keptFailed = false
	}
	clear(m.Paths)
	f.mapChanged(m.WWID)
}

func (f *Fake) dropMap(wwid string) {
	f.emptyMap(f.maps.byWWID[wwid])
	f.orphan(f.maps.byWWID[wwid].Device)
	if m := f.maps.byWWID[wwid]; f.udev.unheard != nil && f.udev.unheard[m.Device] == nil {
		f.udev.unheard[m.Device] = m
	}
	delete(f.maps.byWWID, wwid)
}

func (f *Fake) orphan(device string) {
	for _, there := range f.filesystems.mounts {
		for i := range there {
			if there[i].Device == device {
				there[i].Device, there[i].Orphan = "", true
			}
		}
	}
}

func (f *Fake) setActive(d *disk, active bool) {
	m := f.maps.byWWID[d.MapWWID]
	if m == nil || m.Paths[d.Name].Active == active {
		return
	}
	path := m.Paths[d.Name]
	path.Active = active
	if !active {
		path.Failures++
	}
	m.Paths[d.Name] = path
	f.mapChanged(m.WWID)
}

// checkPaths is multipathd's checker. It asks whether a path answers, not which disk does.
func (f *Fake) checkPaths() {
	verdict := func(d *disk) (answers, differs bool) {
		_, _, err := f.ask(d.Disk)
		m := f.maps.byWWID[d.MapWWID]
		return err == nil, m != nil && !d.keptFailed && !f.maps.noMultipathd && f.live(d.Disk) != nil && m.Paths[d.Name].Active != (err == nil)
	}
	for _, d := range f.disks.byName {
		if _, differs := verdict(d); differs && !d.checking {
			d.checking = true
			f.later(checkerTime, func() {
				d.checking = false
				if answers, differs := verdict(d); differs {
					f.setActive(d, answers)
				}
			})
		}
	}
}

// MultipathdRunning implements driver.Maps.
func (p *Process) MultipathdRunning(context.Context) (yes bool) {
	p.look(func(f *Fake) { yes = !f.maps.noMultipathd })
	return yes
}

// Map implements driver.Maps.
func (p *Process) Map(wwid string) (found *host.Map, _ error) {
	p.look(func(f *Fake) {
		if m := f.maps.byWWID[wwid]; m != nil {
			found = new(m.Map)
			found.Paths = maps.Clone(m.Paths)
		}
	})
	return found, nil
}

// command is a change that needs multipathd.
func (p *Process) command(ctx context.Context, name string, do func(f *Fake) error) error {
	return p.change(ctx, name, func(f *Fake) error {
		if f.maps.noMultipathd {
			return errNoMultipathd
		}
		return do(f)
	})
}

// AddPaths implements driver.Maps.
func (p *Process) AddPaths(ctx context.Context, wwid string, disks []host.Disk) error {
	return p.command(ctx, "AddPaths", func(f *Fake) error {
		for _, asked := range disks {
			if d := f.live(asked); d != nil && d.WWID != wwid {
				f.harmed("offered disk %s of %s to map %s", d.Name, d.WWID, wwid)
			} else if d != nil && d.Settled {
				f.addPath(d)
			}
		}
		f.reload(f.maps.byWWID[wwid])
		return nil
	})
}

func (p *Process) setPathFailed(ctx context.Context, name string, asked host.Disk, failed bool) error {
	return p.change(ctx, name, func(f *Fake) error {
		d := f.live(asked)
		if failed && d != nil && f.sessionKeepsIO(d) {
			f.dropDisk(d)
			return nil
		}
		if d != nil && (!f.maps.noMultipathd || asked.MapWWID != "") {
			d.keptFailed = failed
			f.setActive(d, !failed)
		}
		if f.maps.noMultipathd && failed {
			return errNoMultipathd
		}
		return nil
	})
}

// sessionKeepsIO reports whether a path of an open map is down, on a session that also serves a disk outside any map.
func (f *Fake) sessionKeepsIO(d *disk) bool {
	m := f.maps.byWWID[d.MapWWID]
	if m == nil || !m.Queueing || !f.isOpen(m.Device) || f.sessions.byID[d.Session].Up {
		return false
	}
	for _, other := range f.disks.byName {
		if other.Session == d.Session && other.MapWWID == "" && !other.HeldFromUdev {
			return true
		}
	}
	return false
}

// FailPath implements driver.Maps.
func (p *Process) FailPath(ctx context.Context, d host.Disk) error {
	return p.setPathFailed(ctx, "FailPath", d, true)
}

// ReinstatePath implements driver.Maps.
func (p *Process) ReinstatePath(ctx context.Context, d host.Disk) error {
	return p.setPathFailed(ctx, "ReinstatePath", d, false)
}

// ForgetPath implements driver.Maps. This multipathd keeps nothing about a disk that is in no map.
func (p *Process) ForgetPath(ctx context.Context, asked host.Disk) error {
	return p.change(ctx, "ForgetPath", func(f *Fake) error {
		f.reload(f.maps.byWWID[asked.WWID]) // as multipathd does if it has tried the disk in a table
		return nil
	})
}

// ResizeMap implements driver.Maps.
func (p *Process) ResizeMap(ctx context.Context, asked host.Map, size uint64) error {
	return p.command(ctx, "ResizeMap", func(f *Fake) error {
		m := f.maps.byWWID[asked.WWID]
		if m == nil {
			return nil
		}
		for name := range m.Paths {
			if f.disks.byName[name].Size != size {
				return volume.Errorf(volume.Failed, "%s has another size", name)
			}
		}
		if size < m.Size {
			f.harmed("shrank %s", m.Device)
		}
		m.Size = size
		f.reload(m)
		f.mapChanged(m.WWID)
		return nil
	})
}

// onMap is a change to a map that succeeds if the map is gone.
func (p *Process) onMap(ctx context.Context, name string, asked host.Map, do func(*Fake, *mpMap) error) error {
	return p.change(ctx, name, func(f *Fake) error {
		if m := f.maps.byWWID[asked.WWID]; m != nil {
			return do(f, m)
		}
		return nil
	})
}

// AwaitMultipathd implements driver.Maps.
func (*Process) AwaitMultipathd(ctx context.Context) error { return blocking.Sleep(ctx, commandTime) }

// RemoveMap implements driver.Maps.
func (p *Process) RemoveMap(ctx context.Context, asked host.Map) error {
	return p.onMap(ctx, "RemoveMap", asked, func(f *Fake, m *mpMap) error {
		if f.isOpen(m.Device) {
			return volume.Errorf(volume.Busy, "the map is open")
		}
		f.dropMap(m.WWID)
		return nil
	})
}

// StopQueueing implements driver.Maps.
func (p *Process) StopQueueing(ctx context.Context, asked host.Map) error {
	return p.onMap(ctx, "StopQueueing", asked, func(_ *Fake, m *mpMap) error {
		m.Queueing = false
		return nil
	})
}

// FailMap implements driver.Maps.
func (p *Process) FailMap(ctx context.Context, asked host.Map) error {
	return p.onMap(ctx, "FailMap", asked, func(f *Fake, m *mpMap) error {
		m.Failed, m.Queueing = true, false
		f.emptyMap(m)
		if !f.isOpen(m.Device) {
			f.dropMap(m.WWID)
		}
		return nil
	})
}

// SetRideOut implements driver.Maps.
func (p *Process) SetRideOut(wwid string, d volume.RideOut) {
	_ = p.changeNow("SetRideOut", func(f *Fake) error { // a dead process asks for nothing
		f.maps.rideOuts[wwid] = d
		f.applyRideOut(wwid)
		return nil
	})
}

// applyRideOut has multipathd take up the ride-out of a map, if both exist.
func (f *Fake) applyRideOut(wwid string) {
	m := f.maps.byWWID[wwid]
	_, asked := f.maps.rideOuts[wwid]
	if m == nil || !asked {
		return
	}
	f.later(reconfigureTime+f.lags["SetRideOut"], func() {
		m.RideOut = &host.AppliedRideOut{Asked: f.maps.rideOuts[wwid], InForce: f.maps.rideOuts[wwid]}
		if f.maps.rideOutOverride != nil {
			m.RideOut.InForce = *f.maps.rideOutOverride
		}
		f.mapChanged(wwid)
	})
}

// OverrideRideOut has the administrator's configuration decide every later ride-out.
func (f *Fake) OverrideRideOut(d volume.RideOut) { f.do(func() { f.maps.rideOutOverride = &d }) }

// ClearRideOut implements driver.Maps.
func (p *Process) ClearRideOut(wwid string) {
	_ = p.changeNow("ClearRideOut", func(f *Fake) error {
		delete(f.maps.rideOuts, wwid)
		return nil
	})
}
