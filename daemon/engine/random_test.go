package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/volume"
)

// TestRandomRuns mixes calls, faults and crashes. The fake host notes each broken promise as it
// happens; at the end the faults stop, and everything must heal and then detach without a trace.
func TestRandomRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			tell(t, func(w *world) {
				r := &run{world: w, sizes: map[uint64]uint64{}, open: map[string]string{}, mayLackMark: map[string]bool{}}
				w.SetMultipathd(true, rapid.Bool().Draw(t, "greedy"))
				if rapid.Bool().Draw(t, "an administrator's session") {
					w.AdminLogin(iqn, p1)
					r.theirs = w.Contents()
				}
				r.exclusive = rapid.Bool().Draw(t, "exclusive")
				t.Repeat(r.actions())
				r.finish()
			})
		})
	})
}

type run struct {
	*world
	theirs []string          // what the administrator has on the host
	sizes  map[uint64]uint64 // how much each LUN has grown
	open   map[string]string // the device of each volume in use

	exclusive bool // LUN 0 is
	// mayLackMark has the volumes that lost power before the mark of their mount was on the state disk.
	mayLackMark map[string]bool
	wasFull     bool
}

var (
	anyLUN     = rapid.Uint64Range(0, 2)
	anyPortal  = rapid.SampledFrom([]volume.Portal{p1, p2, p3})
	anyPortals = rapid.SliceOfNDistinct(anyPortal, 1, 3, rapid.ID)
	anyPause   = rapid.SampledFrom([]time.Duration{
		0, 7 * time.Millisecond, 33 * time.Millisecond, 215 * time.Millisecond, 740 * time.Millisecond, 4 * time.Second, 2 * time.Minute,
	})
)

func anyName(t *rapid.T) string { return spec(anyLUN.Draw(t, "lun")).Name }

func anyDirectory(t *rapid.T, name string) string {
	return "/" + name + rapid.SampledFrom([]string{"a", "b"}).Draw(t, "directory")
}

func (r *run) actions() map[string]func(*rapid.T) {
	anyDisk := func(t *rapid.T) string { return fmt.Sprint("sd", rapid.IntRange(0, 5).Draw(t, "disk")) }
	return map[string]func(*rapid.T){
		"": func(t *rapid.T) {
			time.Sleep(anyPause.Draw(t, "pause"))
			r.check(len(r.Harm()) == 0, "lund %s", strings.Join(r.Harm(), "; "))
		},
		"attach":       r.anyAttach,
		"attach again": r.anyAttach,
		"detach": func(t *rapid.T) {
			name := anyName(t)
			r.meanwhile(func() error { return r.detach(name) })
		},
		"force": func(t *rapid.T) {
			// Force may harm a user, so the fake is not shown one.
			name := anyName(t)
			r.close(name)
			r.meanwhile(func() error { return r.force(name) })
		},
		"move": func(t *rapid.T) {
			name, portals := anyName(t), anyPortals.Draw(t, "portals")
			r.meanwhile(func() error { return r.update(name, volume.Change{Portals: &portals}) })
		},
		"rotate": func(t *rapid.T) {
			name, chap := anyName(t), rapid.SampledFrom([]volume.CHAP{{}, oldCHAP, newCHAP}).Draw(t, "chap")
			r.meanwhile(func() error { return r.update(name, volume.Change{CHAP: &chap}) })
		},
		"grow": func(t *rapid.T) {
			lun := anyLUN.Draw(t, "lun")
			r.sizes[lun] += gib
			r.SetLUN(iqn, lun, hosttest.LUN{WWID: disk(lun).WWID, Size: gib + r.sizes[lun]})
			r.meanwhile(func() error {
				_, err := r.resize(spec(lun).Name)
				return err
			})
		},
		"open": func(t *rapid.T) {
			name := anyName(t)
			if s, _ := r.lund.Volume(name); s.State == volume.Attached && r.device(name) != "" {
				r.open[name] = r.device(name)
				r.Use(r.open[name], "a user of "+name)
			}
		},
		"pod arrives": func(t *rapid.T) {
			s := pod(anyLUN.Draw(t, "lun"), "")
			s.Exclusive = r.exclusive && s.LUN == 0
			s.Mount.Directory, s.Mount.ReadOnly = anyDirectory(t, s.Name), rapid.Bool().Draw(t, "read-only")
			r.meanwhile(func() error { return r.try(s, atLeast(1)) })
		},
		"mount": func(t *rapid.T) {
			name := anyName(t)
			m := on(anyDirectory(t, name))
			r.meanwhile(func() error { return r.mount(name, m) })
		},
		"unmount": func(t *rapid.T) {
			directory := anyDirectory(t, anyName(t))
			r.meanwhile(func() error { return r.unmount(directory) })
		},
		"drain": func(t *rapid.T) {
			r.lund.SetDrains(volume.Drains{{Portal: anyPortal.Draw(t, "portal")}}[:rapid.IntRange(0, 1).Draw(t, "drains")])
		},
		"list LUNs": func(*rapid.T) {
			r.meanwhile(func() error {
				_, err := r.listLUNs()
				return err
			})
		},
		"unmount by hand": func(t *rapid.T) { r.AdminUnmount(anyDirectory(t, anyName(t))) },
		"close":           func(t *rapid.T) { r.close(anyName(t)) },
		"portal": func(t *rapid.T) {
			r.SetPortal(anyPortal.Draw(t, "portal"), hosttest.PortalState(rapid.IntRange(0, int(array.Stalling)).Draw(t, "state")))
		},
		"logout": func(t *rapid.T) {
			all, _ := r.eye.Sessions("")
			if i := rapid.IntRange(0, 3).Draw(t, "session"); i < len(all) && all[i].Iface != "default" {
				r.AdminLogout(all[i].ID)
			}
		},
		"delete disk": func(t *rapid.T) { r.AdminDelete(anyDisk(t)) },
		"offline":     func(t *rapid.T) { r.Offline(anyDisk(t)) },
		"flush map":   func(t *rapid.T) { r.AdminFlush(disk(anyLUN.Draw(t, "lun")).WWID) },
		"multipathd": func(t *rapid.T) {
			r.SetMultipathd(false, false)
			time.Sleep(anyPause.Draw(t, "away"))
			r.SetMultipathd(true, rapid.Bool().Draw(t, "greedy"))
		},
		"full disk": func(t *rapid.T) {
			full := rapid.Bool().Draw(t, "full")
			r.locked(func() { r.diskFull = full })
			r.wasFull = r.wasFull || full
		},
		"unit attention about other LUNs": func(*rapid.T) {
			for _, id := range r.sessions() {
				r.Emit(host.Event{Kind: host.LUNsChanged, Session: id})
			}
		},
		"lost events": func(*rapid.T) { r.Emit(host.Event{Kind: host.Lost}) },
		"crash":       func(*rapid.T) { r.restart() },
		"restart": func(*rapid.T) {
			r.stop()
			r.start()
		},
		"power cut": func(*rapid.T) {
			for _, rec := range r.stored() {
				r.mayLackMark[rec.Spec.Name] = r.mayLackMark[rec.Spec.Name] || r.wasFull || !mountplan.MarkRecorded(rec.Filesystem)
			}
			r.powerCut()
			r.theirs = nil
			clear(r.open)
		},
	}
}

func (r *run) anyAttach(t *rapid.T) {
	s := spec(anyLUN.Draw(t, "lun"), anyPortals.Draw(t, "portals")...)
	s.Persistent, s.Exclusive = rapid.Bool().Draw(t, "persistent"), r.exclusive && s.LUN == 0
	wait := atLeast(rapid.IntRange(1, len(s.Portals)).Draw(t, "min_paths"))
	r.meanwhile(func() error { return r.try(s, wait) })
}

func (r *run) close(name string) {
	r.Use(r.open[name], "")
	delete(r.open, name)
}

// mountWhatLacksItsMark does as the refusal says. lund cannot tell such a mark from another host's.
func (r *run) mountWhatLacksItsMark() {
	for _, s := range r.lund.Volumes() {
		for _, m := range s.Mounts {
			if r.mayLackMark[s.Name] && strings.Contains(m.LastError, "assume_unmounted") {
				r.ok(r.mount(s.Name, volume.Mount{Directory: m.Directory, ReadOnly: m.ReadOnly, AssumeUnmounted: true}))
				r.settle()
			}
		}
	}
}

func (r *run) finish() {
	r.locked(func() { r.diskFull = false })
	r.lund.SetDrains(nil)
	r.setAll(array.Serving)
	r.calls.Wait()
	for name := range r.open {
		// A volume that is in use must heal as it is, unless it is on its way out.
		if s, _ := r.lund.Volume(name); s.State != volume.Attached || s.AutoDetach {
			r.close(name)
		}
	}
	r.settle()
	r.mountWhatLacksItsMark()
	for _, s := range r.lund.Volumes() {
		if s.State != volume.Dormant {
			r.becomes(0, s.Name, volume.Healthy, len(s.Portals))
			mp := r.mapOf(s.LUN)
			r.check(len(mp.Paths) == len(s.Portals) && mp.Size == gib+r.sizes[s.LUN], "%s has map %+v", s.Name, mp)
			r.check(!slices.ContainsFunc(s.Paths, func(p volume.PathStatus) bool { return p.State != volume.PathUp }), "paths: %+v", s.Paths)
		}
	}
	for _, s := range r.lund.Volumes() {
		r.close(s.Name)
		for _, m := range s.Mounts {
			r.check(m.State == volume.MountDormant || (m.State == volume.Mounted && r.mounted(m.Directory)), "%s has %+v", s.Name, m)
			r.ok(r.unmount(m.Directory))
		}
		r.ok(r.detach(s.Name))
	}
	r.holds(r.theirs)
	r.check(len(r.stored()) == 0, "records are left")
}
