// Package hosttest is for tests only. It has a fake machine with its storage array, and the
// contract that holds the fake and the real machine to the same behaviour.
//
// The fake takes time, as the real stack does, so run it under testing/synctest.
package hosttest

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/volume"
)

// How long things take. Only their order matters: udev is slower than lund, and multipathd's
// checker is slower than the poll that notices a lost session.
const (
	commandTime = 10 * time.Millisecond
	loginTime   = 200 * time.Millisecond
	scanTime    = 40 * time.Millisecond
	udevTime    = 500 * time.Millisecond
	udevWait    = time.Minute // for a withheld disk
	probeTime   = 3 * time.Second
	checkerTime = 50 * time.Millisecond

	reconfigureTime = 300 * time.Millisecond
)

// Fake is a machine and an array. Its own methods are the test's hands; lund gets a Process.
type Fake struct {
	mu *sync.Mutex // one for all the machines on an array
	*shared
	machine int

	// The array and the network.
	targets  map[string]*target
	portals  map[netip.AddrPort]PortalState
	names    map[string][]netip.Addr
	contents map[string]host.Content // by WWID
	marks    *mountMarks

	// The machine.
	nodes        []host.NodeRecord
	nrSessions   int
	givenUp      bool // the administrator no longer minds a logout
	boot         int
	serial       int
	sessions     map[int]*session
	logins       map[host.Login]chan error // under way in iscsid
	disks        map[string]*disk
	disksAt      map[diskPlace]*disk
	disksOf      map[string][]*disk // by WWID
	maps         map[string]*mpMap
	gates        map[string]*gate  // by WWID
	veils        map[string]string // by WWID
	lastKeys     map[string]uint64 // by WWID
	isids        int
	written      Writes
	links        map[string]link
	rideOuts     map[string]volume.RideOut
	users        map[string]string         // by device
	mounts       map[string][]host.Mounted // by directory
	occupied     map[string]bool           // by directory
	kept         map[string]int            // by device
	deadFS       map[string]bool           // by device
	failFormat   func()
	noMultipathd bool
	lostWrites   bool
	noIscsid     bool
	lags         map[string]time.Duration // by change
	greedy       bool                     // multipathd makes a map of every disk
	unheard      map[string]*mpMap        // by device, the removed maps that udev still knows; nil while it keeps up
	removalsLost bool
	shuttingDown bool
	calm         bool
	mountPointState

	rideOutOverride *volume.RideOut

	watchers map[*Process]func(host.Event)
	counts   map[string]int
	harm     []string
}

type session struct {
	host.Session
	chap volume.CHAP
	isid int
	tape bool

	unbound bool
}

type disk struct {
	host.Disk
	held     bool
	claimed  bool
	checking bool // multipathd is about to look at it
}

type mpMap struct {
	host.Map
	linked bool // udev has made its link
}

type link struct {
	wwid string
	top  host.DeviceKind
}

// New returns an empty machine with multipathd running, and an array with no targets.
func New() *Fake { return newMachine(new(sync.Mutex), &shared{reserved: map[string]*reserved{}}) }

// Neighbour returns another machine, on networks of its own. The disks that have the same WWID
// on both have the same reservations and mount marks.
func (f *Fake) Neighbour() *Fake {
	neighbour := newMachine(f.mu, f.shared)
	neighbour.marks = f.marks
	return neighbour
}

func newMachine(mu *sync.Mutex, array *shared) *Fake {
	f := &Fake{
		mu: mu, shared: array,
		targets: map[string]*target{}, portals: map[netip.AddrPort]PortalState{}, names: map[string][]netip.Addr{},
		rideOuts: map[string]volume.RideOut{}, watchers: map[*Process]func(host.Event){}, counts: map[string]int{},
		contents: map[string]host.Content{}, marks: newMountMarks(),
	}
	f.do(func() { f.machines++; f.machine = f.machines })
	f.Reboot()
	return f
}

// do runs change under the lock, and then lets iscsid and the kernel react to it.
func (f *Fake) do(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	if f.calm {
		return
	}
	f.reconnect()
	f.moveWrites()
}

// later is do, after a while and within the same boot.
func (f *Fake) later(d time.Duration, change func()) {
	boot := f.boot
	time.AfterFunc(d, func() {
		f.do(func() {
			if boot == f.boot {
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
		f.boot++
		f.sessions, f.logins, f.disks = map[int]*session{}, map[host.Login]chan error{}, map[string]*disk{}
		f.maps, f.links, f.users = map[string]*mpMap{}, map[string]link{}, map[string]string{}
		f.kept, f.disksAt, f.disksOf = map[string]int{}, map[diskPlace]*disk{}, map[string][]*disk{}
		f.mounts, f.occupied, f.deadFS = map[string][]host.Mounted{}, map[string]bool{}, map[string]bool{}
		f.gates, f.veils, f.lastKeys = map[string]*gate{}, map[string]string{}, map[string]uint64{}
		f.shuttingDown, f.isids = false, 0
	})
}

// Calm promises that no fault will come. Nothing then watches for one and no name is reused,
// so that an attach costs the fake the same however many disks it has.
func (f *Fake) Calm() { f.do(func() { f.calm = true }) }

// BeginShutdown makes the machine say that it is going down.
func (f *Fake) BeginShutdown() { f.do(func() { f.shuttingDown = true }) }

// SetMultipathd starts or stops multipathd. Greedy, it makes a map of every disk by itself.
func (f *Fake) SetMultipathd(running, greedy bool) {
	f.do(func() { f.noMultipathd, f.greedy = !running, greedy })
}

// Lag makes one kind of change take longer.
func (f *Fake) Lag(change string, by time.Duration) {
	mustBeKnown(change)
	f.do(func() { f.lags = map[string]time.Duration{change: by} })
}

// Emit sends an event to lund.
func (f *Fake) Emit(event host.Event) { f.do(func() { f.emit(event) }) }

// Use has someone open a device, or close it if user is "".
func (f *Fake) Use(device, user string) {
	f.do(func() {
		if user != "" {
			f.users[device] = user
			return
		}
		delete(f.users, device)
		f.reapDeadMap(device)
	})
}

func (f *Fake) reapDeadMap(device string) {
	if g := f.gateOf(device); g != nil && g.doomed && !f.isOpen(device) {
		f.dropGate(g)
	}
	if m := f.mapOf(device); m != nil && m.Failed && !f.isOpen(device) {
		f.dropMap(m.WWID)
	}
}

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
		for _, s := range f.sessions {
			things = append(things, fmt.Sprintf("session %d to %s at %s", s.ID, s.Target, s.Portal))
		}
		for _, d := range f.disks {
			things = append(things, fmt.Sprintf("disk %s of %s, read-only %t", d.Name, d.WWID, d.ReadOnly))
		}
		for _, m := range f.maps {
			things = append(things, fmt.Sprintf("map %s of %v, read-only %t", m.WWID, slices.Sorted(maps.Keys(m.Paths)), m.ReadOnly))
		}
		for directory, there := range f.mounts {
			things = append(things, fmt.Sprintf("%d mounts on %s", len(there), directory))
		}
		for _, record := range f.nodes {
			things = append(things, "node record "+record.Path)
		}
		for wwid := range f.gates {
			things = append(things, "gate "+wwid)
		}
		for wwid := range f.veils {
			things = append(things, "veil "+wwid)
		}
		for name := range f.links {
			things = append(things, "link "+name)
		}
		for wwid := range f.rideOuts {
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
		Devices: p, Links: p, Mounter: p, MountPoints: p, VolumeUnits: p, Inventory: p,
	}
}

// Process returns a new view of the machine.
func (f *Fake) Process() *Process { return &Process{f: f} }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// change is the frame of every method that alters the machine.
func (p *Process) change(ctx context.Context, name string, do func(f *Fake) error) error {
	var lag time.Duration
	p.look(func(f *Fake) { lag = f.lags[name] })
	if err := sleep(ctx, commandTime+lag); err != nil {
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
	p.f.mu.Lock()
	defer p.f.mu.Unlock()
	do(p.f)
}

// HostID implements driver.Machine.
func (p *Process) HostID() string { return fmt.Sprintf("%04x%028x", p.f.machine, 0) }

// BootID implements driver.Machine.
func (p *Process) BootID() (id string) {
	p.look(func(f *Fake) { id = strconv.Itoa(f.boot) })
	return id
}

// ShuttingDown implements driver.Machine.
func (p *Process) ShuttingDown(context.Context) (yes bool) {
	p.look(func(f *Fake) { yes = f.shuttingDown })
	return yes
}

// Watch implements driver.Machine.
func (p *Process) Watch(ctx context.Context, notify func(host.Event)) {
	// Events are handed over outside the lock, as by a socket.
	queue := make(chan host.Event, 1<<12)
	p.look(func(f *Fake) { f.watchers[p] = func(event host.Event) { queue <- event } })
	defer p.look(func(f *Fake) { delete(f.watchers, p) })
	for notify(host.Event{Kind: host.Lost}); ; {
		select {
		case event := <-queue:
			notify(event)
		case <-ctx.Done():
			return
		}
	}
}
