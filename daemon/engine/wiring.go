package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/catalog"
	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/daemons"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/inventory"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt"
	"github.com/lund-storage/lund/daemon/layer/link"
	"github.com/lund-storage/lund/daemon/layer/lun"
	"github.com/lund-storage/lund/daemon/layer/lvm"
	"github.com/lund-storage/lund/daemon/layer/mounts"
	"github.com/lund-storage/lund/daemon/mountpoints"
	"github.com/lund-storage/lund/daemon/probe"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/sessions"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/survey"
	"github.com/lund-storage/lund/daemon/volume"
)

// connect makes the parts that all volumes share.
func (e *Engine) connect(metrics volume.Metrics) {
	h, registry := e.host, claims.NewRegistry()
	life, end := context.WithCancel(context.Background())
	e.end = end
	e.catalog = catalog.New(e.store, func(name string) { e.changed(name) })
	e.stacks = &stack.Shared{
		Ctx: life, Go: e.running.Go, Store: e.store, Claims: registry, Turns: stack.NewTurns(), Events: stack.NewEvents(life, e.running.Go),
		Settings: e.currentSettings, Log: e.log, Metrics: metrics,
	}
	e.daemons = daemons.NewMonitor(h.Initiator, h.Maps, e.currentSettings, daemons.Volumes{
		Exist:           func() bool { return e.catalog.Len() > 0 },
		HaveSessionDown: func() bool { return e.workers.any(func(w *worker) bool { return w.hasSessionDown.Load() }) },
		Changed:         func() { e.workers.wakeAll(layer.Look) },
	})
	pool := sessions.NewPool(life, sessions.Host{Initiator: h.Initiator, Disks: h.Disks, Inventory: h.Inventory}, e.log, metrics)
	e.luns = &lun.Shared{
		Host: lun.Host{
			Initiator: h.Initiator, Disks: h.Disks, Maps: h.Maps, Reservations: h.Reservations,
			Barriers: h.Barriers, Devices: h.Devices, Links: h.Links, Stacked: h.Stacked,
		},
		Sessions: pool, Claims: registry, IfaceKey: e.store.Key(), Started: time.Now(),
		Settings: e.currentSettings, Stopped: e.daemons.Stopped, CheckUnowned: e.catalog.CheckUnowned,
	}
	mountPointsHost := mountpoints.Host{MountPoints: h.MountPoints, Mounter: h.Mounter, Units: h.VolumeUnits, MountUnits: h.MountUnits}
	e.mountPoints = mountpoints.New(life, mountPointsHost, registry, e.catalog.HasUnreadable, e.log)
	e.tools.prober = probe.New(e.stacks, e.luns, h.Machine)
	inventoryHost := inventory.Host{Initiator: h.Initiator, Disks: h.Disks, Maps: h.Maps, Devices: h.Devices, Inventory: h.Inventory, LVM: h.LVM}
	e.tools.inventory = inventory.New(inventoryHost, registry, pool, e.currentSettings, e.catalog.HasUnreadable, e.log)
	e.tools.surveyor = &survey.Surveyor{
		Host:     survey.Host{Initiator: h.Initiator, Disks: h.Disks, Survey: h.Survey, Reservations: h.Reservations, Barriers: h.Barriers, Mounter: h.Mounter},
		Sessions: pool, Claims: registry, Settings: e.currentSettings,
		Self: func(name string) fencing.Self { return e.luns.Self(*cmp.Or(e.Record(name), new(records.Record))) },
	}
}

// newAttachment stacks the layers of one volume. resumed says that an earlier process wrote the record.
func (w *worker) newAttachment(rec records.Record, resumed bool) *attachment {
	e, h := w.e, w.e.host
	at := &attachment{stack: stack.New(e.stacks, w.waker, w.account, rec)}
	env := at.stack.Env(resumed)
	at.lun = lun.New(env, e.luns, w.account)
	at.crypt = crypt.New(env, crypt.Host{Encryption: h.Encryption, Stacked: h.Stacked, Devices: h.Devices, Mounter: h.Mounter})
	at.lvm = lvm.New(env, lvm.Host{LVM: h.LVM, Stacked: h.Stacked, Devices: h.Devices}, &e.lvmPeers)
	at.mounts = mounts.New(env, mounts.Host{Machine: h.Machine, Mounter: h.Mounter, Devices: h.Devices, Trimmer: h.Trimmer, Units: h.VolumeUnits}, e.mountPoints)
	at.release = reconcile.NewRunner(env.Steps, w.releaseAction)
	at.stack.SetLayers(
		at.lun,
		at.crypt,
		link.New(env, h.Links, h.DeviceUnits),
		at.lvm,
		at.mounts,
	)
	return at
}
