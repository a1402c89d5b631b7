// Package hosttest is for tests only. It has a fake machine with its storage array. Package
// contract holds the fake and the real machine to the same behaviour.
//
// The fake takes time, as the real stack does, so run it under testing/synctest.
package hosttest

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/host/hosttest/reservation"
	"github.com/lund-storage/lund/daemon/volume"
)

// How long things take. Only their order matters: udev is slower than lund, and multipathd's
// checker is slower than the poll that detects a lost session.
const (
	commandTime = 10 * time.Millisecond
	loginTime   = 200 * time.Millisecond
	scanTime    = 40 * time.Millisecond
	udevTime    = 500 * time.Millisecond
	udevWait    = time.Minute // for a disk that is held from udev
	probeTime   = 3 * time.Second
	checkerTime = 50 * time.Millisecond

	reconfigureTime = 300 * time.Millisecond
)

// Fake is a machine and an array. A test calls its methods; lund gets a Process.
//
// Each part keeps its state in a struct, in the file that implements its driver. The part's reset
// forgets what a reboot would, and Reboot calls it.
type Fake struct {
	cluster *cluster

	machine      machineState
	array        *array.Array
	sessions     sessionState
	disks        diskState
	maps         mapState
	reservations reservationState
	barriers     barrierState
	devices      deviceState
	udev         udevState
	filesystems  filesystemState
	mountPoints  mountPointState

	instance int // the last number that was given to a session, disk, map, mount or write
	calm     bool
	lags     map[string]time.Duration // by change
	watchers map[*Process]func(host.Event)
	counts   map[string]int // by change
	harm     []string
}

// cluster is what the machines on one array have in common. Its lock covers all their state.
type cluster struct {
	mu           sync.Mutex
	machines     int
	reservations *reservation.Table
	marks        *array.Marks
}

// New returns an empty machine with multipathd running, and an array with no targets.
func New() *Fake {
	return newMachine(&cluster{reservations: reservation.NewTable(), marks: array.NewMarks()})
}

// Neighbour returns another machine, on networks of its own. The disks that have the same WWID
// on both have the same reservations and mount marks.
func (f *Fake) Neighbour() *Fake { return newMachine(f.cluster) }

func newMachine(c *cluster) *Fake {
	f := &Fake{
		cluster:      c,
		array:        array.New(),
		maps:         mapState{rideOuts: map[string]volume.RideOut{}},
		reservations: reservationState{table: c.reservations},
		filesystems:  filesystemState{contents: array.Contents{}, marks: c.marks},
		mountPoints:  mountPointState{immutable: map[string]bool{}},
		watchers:     map[*Process]func(host.Event){},
		counts:       map[string]int{},
	}
	f.do(func() {
		c.machines++
		f.machine = machineState{number: c.machines, id: c.machines}
	})
	f.Reboot()
	return f
}

// do runs change under the lock, and then lets iscsid and the kernel react to it.
func (f *Fake) do(change func()) {
	f.cluster.mu.Lock()
	defer f.cluster.mu.Unlock()
	change()
	if f.calm {
		return
	}
	f.reconnect()
	f.moveWrites()
}

// later is do, after a while and within the same boot.
func (f *Fake) later(d time.Duration, change func()) {
	boot := f.machine.boot
	time.AfterFunc(d, func() {
		f.do(func() {
			if boot == f.machine.boot {
				change()
			}
		})
	})
}

func (f *Fake) emit(event host.Event) {
	for _, notify := range f.watchers {
		notify(event)
	}
}

func (f *Fake) harmed(format string, args ...any) {
	f.harm = append(f.harm, fmt.Sprintf(format, args...))
}

// Reboot forgets all that a real machine would.
func (f *Fake) Reboot() {
	f.do(func() {
		f.machine.reset()
		f.array.Reset()
		f.sessions.reset()
		f.disks.reset()
		f.maps.reset()
		f.reservations.reset()
		f.barriers.reset()
		f.devices.reset()
		f.udev.reset()
		f.filesystems.reset()
		f.mountPoints.reset()
	})
}

// Calm promises that no fault will come. Nothing then watches for one and no name is reused,
// so that an attach costs the fake the same however many disks it has.
func (f *Fake) Calm() { f.do(func() { f.calm = true }) }

// Lag makes one kind of change take longer.
func (f *Fake) Lag(change string, by time.Duration) {
	mustBeKnown(change)
	f.do(func() { f.lags = map[string]time.Duration{change: by} })
}

// Emit sends an event to lund.
func (f *Fake) Emit(event host.Event) { f.do(func() { f.emit(event) }) }

// Harm lists what lund did that it has promised never to do.
func (f *Fake) Harm() (harm []string) {
	f.do(func() { harm = slices.Clone(f.harm) })
	return harm
}

// Count is how often lund has made one kind of change, such as "Login".
func (f *Fake) Count(change string) (n int) {
	mustBeKnown(change)
	f.do(func() { n = f.counts[change] })
	return n
}

// mustBeKnown keeps a renamed method from leaving a test that counts nothing, and so always passes.
func mustBeKnown(change string) {
	method, _, _ := strings.Cut(strings.TrimSuffix(change, "'s end"), " ")
	_, isMethod := reflect.TypeFor[*Process]().MethodByName(method)
	if !isMethod && change != "astray" {
		panic("the fake host has no change named " + change)
	}
}

// Contents lists everything on the machine, for comparing with an earlier list.
func (f *Fake) Contents() (things []string) {
	f.do(func() {
		for _, s := range f.sessions.byID {
			things = append(things, fmt.Sprintf("session %d to %s at %s", s.ID, s.Target, s.Portal))
		}
		for _, d := range f.disks.byName {
			things = append(things, fmt.Sprintf("disk %s of %s, read-only %t", d.Name, d.WWID, d.ReadOnly))
		}
		for _, m := range f.maps.byWWID {
			things = append(things, fmt.Sprintf("map %s of %v, read-only %t", m.WWID, slices.Sorted(maps.Keys(m.Paths)), m.ReadOnly))
		}
		for directory, there := range f.filesystems.mounts {
			things = append(things, fmt.Sprintf("%d mounts on %s", len(there), directory))
		}
		for _, record := range f.sessions.nodes {
			things = append(things, "node record "+record.Path)
		}
		for wwid := range f.barriers.byWWID {
			things = append(things, "write barrier "+wwid)
		}
		for wwid := range f.barriers.hiddenMaps {
			things = append(things, "hidden map "+wwid)
		}
		for name := range f.udev.links {
			things = append(things, "link "+name)
		}
		for wwid := range f.maps.rideOuts {
			things = append(things, "ride-out "+wwid)
		}
	})
	slices.Sort(things)
	return things
}

// Process is the machine as one run of lund sees it.
type Process struct {
	f *Fake
	// Alive is asked before each change, and in the middle of the long ones. Once it says no,
	// the process is as good as killed. Nil is always yes.
	Alive func(change string) bool
}

var errDead = volume.Errorf(volume.Failed, "the process is dead")

// Drivers returns the process in the form that the engine takes.
func (p *Process) Drivers() driver.Host {
	return driver.Host{
		Machine: p, Initiator: p, Disks: p, Maps: p, Reservations: p, Barriers: p,
		Devices: p, Links: p, Mounter: p, MountPoints: p, Inventory: p, Survey: p,
	}
}

// Process returns a new view of the machine.
func (f *Fake) Process() *Process { return &Process{f: f} }

// change is the frame of every method that alters the machine.
func (p *Process) change(ctx context.Context, name string, do func(f *Fake) error) error {
	var lag time.Duration
	p.look(func(f *Fake) { lag = f.lags[name] })
	if err := blocking.Sleep(ctx, commandTime+lag); err != nil {
		return err
	}
	return p.changeNow(name, do)
}

func (p *Process) changeNow(name string, do func(f *Fake) error) (err error) {
	mustBeKnown(name)
	if p.Alive != nil && !p.Alive(name) {
		return errDead
	}
	p.f.do(func() {
		p.f.counts[name]++
		err = do(p.f)
	})
	return err
}

func (p *Process) look(do func(f *Fake)) {
	p.f.cluster.mu.Lock()
	defer p.f.cluster.mu.Unlock()
	do(p.f)
}
