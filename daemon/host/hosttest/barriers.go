package hosttest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// barrierState is the write barriers, the maps that are hidden under them, and the writes through them.
type barrierState struct {
	byWWID     map[string]*barrier
	hiddenMaps map[string]string // the volume's name, by WWID

	written Writes
}

func (s *barrierState) reset() {
	s.byWWID = map[string]*barrier{}
	s.hiddenMaps = map[string]string{}
}

type barrier struct {
	host.Barrier
	wwid     string
	key      uint64 // of the attachment that made it
	linked   bool   // udev has made its link
	deferred bool   // its removal is deferred to its last close
	draining bool
	above    []*write // held by the write barrier
	below    []*write // let through, and not ended
}

type write struct {
	barrier *barrier
	sent    bool
	queued  time.Time // when it first found no path
}

// Writes counts the ends that a machine's writes have come to.
type Writes struct{ Landed, Refused, Failed int }

// StartWrite starts one write to an exclusive volume's device, if it has one. It ends by itself.
func (f *Fake) StartWrite(wwid string) {
	f.do(func() {
		if b := f.barriers.byWWID[wwid]; b != nil {
			b.above = append(b.above, &write{barrier: b})
		}
	})
}

// Writes says what has become of the writes so far.
func (f *Fake) Writes() (w Writes) {
	f.do(func() { w = f.barriers.written })
	return w
}

// moveWrites takes each write as far as it can go now.
func (f *Fake) moveWrites() {
	for _, b := range f.barriers.byWWID {
		if b.Failed && !b.Suspended {
			f.barriers.written.Failed += len(b.above)
			b.above = nil
		} else if (!b.Suspended && !b.draining) || (f.quirks().NoBarrier && !b.Failed) {
			b.below = append(b.below, b.above...)
			b.above = nil
		}
		for _, w := range slices.Clone(b.below) {
			if !w.sent {
				f.sendWrite(w)
			}
		}
	}
}

func (f *Fake) endWrite(w *write, count *int) {
	w.barrier.below = slices.DeleteFunc(w.barrier.below, func(other *write) bool { return other == w })
	*count++
}

// sendWrite uses the paths in turn. The target decides when a write arrives, and may be slow to carry it out.
func (f *Fake) sendWrite(w *write) {
	m := f.maps.byWWID[w.barrier.wwid]
	var paths []*disk
	for _, name := range slices.Sorted(maps.Keys(m.Paths)) {
		if d, _, err := f.ask(f.disks.byName[name].Disk); err == nil && m.Paths[name].Active {
			paths = append(paths, d)
		}
	}
	if len(paths) == 0 {
		rideOut := time.Duration(f.maps.rideOuts[m.WWID])
		if w.queued.IsZero() {
			w.queued = time.Now()
			f.later(rideOut, func() {})
		}
		if !m.Queueing || time.Since(w.queued) >= rideOut {
			f.endWrite(w, &f.barriers.written.Failed)
		}
		return
	}
	f.instance++
	lun, n := f.lun(m.WWID), f.nexusOf(f.sessions.byID[paths[f.instance%len(paths)].Session])
	if !lun.MayWrite(n) {
		f.endWrite(w, &f.barriers.written.Refused)
		return
	}
	w.sent = true
	accepted := lun.StartWrite(n)
	time.AfterFunc(f.pause(), func() {
		f.do(func() {
			if !lun.FinishWrite(accepted) {
				f.endWrite(w, &f.barriers.written.Refused)
				return
			}
			if owner, same := lun.Owner(w.barrier.key); !same {
				f.harmed("let a write under key %#x land after %#x had taken the LUN", w.barrier.key, owner)
			}
			f.endWrite(w, &f.barriers.written.Landed)
		})
	})
}

func (f *Fake) barrierOf(device string) *barrier {
	for _, b := range f.barriers.byWWID {
		if b.Device == device {
			return b
		}
	}
	return nil
}

// top is the device that a map's users have.
func (f *Fake) top(m *mpMap) string {
	if b := f.barriers.byWWID[m.WWID]; b != nil && !b.Failed {
		return b.Device
	}
	return m.Device
}

func (f *Fake) freeMapperName() string {
	return f.freeName("dm-%d", func(name string) bool { return f.mapOf(name) != nil || f.barrierOf(name) != nil })
}

func (f *Fake) dropBarrier(b *barrier) {
	f.orphan(b.Device)
	delete(f.barriers.byWWID, b.wwid)
	f.mapChanged(b.wwid)
}

// Barrier implements driver.Barriers.
func (p *Process) Barrier(wwid string) (found *host.Barrier, _ error) {
	p.look(func(f *Fake) {
		if b := f.barriers.byWWID[wwid]; b != nil {
			found = new(b.Barrier)
		}
	})
	return found, nil
}

// ResumeBarrier implements driver.Barriers.
func (p *Process) ResumeBarrier(ctx context.Context, asked host.Map) error {
	return p.change(ctx, "ResumeBarrier", func(f *Fake) error {
		m, b := f.maps.byWWID[asked.WWID], f.barriers.byWWID[asked.WWID]
		if m == nil || (b != nil && b.Failed) {
			return volume.Errorf(volume.Failed, "cannot resume the write barrier")
		}
		if b == nil {
			b = &barrier{Barrier: host.Barrier{Device: f.freeMapperName(), Suspended: true}, wwid: m.WWID, key: f.reservations.lastKeys[m.WWID]}
			f.barriers.byWWID[m.WWID] = b
			f.later(udevTime, func() {
				b.linked = true
				f.mapChanged(m.WWID)
			})
		}
		if b.Suspended {
			b.Suspended, b.Size = false, m.Size
		}
		f.mapChanged(m.WWID)
		return nil
	})
}

// drain waits for the writes below a write barrier, and then changes it.
func (p *Process) drain(ctx context.Context, name, wwid string, change func(*barrier)) error {
	var b *barrier
	if err := p.change(ctx, name, func(f *Fake) error {
		b = f.barriers.byWWID[wwid]
		if b != nil {
			b.draining = true
		}
		return nil
	}); err != nil || b == nil {
		return err
	}
	defer p.f.do(func() { b.draining = false })
	for {
		var drained bool
		p.f.do(func() {
			drained = len(b.below) == 0 || (p.f.quirks().NoBarrier && name == "SuspendBarrier")
			if drained {
				change(b)
			}
		})
		if drained {
			return nil
		}
		if err := blocking.Sleep(ctx, checkerTime); err != nil {
			return err
		}
	}
}

// SuspendBarrier implements driver.Barriers.
func (p *Process) SuspendBarrier(ctx context.Context, wwid string) error {
	return p.drain(ctx, "SuspendBarrier", wwid, func(b *barrier) { b.Suspended = true })
}

// FailBarrier implements driver.Barriers.
func (p *Process) FailBarrier(ctx context.Context, wwid string) error {
	return p.drain(ctx, "FailBarrier", wwid, func(b *barrier) {
		b.Suspended, b.Failed = false, true
		p.f.mapChanged(wwid)
	})
}

// RemoveBarrier implements driver.Barriers. A write that has not ended keeps it open.
func (p *Process) RemoveBarrier(ctx context.Context, wwid string, deferred bool) error {
	return p.change(ctx, "RemoveBarrier", func(f *Fake) error {
		switch b := f.barriers.byWWID[wwid]; {
		case b == nil:
		case !f.isOpen(b.Device) && len(b.above)+len(b.below) == 0:
			f.dropBarrier(b)
		case deferred:
			b.deferred = true
		default:
			return volume.Errorf(volume.Busy, "the device is open")
		}
		return nil
	})
}

// HideMap implements driver.Barriers.
func (p *Process) HideMap(name, wwid string) error {
	return p.changeNow("HideMap", func(f *Fake) error {
		if m := f.maps.byWWID[wwid]; m != nil && f.holder(m.Device, false) != "" {
			f.harmed("hid %s from under %s", m.Device, f.holder(m.Device, false))
		}
		f.barriers.hiddenMaps[wwid] = name
		return nil
	})
}

// MapHidden implements driver.Barriers.
func (p *Process) MapHidden(wwid string) (yes bool) {
	p.look(func(f *Fake) { _, yes = f.barriers.hiddenMaps[wwid] })
	return yes
}

// UnhideMap implements driver.Barriers.
func (p *Process) UnhideMap(name, wwid string) error {
	return p.changeNow("UnhideMap", func(f *Fake) error {
		maps.DeleteFunc(f.barriers.hiddenMaps, func(hidden, owner string) bool { return hidden == wwid || (wwid == "" && owner == name) })
		return nil
	})
}
