package guard

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const iqn = "iqn.2026-01.org.example:array"

var (
	portals = []volume.Portal{{Host: "192.0.2.1", Port: 3260}, {Host: "192.0.2.2", Port: 3260}}
	ours    = hosttest.LUN{WWID: "3600a", Size: 1 << 30}
	theirs  = hosttest.LUN{WWID: "3600b", Size: 1 << 30}
)

// machine has a map of two paths, and no lund.
type machine struct {
	*hosttest.Fake
	t   *testing.T
	rec records.Record
}

func onMachine(t *testing.T, story func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{Fake: hosttest.New(), t: t}
		m.AddTarget(iqn, portals...)
		m.SetLUN(iqn, 0, ours)
		m.rec = records.Record{Boot: m.Process().BootID(), LUN: records.LUN{WWID: ours.WWID, Mapped: true}, Phase: records.Attached}
		m.rec.Presence.IdentityConfirmed = true
		for _, portal := range portals {
			m.AdminLogin(iqn, portal, 0)
		}
		sessions, _ := m.Process().Sessions(iqn)
		for _, s := range sessions {
			recorded := records.Path{Portal: s.Portal, Address: s.Portal.Address(), Target: iqn, Adopted: s.ID}
			m.rec.Presence.Paths = append(m.rec.Presence.Paths, recorded)
		}
		m.AdminMap(ours.WWID)
		time.Sleep(time.Minute)
		story(m)
	})
}

// guard starts a guard, and returns what ends its run.
func (m *machine) guard() (g *Guard, stop func()) { return m.guardOn(m.Process()) }

func (m *machine) guardOn(h Host) (g *Guard, stop func()) {
	g = New(h, []records.Record{m.rec}, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(m.t.Context())
	var group sync.WaitGroup
	group.Go(func() { g.Run(ctx) })
	stop = func() {
		cancel()
		group.Wait()
	}
	m.t.Cleanup(stop)
	time.Sleep(time.Second)
	return g, stop
}

func (m *machine) setPortals(state hosttest.PortalState) {
	for _, portal := range portals {
		m.SetPortal(portal, state)
	}
	time.Sleep(time.Minute)
}

func (m *machine) checkActive(want int) {
	m.t.Helper()
	mp, _ := m.Process().Map(ours.WWID)
	active := 0
	for _, path := range mp.Paths {
		if path.Active {
			active++
		}
	}
	if active != want {
		m.t.Errorf("%d paths are active, want %d", active, want)
	}
}

func TestPathsThatReturnToTheSameDiskAreReinstated(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.guard()
		m.setPortals(array.Refusing)
		m.checkActive(0)
		m.setPortals(array.Serving)
		m.checkActive(2)
	})
}

func TestPathsThatReturnToAnotherDiskStayOutThroughAReload(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.setPortals(array.Refusing)
		g, stop := m.guard()
		m.SetLUN(iqn, 0, theirs)
		m.setPortals(array.Serving)
		stop()
		g.Release(m.t.Context())

		err := m.Process().AddPaths(m.t.Context(), ours.WWID, []host.Disk{})

		time.Sleep(time.Minute)
		m.checkActive(0)
		if err != nil || m.Count("astray") > 0 {
			t.Errorf("the reload (%v) put %d paths to the other disk in use", err, m.Count("astray"))
		}
	})
}

// lateEvents is a host whose events are lost until a value is sent on catchUp.
type lateEvents struct {
	Host
	catchUp chan struct{}
}

func (h lateEvents) Watch(ctx context.Context, notify func(host.Event)) {
	select {
	case <-h.catchUp:
		notify(host.Event{Kind: host.Lost})
	case <-ctx.Done():
	}
	h.Host.Watch(ctx, notify)
}

func TestPathsAreConfirmedAfterAnOutageThatTheGuardMissed(t *testing.T) {
	for wantActive, lun := range map[int]hosttest.LUN{2: ours, 0: theirs} {
		onMachine(t, func(m *machine) {
			h := lateEvents{m.Process(), make(chan struct{})}
			m.guardOn(h)
			m.setPortals(array.Refusing)
			m.setPortals(array.Serving)
			m.SetLUN(iqn, 0, lun)
			m.checkActive(2)

			h.catchUp <- struct{}{}

			time.Sleep(time.Second)
			m.checkActive(wantActive)
		})
	}
}

// drainSecondPath does what lund does to a drained path.
func (m *machine) drainSecondPath() host.Disk {
	m.t.Helper()
	process := m.Process()
	sessions, _ := process.Sessions(iqn)
	disk, _ := process.Disk(sessions[1], 0)
	err := errors.Join(process.FailPath(m.t.Context(), *disk), process.SetOffline(m.t.Context(), *disk))
	if err != nil {
		m.t.Fatal(err)
	}
	return *disk
}

func TestADrainedPathServesOnlyOnceNoOtherDoes(t *testing.T) {
	onMachine(t, func(m *machine) {
		drained := m.drainSecondPath()
		m.guard()
		time.Sleep(time.Minute)
		m.checkActive(1)

		m.SetPortal(portals[0], array.Refusing)

		time.Sleep(time.Minute)
		mp, _ := m.Process().Map(ours.WWID)
		if !mp.Paths[drained.Name].Active {
			t.Error("the drained path has not taken over")
		}
	})
}

func TestADrainedPathThatLeadsToAnotherDiskIsTriedOnce(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.drainSecondPath()
		m.guard()
		m.SetPortal(portals[0], array.Refusing)
		m.SetLUN(iqn, 0, theirs)

		time.Sleep(time.Minute)

		m.checkActive(0)
		if m.Count("SetRunning") != 1 {
			t.Errorf("its disk was set running %d times", m.Count("SetRunning"))
		}
	})
}

func TestAGuardThatIsStoppedLetsPathsReturn(t *testing.T) {
	onMachine(t, func(m *machine) {
		g, stop := m.guard()
		m.setPortals(array.Refusing)
		stop()
		g.Release(m.t.Context())
		m.setPortals(array.Serving)
		m.checkActive(2)
	})
}

func TestAGuardThatIsStoppedConfirmsThePathsThatAreBack(t *testing.T) {
	for lun, wantActive := range map[*hosttest.LUN]int{&ours: 2, &theirs: 0} {
		onMachine(t, func(m *machine) {
			g, stop := m.guard()
			m.setPortals(array.Refusing)
			stop()
			m.SetLUN(iqn, 0, *lun)
			m.setPortals(array.Serving)
			m.checkActive(0)

			g.Release(m.t.Context())

			m.checkActive(wantActive)
		})
	}
}

// stuckOnFirstPath never gets an answer to an INQUIRY on one session.
type stuckOnFirstPath struct {
	Host
	session int
}

func (h stuckOnFirstPath) Identify(ctx context.Context, disk host.Disk) (host.Identity, error) {
	if disk.Session == h.session {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return host.Identity{}, ctx.Err()
	}
	return h.Host.Identify(ctx, disk)
}

func TestAStuckPathLeavesAStoppedGuardTimeForTheOthers(t *testing.T) {
	onMachine(t, func(m *machine) {
		g, stop := m.guardOn(stuckOnFirstPath{m.Process(), m.rec.Presence.Paths[0].Adopted})
		m.setPortals(array.Refusing)
		stop()
		m.setPortals(array.Serving)
		ctx, cancel := context.WithTimeout(m.t.Context(), 10*time.Second)
		defer cancel()

		g.Release(ctx)

		m.checkActive(1)
	})
}

func TestAPathWithoutTheKeyIsNeverReinstated(t *testing.T) {
	for name, end := range map[string]func(*machine, *Guard, func()){
		"on its return": func(*machine, *Guard, func()) {},
		"when the guard is stopped": func(m *machine, g *Guard, stop func()) {
			stop()
			g.Release(m.t.Context())
		},
	} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(m *machine) {
				sessions, _ := m.Process().Sessions(iqn)
				m.rec.Spec.Exclusive = true
				m.rec.Presence.Paths[0].RegisteredOn = sessions[0].ID
				g, stop := m.guard()
				m.setPortals(array.Refusing)

				end(m, g, stop)
				m.setPortals(array.Serving)

				m.checkActive(1)
			})
		})
	}
}

func TestAPathWithoutTheKeyThatReturnsToAnotherDiskIsSetOffline(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.rec.Spec.Exclusive = true
		m.guard()
		m.setPortals(array.Refusing)
		m.SetLUN(iqn, 0, theirs)
		m.setPortals(array.Serving)

		err := m.Process().AddPaths(m.t.Context(), ours.WWID, []host.Disk{})

		if err != nil || m.Count("astray") > 0 {
			t.Errorf("the reload (%v) put %d paths to the other disk in use", err, m.Count("astray"))
		}
	})
}

func TestADiskThatLundDeletedInAnOutageIsRegainedIfItMayBeUsed(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile     func(*machine)
		active, disks int
	}{
		"the same disk":   {func(*machine) {}, 2, 2},
		"another disk":    {func(m *machine) { m.SetLUN(iqn, 0, theirs) }, 0, 0},
		"with no key":     {func(m *machine) { m.rec.Spec.Exclusive = true }, 0, 0},
		"during a detach": {func(m *machine) { m.rec.Phase = records.Detaching }, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(m *machine) {
				mp, _ := m.Process().Map(ours.WWID)
				m.Use(mp.Device, "a database")
				m.setPortals(array.Refusing)
				for name := range mp.Paths {
					m.AdminDelete(name)
				}
				c.meanwhile(m)

				g, stop := m.guard()
				m.setPortals(array.Serving)

				stop()
				m.checkActive(c.active)
				disks := 0
				for _, recorded := range m.rec.Presence.Paths {
					_, disk := g.volumes[0].look(recorded)
					if disk != nil {
						disks++
					}
				}
				if disks != c.disks || m.Count("Scan") > len(portals) {
					t.Errorf("%d scans left %d disks, want %d disks", m.Count("Scan"), disks, c.disks)
				}
			})
		})
	}
}

func TestNothingOfAnEarlierBootIsGuarded(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.Reboot()
		g := New(m.Process(), []records.Record{m.rec}, slog.New(slog.DiscardHandler))
		if g.Volumes() != 0 {
			t.Errorf("it guards %d volumes", g.Volumes())
		}
	})
}

func TestLundStartsOnlyOnceTheGuardHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "handover")
		post, err := TakePost(path)
		if err != nil || post.Relieved() {
			t.Fatalf("got %v, or the guard is relieved by nobody", err)
		}
		ended := make(chan struct{})
		go func() {
			post.AwaitRelief(t.Context())
			time.Sleep(time.Second)
			close(ended)
			post.Leave()
		}()

		lund, err := Relieve(t.Context(), path)

		defer lund.Leave()
		select {
		case <-ended:
		default:
			t.Errorf("lund went on beside the guard: %v", err)
			<-ended
		}
	})
}

func TestOnlyTheRideOutOfAVolumeInServiceIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*records.Record)
		isKept bool
	}{
		"attached":  {func(*records.Record) {}, true},
		"detaching": {func(r *records.Record) { r.Phase = records.Detaching }, false},
		"fenced":    {func(r *records.Record) { r.LUN.Fenced = "another host" }, false},
	} {
		onMachine(t, func(m *machine) {
			m.rec.Spec.RideOut = volume.Forever
			c.change(&m.rec)

			m.guard()

			time.Sleep(time.Minute)
			mp, _ := m.Process().Map(ours.WWID)
			isKept := mp.RideOut != nil && mp.RideOut.InForce == volume.Forever
			if isKept != c.isKept {
				t.Errorf("a volume that is %s has the ride-out %+v", name, mp.RideOut)
			}
		})
	}
}
