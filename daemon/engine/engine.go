// Package engine makes volumes what their records ask for, and keeps them so.
//
// Each volume has one worker. Whatever wakes it, the worker does the same thing: it looks at
// the host, plans from what it wants and what it saw, starts the steps that are due, and says
// how the volume is. Attach, repair, crash recovery and detach differ only in the record.
// A call changes the record and then waits for the picture that answers it.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Store keeps records durably.
type Store interface {
	Load() ([]records.Record, []records.Unreadable, error)
	Reload(file string) (*records.Record, *records.Unreadable)
	Save(record records.Record) error
	Delete(name string) error
	Forget(file string) error
	Key() []byte
}

// Engine owns the volumes of one host.
type Engine struct {
	host     wholeHost
	tag      fencing.HostTag
	store    Store
	log      *slog.Logger
	tally    volume.Metrics
	changed  func(name string)
	settings atomic.Pointer[volume.Settings]

	life    context.Context //nolint:containedctx // work outlives the call that asked for it
	end     context.CancelFunc
	running sync.WaitGroup
	started time.Time

	owners   owners
	registry *registry
	removals removals
	events   dispatcher
	chores   chores
	daemons  daemons
	clearing chan struct{} // full while leaks are being removed

	mountPoints mountPoints

	rereading sync.Mutex // held while an unreadable record is tried again

	mu         sync.Mutex // covers the rest, and each worker's inbox
	workers    map[string]*worker
	statuses   map[string]volume.Status
	unreadable map[string]records.Unreadable // by file
	declared   volume.Declarations           // the latest, for a record that is read late
	stopping   bool
}

// New returns an engine that does nothing until Start.
func New(d driver.Host, store Store, settings volume.Settings, log *slog.Logger, tally volume.Metrics) *Engine {
	h := wholeHost{d.Machine, d.Initiator, d.Disks, d.Maps, d.Reservations, d.Barriers, d.Devices, d.Links, d.Mounter, d.MountPoints, d.VolumeUnits, d.Inventory}
	e := &Engine{
		host: h, store: store, log: log, tally: tally,
		owners:   owners{host: h, log: log, tally: tally, byKey: map[sessionKey]*owner{}, condemned: map[int]bool{}},
		registry: newRegistry(),
		removals: removals{host: h, unheard: map[lunKey]removal{}},
		events:   dispatcher{exact: map[topic]map[*worker]bool{}, network: map[topic]map[*worker]bool{}},
		chores:   chores{sweepDue: make(chan struct{}, 1)},
		daemons:  daemons{checkDue: make(chan struct{}, 1)},
		clearing: make(chan struct{}, 1),
		workers:  map[string]*worker{}, statuses: map[string]volume.Status{},
		unreadable: map[string]records.Unreadable{},
	}
	e.settings.Store(&settings)
	return e
}

// Start takes up the stored and the declared volumes, and returns once each is listed.
// changed, which must not block, is called whenever a volume comes, changes or goes.
func (e *Engine) Start(ctx context.Context, declared volume.Declarations, changed func(name string)) error {
	loaded, unreadable, err := e.store.Load()
	if err != nil {
		return fmt.Errorf("cannot read the records: %w", err)
	}
	if e.tag, err = fencing.TagOf(e.host.HostID()); err != nil {
		return err
	}
	e.changed, e.started, e.declared = changed, time.Now(), declared
	e.life, e.end = context.WithCancel(context.WithoutCancel(ctx))
	// Every claim is in place before any worker could decide that a session is unused.
	for _, rec := range e.inUseFirst(loaded) {
		failure := e.claimStoredDisk(rec)
		if failure != nil {
			unreadable = append(unreadable, *failure)
			continue
		}
		w := newWorker(e, rec.Spec.Name)
		w.resume(e.afterReboot(rec, declared))
		e.workers[w.name] = w
	}
	for _, u := range unreadable {
		e.unreadable[u.File] = u
		status := placeholder(u)
		e.log.Error(status.Reason, "volume", status.Name)
	}
	for _, w := range slices.Collect(maps.Values(e.workers)) {
		e.running.Go(w.run)
	}
	e.running.Go(func() { e.host.Watch(e.life, e.notice) })
	e.startChores()
	e.Declare(ctx, declared)
	return nil
}

// Configure replaces the settings.
func (e *Engine) Configure(settings volume.Settings) {
	e.settings.Store(&settings)
	e.nudgeAll(retry)
	e.daemons.checkSoon()
}

// HostID names this host.
func (e *Engine) HostID() string { return e.host.HostID() }

// Defaults are the values of the options that a caller leaves out.
func (e *Engine) Defaults() volume.Defaults { return e.settings.Load().Defaults }

func (e *Engine) notice(event host.Event) {
	e.events.dispatch(event)
	if event.Kind == host.Lost {
		e.nudgeAll(reidentify | retry)
	}
	if event.Kind == host.Lost || event.Kind == host.SessionChanged || event.Kind == host.DiskChanged {
		e.chores.sweepSoon()
	}
}

func (e *Engine) nudgeAll(u urge) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, w := range e.workers {
		w.nudge(u)
	}
}

// Volumes lists every volume by name. It never waits for the host.
func (e *Engine) Volumes() []volume.Status {
	e.mu.Lock()
	all := slices.Collect(maps.Values(e.statuses))
	for _, u := range e.unreadable {
		status := placeholder(u)
		if _, retaken := e.statuses[status.Name]; !retaken {
			all = append(all, status)
		}
	}
	e.mu.Unlock()
	slices.SortFunc(all, func(a, b volume.Status) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Volume returns one volume.
func (e *Engine) Volume(name string) (volume.Status, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if status, ok := e.statuses[name]; ok {
		return status, true
	}
	u, ok := e.findUnreadable(name)
	return placeholder(u), ok
}

type wholeHost struct {
	driver.Machine
	driver.Initiator
	driver.Disks
	driver.Maps
	driver.Reservations
	driver.Barriers
	driver.Devices
	driver.Links
	driver.Mounter
	driver.MountPoints
	driver.VolumeUnits
	driver.Inventory
}
