package hosttest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

type gate struct {
	host.Barrier
	wwid     string
	key      uint64 // of the attachment that made it
	linked   bool   // udev has made its link
	doomed   bool   // it goes at its last close
	draining bool
	above    []*write // held by the gate
	below    []*write // let through, and not ended
}

type write struct {
	gate   *gate
	sent   bool
	queued time.Time // when it first found no path
}

// Writes counts the ends that a machine's writes have come to.
type Writes struct{ Landed, Refused, Failed int }

// StartWrite starts one write to an exclusive volume's device, if it has one. It ends by itself.
func (f *Fake) StartWrite(wwid string) {
	f.do(func() {
		if g := f.gates[wwid]; g != nil {
			g.above = append(g.above, &write{gate: g})
		}
	})
}

// Writes says what has become of the writes so far.
func (f *Fake) Writes() (w Writes) {
	f.do(func() { w = f.written })
	return w
}

// moveWrites takes each write as far as it can go now.
func (f *Fake) moveWrites() {
	for _, g := range f.gates {
		if g.Failed && !g.Suspended {
			f.written.Failed, g.above = f.written.Failed+len(g.above), nil
		} else if !g.Suspended && !g.draining || f.quirks.NoGate && !g.Failed {
			g.below, g.above = append(g.below, g.above...), nil
		}
		for _, w := range slices.Clone(g.below) {
			if !w.sent {
				f.sendWrite(w)
			}
		}
	}
}

func (f *Fake) endWrite(w *write, count *int) {
	w.gate.below = slices.DeleteFunc(w.gate.below, func(other *write) bool { return other == w })
	*count++
}

// sendWrite uses the paths in turn. The target decides when a write arrives, and may be slow to carry it out.
func (f *Fake) sendWrite(w *write) {
	m := f.maps[w.gate.wwid]
	var paths []*disk
	for _, name := range slices.Sorted(maps.Keys(m.Paths)) {
		if d, _, err := f.ask(f.disks[name].Disk); err == nil && m.Paths[name].Active {
			paths = append(paths, d)
		}
	}
	if len(paths) == 0 {
		rideOut := time.Duration(f.rideOuts[m.WWID])
		if w.queued.IsZero() {
			w.queued = time.Now()
			f.later(rideOut, func() {})
		}
		if !m.Queueing || time.Since(w.queued) >= rideOut {
			f.endWrite(w, &f.written.Failed)
		}
		return
	}
	f.serial++
	r, n := f.lun(m.WWID), f.nexusOf(f.sessions[paths[f.serial%len(paths)].Session])
	if !r.mayWrite(n, f.quirks) {
		f.endWrite(w, &f.written.Refused)
		return
	}
	w.sent, r.writes[w] = true, n
	time.AfterFunc(f.pause(), func() {
		f.do(func() {
			if _, alive := r.writes[w]; !alive {
				f.endWrite(w, &f.written.Refused)
				return
			}
			const parkedBit = 1 << 51
			if delete(r.writes, w); r.owner&^parkedBit != w.gate.key {
				f.harmed("let a write under key %#x land after %#x had taken the LUN", w.gate.key, r.owner)
			}
			f.endWrite(w, &f.written.Landed)
		})
	})
}

func (f *Fake) gateOf(device string) *gate {
	for _, g := range f.gates {
		if g.Device == device {
			return g
		}
	}
	return nil
}

// top is the device that a map's users have.
func (f *Fake) top(m *mpMap) string {
	if g := f.gates[m.WWID]; g != nil && !g.Failed {
		return g.Device
	}
	return m.Device
}

func (f *Fake) freeMapperName() string {
	return f.freeName("dm-%d", func(name string) bool { return f.mapOf(name) != nil || f.gateOf(name) != nil })
}

func (f *Fake) dropGate(g *gate) {
	f.orphan(g.Device)
	delete(f.gates, g.wwid)
	f.mapChanged(g.wwid)
}

// Barrier implements driver.Machine.
func (p *Process) Barrier(wwid string) (found *host.Barrier, _ error) {
	p.look(func(f *Fake) {
		if g := f.gates[wwid]; g != nil {
			found = new(g.Barrier)
		}
	})
	return found, nil
}

// ResumeBarrier implements driver.Machine.
func (p *Process) ResumeBarrier(ctx context.Context, asked host.Map) error {
	return p.change(ctx, "ResumeBarrier", func(f *Fake) error {
		m, g := f.maps[asked.WWID], f.gates[asked.WWID]
		if m == nil || g != nil && g.Failed {
			return volume.Errorf(volume.Failed, "cannot open the gate")
		}
		if g == nil {
			g = &gate{Barrier: host.Barrier{Device: f.freeMapperName(), Suspended: true}, wwid: m.WWID, key: f.lastKeys[m.WWID]}
			f.gates[m.WWID] = g
			f.later(udevTime, func() { g.linked = true; f.mapChanged(m.WWID) })
		}
		if g.Suspended {
			g.Suspended, g.Size = false, m.Size
		}
		f.mapChanged(m.WWID)
		return nil
	})
}

// drain waits for the writes below a gate, and then changes it.
func (p *Process) drain(ctx context.Context, name, wwid string, change func(*gate)) error {
	var g *gate
	if err := p.change(ctx, name, func(f *Fake) error {
		if g = f.gates[wwid]; g != nil {
			g.draining = true
		}
		return nil
	}); err != nil || g == nil {
		return err
	}
	defer p.f.do(func() { g.draining = false })
	for {
		var drained bool
		p.f.do(func() {
			if drained = len(g.below) == 0 || p.f.quirks.NoGate && name == "SuspendBarrier"; drained {
				change(g)
			}
		})
		if drained {
			return nil
		}
		if err := sleep(ctx, checkerTime); err != nil {
			return err
		}
	}
}

// SuspendBarrier implements driver.Machine.
func (p *Process) SuspendBarrier(ctx context.Context, wwid string) error {
	return p.drain(ctx, "SuspendBarrier", wwid, func(g *gate) { g.Suspended = true })
}

// FailBarrier implements driver.Machine.
func (p *Process) FailBarrier(ctx context.Context, wwid string) error {
	return p.drain(ctx, "FailBarrier", wwid, func(g *gate) {
		g.Suspended, g.Failed = false, true
		p.f.mapChanged(wwid)
	})
}

// RemoveBarrier implements driver.Machine. A write that has not ended keeps it open.
func (p *Process) RemoveBarrier(ctx context.Context, wwid string, deferred bool) error {
	return p.change(ctx, "RemoveBarrier", func(f *Fake) error {
		switch g := f.gates[wwid]; {
		case g == nil:
		case !f.isOpen(g.Device) && len(g.above)+len(g.below) == 0:
			f.dropGate(g)
		case deferred:
			g.doomed = true
		default:
			return volume.Errorf(volume.Busy, "the device is open")
		}
		return nil
	})
}

// HideMap implements driver.Machine.
func (p *Process) HideMap(name, wwid string) error {
	return p.changeNow("HideMap", func(f *Fake) error {
		if m := f.maps[wwid]; m != nil && f.holder(m.Device, false) != "" {
			f.harmed("hid %s from under %s", m.Device, f.holder(m.Device, false))
		}
		f.veils[wwid] = name
		return nil
	})
}

// MapHidden implements driver.Machine.
func (p *Process) MapHidden(wwid string) (yes bool) {
	p.look(func(f *Fake) { _, yes = f.veils[wwid] })
	return yes
}

// UnhideMap implements driver.Machine.
func (p *Process) UnhideMap(name, wwid string) error {
	return p.changeNow("UnhideMap", func(f *Fake) error {
		maps.DeleteFunc(f.veils, func(veiled, owner string) bool { return veiled == wwid || wwid == "" && owner == name })
		return nil
	})
}
