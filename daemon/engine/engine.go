// Package engine owns the volumes of one host. It gives each volume a worker, which runs the
// volume's stack of layers and answers its callers. A call is an edit to the volume's record, and
// then a wait for a condition. docs/architecture.md follows one attach through the code.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/catalog"
	"github.com/lund-storage/lund/daemon/daemons"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/inventory"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun"
	"github.com/lund-storage/lund/daemon/layer/lvm"
	"github.com/lund-storage/lund/daemon/mountpoints"
	"github.com/lund-storage/lund/daemon/probe"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/survey"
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

// Engine may be used from any goroutine.
type Engine struct {
	host     driver.Host
	store    Store
	log      *slog.Logger
	settings atomic.Pointer[volume.Settings]
	drains   atomic.Pointer[volume.Drains]
	declared atomic.Pointer[volume.Declarations] // the latest, for a record that is read late
	changed  func(name string)

	end     context.CancelFunc // of stacks.Ctx
	running sync.WaitGroup

	stacks      *stack.Shared
	luns        *lun.Shared
	mountPoints *mountpoints.Keeper
	catalog     *catalog.Catalog
	daemons     *daemons.Monitor
	tools       tools
	lvmPeers    lvm.Peers
	workers     workers

	shutdownGraceExpired atomic.Bool
	rereading            sync.Mutex // held while an unreadable record is tried again
	trimming             blocking.Locks[struct{}]
}

// tools serve the calls that concern no volume, and so need no worker.
type tools struct {
	prober    *probe.Prober
	inventory *inventory.Inventory
	surveyor  *survey.Surveyor
}

// New returns an engine that does nothing until Start.
func New(h driver.Host, store Store, settings volume.Settings, log *slog.Logger, metrics volume.Metrics) *Engine {
	e := &Engine{host: h, store: store, log: log, workers: workers{byName: map[string]*worker{}}}
	e.settings.Store(&settings)
	e.drains.Store(new(volume.Drains))
	e.connect(metrics)
	return e
}

// Start takes up the stored and the declared volumes, and returns once each has a status.
// changed, which must not block, is called whenever a volume comes, changes or goes.
func (e *Engine) Start(ctx context.Context, declared volume.Declarations, changed func(name string)) error {
	loaded, unreadable, err := e.store.Load()
	if err != nil {
		return fmt.Errorf("cannot read the records: %w", err)
	}
	e.luns.Tag, err = fencing.TagOf(e.HostID())
	if err != nil {
		return err
	}
	e.changed = changed
	e.declared.Store(&declared)
	// Every claim is in place before any worker could decide that a session is unused.
	for _, run := range e.resumeAll(loaded, unreadable) {
		e.running.Go(run)
	}
	e.startBackgroundTasks()
	e.Declare(ctx, declared)
	e.running.Go(func() { e.mountPoints.FollowMountUnits(e.stacks.Ctx) })
	return nil
}

// Configure replaces the settings.
func (e *Engine) Configure(settings volume.Settings) {
	e.settings.Store(&settings)
	e.workers.wakeAll(layer.Retry)
	e.daemons.CheckSoon()
}

// SetDrains replaces the list of what is drained. It may be called before Start.
func (e *Engine) SetDrains(drains volume.Drains) {
	e.drains.Store(&drains)
	e.workers.wakeAll(layer.Retry)
}

func (e *Engine) currentSettings() volume.Settings {
	settings := *e.settings.Load()
	settings.Drains = *e.drains.Load()
	return settings
}

// Prober returns what fences, releases and qualifies LUNs.
func (e *Engine) Prober() *probe.Prober { return e.tools.prober }

// Inventory returns what lists the host's leaks and foreign disks.
func (e *Engine) Inventory() *inventory.Inventory { return e.tools.inventory }

// Surveyor returns what lists an array's targets and LUNs.
func (e *Engine) Surveyor() *survey.Surveyor { return e.tools.surveyor }

// HostID names this host.
func (e *Engine) HostID() string { return e.host.Machine.HostID() }

// Defaults are the values of the options that a caller leaves out.
func (e *Engine) Defaults() volume.Defaults { return e.currentSettings().Defaults }

// Volumes lists every volume by name. It never waits for the host.
func (e *Engine) Volumes() []volume.Status { return e.catalog.Volumes() }

// Volume returns one volume.
func (e *Engine) Volume(name string) (volume.Status, bool) { return e.catalog.Volume(name) }

// Record returns a volume's record as of its status, or nil. It holds secrets, and must not be changed.
func (e *Engine) Record(name string) *records.Record {
	w := e.workers.find(name)
	if w == nil {
		return nil
	}
	return w.published.Load()
}

// Repair checks a volume again now, and retries whatever has failed. "" means every volume.
func (e *Engine) Repair(name string) error {
	e.daemons.CheckSoon()
	if name == "" {
		e.workers.wakeAll(layer.Repair)
		e.luns.Sessions.SweepSoon()
		return nil
	}
	err := errors.Join(e.checkRecord(name))
	if err != nil {
		return volume.Cannot("repair", name, err)
	}
	_, listed := e.catalog.Loaded(name)
	w := e.workers.find(name)
	if !listed || w == nil {
		return volume.Cannot("repair", name, errNotFound)
	}
	w.waker.Wake(layer.Repair)
	return nil
}
