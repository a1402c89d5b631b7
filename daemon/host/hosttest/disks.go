package hosttest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// diskState is the kernel's SCSI disks.
type diskState struct {
	byName  map[string]*disk
	byPlace map[diskPlace]*disk
	byWWID  map[string][]*disk
}

func (s *diskState) reset() {
	*s = diskState{byName: map[string]*disk{}, byPlace: map[diskPlace]*disk{}, byWWID: map[string][]*disk{}}
}

type disk struct {
	host.Disk
	keptFailed bool // FailPath is in force
	claimed    bool
	checking   bool // multipathd is about to look at it
}

type diskPlace struct {
	session int
	lun     uint64
}

var (
	errDown  = volume.Errorf(volume.Unreachable, "the session is down")
	errNoLUN = volume.Errorf(volume.NoSuchLun, "no such LUN")
)

// AdminScan scans a LUN on every session to a target.
func (f *Fake) AdminScan(target string, lun uint64) {
	f.do(func() {
		for _, s := range f.sessions.byID {
			if volume.SameTarget(s.Target, target) {
				_ = f.scan(s, lun, false) // the test can see whether it is there
			}
		}
	})
}

// AdminDelete deletes a disk behind lund's back.
func (f *Fake) AdminDelete(name string) {
	f.do(func() {
		if d := f.disks.byName[name]; d != nil {
			f.dropDisk(d)
		}
	})
}

// Offline has the kernel give up on a disk.
func (f *Fake) Offline(name string) {
	f.do(func() {
		if d := f.disks.byName[name]; d != nil {
			d.State = host.DiskOffline
			f.diskChanged(d)
		}
	})
}

func (f *Fake) diskChanged(d *disk) {
	f.emit(host.Event{Kind: host.DiskChanged, Session: d.Session, LUN: d.LUN})
}

func (f *Fake) diskAt(session int, lun uint64) *disk { return f.disks.byPlace[diskPlace{session, lun}] }

// live returns the disk that a caller means, unless it is gone or another has its name.
func (f *Fake) live(d host.Disk) *disk {
	if found := f.disks.byName[d.Name]; found != nil && found.Instance == d.Instance {
		return found
	}
	return nil
}

// freeName reuses the lowest free name, as the kernel does.
func (f *Fake) freeName(format string, taken func(string) bool) string {
	if f.calm {
		f.instance++
		return fmt.Sprintf(format, f.instance)
	}
	for i := 0; ; i++ {
		if name := fmt.Sprintf(format, i); !taken(name) {
			return name
		}
	}
}

func (f *Fake) scan(s *session, number uint64, heldFromUdev bool) error {
	if s == nil || !s.Up {
		return errDown
	}
	if f.diskAt(s.ID, number) != nil {
		return nil
	}
	lun, ok := f.behind(s, number)
	if !ok || s.unbound {
		return errNoLUN
	}
	f.instance++
	d := &disk{Disk: host.Disk{
		Session: s.ID, LUN: number, Instance: uint64(f.instance), WWID: lun.WWID, Size: lun.Size, ReadOnly: lun.ReadOnly, //nolint:gosec // counts up from 0
		Name: f.freeName("sd%d", func(name string) bool { return f.disks.byName[name] != nil || f.isOpen(name) }), HeldFromUdev: heldFromUdev,
	}}
	f.disks.byName[d.Name] = d
	f.disks.byPlace[diskPlace{s.ID, number}] = d
	f.disks.byWWID[d.WWID] = append(f.disks.byWWID[d.WWID], d)
	f.diskChanged(d)
	if heldFromUdev {
		f.later(udevWait, func() {
			if f.live(d.Disk) != nil && d.HeldFromUdev {
				f.dropDisk(d)
			}
		})
	} else {
		f.settle(d, udevTime)
	}
	return nil
}

// settle has udev finish with a disk.
func (f *Fake) settle(d *disk, after time.Duration) {
	f.later(after, func() {
		if f.live(d.Disk) == nil || d.Settled {
			return
		}
		// multipathd adds any disk to a map of the same WWID, without being asked.
		d.Settled, d.HeldFromUdev = true, false
		if !f.maps.noMultipathd && (f.maps.byWWID[d.WWID] != nil || f.maps.greedy) {
			f.addPath(d)
		}
		f.diskChanged(d)
	})
}

func (f *Fake) dropDisk(d *disk) {
	if m := f.maps.byWWID[d.MapWWID]; m != nil {
		delete(m.Paths, d.Name)
		f.mapChanged(m.WWID)
		if len(m.Paths) == 0 && !f.isOpen(m.Device) && !f.maps.noMultipathd {
			f.dropMap(m.WWID)
		}
	}
	delete(f.disks.byName, d.Name)
	delete(f.disks.byPlace, diskPlace{d.Session, d.LUN})
	f.disks.byWWID[d.WWID] = slices.DeleteFunc(f.disks.byWWID[d.WWID], func(other *disk) bool { return other == d })
	f.diskChanged(d)
}

// Disk implements driver.Disks.
func (p *Process) Disk(s host.Session, lun uint64) (found *host.Disk, _ error) {
	p.look(func(f *Fake) {
		if d := f.diskAt(s.ID, lun); d != nil {
			found = new(d.Disk)
		}
	})
	return found, nil
}

// HasDisks implements driver.Disks.
func (p *Process) HasDisks(s host.Session) (yes bool, _ error) {
	p.look(func(f *Fake) {
		for _, d := range f.disks.byName {
			yes = yes || d.Session == s.ID
		}
	})
	return yes, nil
}

// Claimants implements driver.Disks.
func (p *Process) Claimants(wwid string) (found []host.Claimant, _ error) {
	p.look(func(f *Fake) {
		for _, d := range f.disks.byWWID[wwid] {
			found = append(found, host.Claimant{Disk: d.Name, Instance: d.Instance, Target: f.sessions.byID[d.Session].Target})
		}
	})
	return found, nil
}

// Scan implements driver.Disks.
func (p *Process) Scan(ctx context.Context, s host.Session, lun uint64, knownWWID string) error {
	return p.scan(ctx, s, lun, knownWWID, false)
}

// ScanPath implements driver.Disks.
func (p *Process) ScanPath(ctx context.Context, s host.Session, lun uint64, knownWWID string) error {
	return p.scan(ctx, s, lun, knownWWID, true)
}

func (p *Process) scan(ctx context.Context, s host.Session, lun uint64, knownWWID string, heldFromUdev bool) error {
	if err := blocking.Sleep(ctx, scanTime); err != nil {
		return err
	}
	return p.change(ctx, "Scan", func(f *Fake) error {
		live := f.sessions.byID[s.ID]
		if live != nil && live.Up {
			there, _ := f.behind(live, lun)
			if there.Unlisted && there.WWID != knownWWID {
				return errNoLUN
			}
		}
		return f.scan(live, lun, heldFromUdev)
	})
}

// ReleaseToUdev implements driver.Disks.
func (p *Process) ReleaseToUdev(asked host.Disk) error {
	return p.changeNow("ReleaseToUdev", func(f *Fake) error {
		if d := f.live(asked); d != nil && d.HeldFromUdev {
			d.HeldFromUdev = false
			f.settle(d, udevTime)
		}
		return nil
	})
}

// DropUdevHold implements driver.Disks.
func (p *Process) DropUdevHold(asked host.Disk) { _ = p.ReleaseToUdev(asked) }

// ask sends a command down a path.
func (f *Fake) ask(asked host.Disk) (*disk, LUN, error) {
	d := f.live(asked)
	if d == nil || d.State != host.DiskRunning || !f.sessions.byID[d.Session].Up {
		return nil, LUN{}, errDown
	}
	lun, ok := f.behind(f.sessions.byID[d.Session], d.LUN)
	if !ok {
		return nil, LUN{}, errNoLUN
	}
	return d, lun, nil
}

// Identify implements driver.Disks.
func (p *Process) Identify(ctx context.Context, asked host.Disk) (identity host.Identity, err error) {
	err = blocking.Sleep(ctx, commandTime)
	if err != nil {
		return identity, err
	}
	p.look(func(f *Fake) {
		f.counts["Identify"]++
		var d *disk
		var lun LUN
		d, lun, err = f.ask(asked)
		if lun.Nameless {
			err = volume.Errorf(volume.Failed, "INQUIRY failed")
		} else if err == nil {
			address := f.sessions.byID[d.Session].Portal.Address()
			identity = host.Identity{WWID: lun.WWID, Size: lun.Size, Standby: f.array.Portals[address] == array.Standby, Unlisted: lun.Unlisted}
			identity.RoundTrip = time.Millisecond + f.array.RoundTrips[address]
		}
	})
	return identity, err
}

// HasWWID implements driver.Disks.
func (p *Process) HasWWID(ctx context.Context, asked host.Disk, wwid string) bool {
	identity, err := p.Identify(ctx, asked)
	return err == nil && identity.WWID == wwid
}

// WriteProtected implements driver.Disks.
func (p *Process) WriteProtected(_ context.Context, asked host.Disk) (protected bool, err error) {
	p.look(func(f *Fake) {
		var lun LUN
		_, lun, err = f.ask(asked)
		protected = lun.ReadOnly
	})
	return protected, err
}

// SetOffline implements driver.Disks.
func (p *Process) SetOffline(ctx context.Context, asked host.Disk) error {
	return p.change(ctx, "SetOffline", func(f *Fake) error {
		// The kernel refuses while the disk's session is down.
		d := f.live(asked)
		if d != nil && d.State == host.DiskRunning && f.sessions.byID[d.Session].Up {
			d.State = host.DiskOffline
		}
		return nil
	})
}

// SetRunning implements driver.Disks.
func (p *Process) SetRunning(ctx context.Context, asked host.Disk) error {
	return p.change(ctx, "SetRunning", func(f *Fake) error {
		if d := f.live(asked); d != nil {
			d.State = host.DiskRunning
		}
		if d, lun, err := f.ask(asked); err == nil && !lun.Nameless && lun.WWID != d.WWID { // the kernel rescans it
			f.disks.byWWID[d.WWID] = slices.DeleteFunc(f.disks.byWWID[d.WWID], func(other *disk) bool { return other == d })
			d.WWID = lun.WWID
			f.disks.byWWID[lun.WWID] = append(f.disks.byWWID[lun.WWID], d)
		}
		return nil
	})
}

// Rescan implements driver.Disks.
func (p *Process) Rescan(ctx context.Context, asked host.Disk) error {
	return p.change(ctx, "Rescan", func(f *Fake) error {
		d, lun, err := f.ask(asked)
		if err == nil {
			d.Size = lun.Size
		}
		return err
	})
}

// RemoveDisk implements driver.Disks.
func (p *Process) RemoveDisk(ctx context.Context, asked host.Disk) error {
	// No check can foresee another path going while this call is under way.
	var hadOthers bool
	p.look(func(f *Fake) {
		hadOthers = f.maps.byWWID[asked.MapWWID] != nil && len(f.maps.byWWID[asked.MapWWID].Paths) > 1
	})
	return p.change(ctx, "RemoveDisk", func(f *Fake) error {
		d := f.live(asked)
		if d == nil {
			return nil
		}
		f.checkRemoval(d, hadOthers)
		f.dropDisk(d)
		f.reload(f.maps.byWWID[d.MapWWID])
		return nil
	})
}

// DeleteDisks implements driver.Disks.
func (p *Process) DeleteDisks(ctx context.Context, asked []host.Disk) error {
	return p.change(ctx, "DeleteDisks", func(f *Fake) error {
		for _, disk := range asked {
			d := f.live(disk)
			if d != nil {
				f.dropDisk(d)
			}
		}
		return nil
	})
}

// checkRemoval notes the harm that removing a disk does to its user, or to that of its map.
func (f *Fake) checkRemoval(d *disk, hadOtherPaths bool) {
	// Removing a disk that leads nowhere, or elsewhere, takes nothing from its user.
	_, lun, err := f.ask(d.Disk)
	if err != nil || lun.WWID != d.WWID {
		return
	}
	if user := f.userOf(d.Name); user != "" {
		f.harmed("removed disk %s from under %s", d.Name, user)
	}
	m := f.maps.byWWID[d.MapWWID]
	isLastPath := m != nil && m.WWID == lun.WWID && len(m.Paths) == 1 && !hadOtherPaths
	if isLastPath && f.userOf(f.top(m)) != "" && !f.lun(lun.WWID).Excludes(f.nexusOf(f.sessions.byID[d.Session])) {
		f.harmed("removed the last path of %s from under %s", m.Device, f.userOf(f.top(m)))
	}
}

// reload counts, as "astray", each failed path to another disk that a new table puts in use for a moment.
func (f *Fake) reload(m *mpMap) {
	if m == nil {
		return
	}
	for name := range m.Paths {
		if d, lun, err := f.ask(f.disks.byName[name].Disk); err == nil && d.keptFailed && lun.WWID != m.WWID {
			f.counts["astray"]++
		}
	}
}
