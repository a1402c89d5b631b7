package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/drains"
	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/guard"
	"github.com/lund-storage/lund/daemon/iostats"
	"github.com/lund-storage/lund/daemon/linux"
	"github.com/lund-storage/lund/daemon/metrics"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/service"
)

// stopTimeout stays inside the unit's TimeoutStopSec.
const stopTimeout = 45 * time.Second

func run(log *slog.Logger) error {
	if os.Geteuid() != 0 {
		return errors.New("lund must run as root")
	}
	signalled, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)

	store, err := records.Open(records.Dir, records.PendingDir)
	if err != nil {
		return err
	}
	defer store.Close()
	// The last flush follows the engine's last save.
	flushing, stopFlushing := context.WithCancel(context.Background())
	var flusher sync.WaitGroup
	flusher.Go(func() { store.KeepFlushing(flushing, log) })
	defer flusher.Wait()
	defer stopFlushing()
	post, err := guard.Relieve(signalled, guard.LockFile)
	if err != nil {
		log.Warn("cannot take over from the guard", "error", err)
	}
	defer post.Leave()
	machine, err := linux.New(log)
	if err != nil {
		return err
	}
	c := &configuration{log: log, metrics: metrics.New(version), status: newStatusLine(), settings: config.Default()}
	// A typing mistake must not leave attached volumes uncared for, so this is no reason to exit.
	declared := c.read(signalled, "using the defaults")
	volumes := engine.New(machine.Drivers(), store, c.settings.Settings, log, c.metrics)
	network := drains.Network{Routes: linux.NetworksThrough, Resolve: machine.Drivers().Initiator.Resolve}
	drained, err := drains.Open(records.Dir, volumes, network)
	if err != nil {
		log.Error("no path is drained", "error", err)
	}
	counters := iostats.Reader{Sys: "/sys", DeviceOf: machine.Linked}
	bus := service.New(service.Backend{
		Engine: volumes, Prober: volumes.Prober(), Inventory: volumes.Inventory(), Surveyor: volumes.Surveyor(),
		Drains: drained, ReadIO: counters.Read,
	}, version, log)
	bus.Called, bus.ShuttingDown = c.metrics.Called, machine.ShuttingDown
	if err := volumes.Start(signalled, declared, func(name string) { bus.Changed(name); c.status.changed() }); err != nil {
		return err
	}
	c.metrics.Follow(volumes.Volumes, counters.Read)

	// The bus outlasts the engine, to carry its last replies.
	serving, stopServing := context.WithCancel(context.Background())
	defer stopServing()
	served := make(chan error, 1)
	go func() {
		served <- bus.Run(serving, func() {
			log.Info("started", "version", version)
			notify(systemd.SdNotifyReady)
		})
	}()
	go feedWatchdog(serving, volumes, log)
	go c.status.keep(serving, volumes)

	for {
		select {
		case <-reloads:
			notify(systemd.SdNotifyReloading)
			declared = c.read(signalled, "keeping the old one")
			volumes.Configure(c.settings.Settings)
			volumes.Declare(signalled, declared)
			log.Info("reloaded")
			notify(systemd.SdNotifyReady)
		case err := <-served:
			return err
		case <-signalled.Done():
			notify(systemd.SdNotifyStopping)
			ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
			volumes.Stop(ctx)
			cancel()
			stopServing()
			return <-served
		}
	}
}

// configuration is the last good settings, and those who are told when the files are read.
type configuration struct {
	log      *slog.Logger
	metrics  *metrics.Metrics
	status   *statusLine
	settings config.Settings
}

func (c *configuration) read(ctx context.Context, consequence string) volume.Declarations {
	const wrong = "; the configuration is wrong, see the journal"
	trouble := ""
	complain := func(what string, err error) {
		c.log.Error(what, "error", err)
		trouble = wrong
	}
	if settings, err := config.Read(config.SettingsFile(config.Dir)); err != nil {
		complain("bad configuration; "+consequence, err)
	} else {
		c.settings = settings
	}
	declared, problems := config.Volumes(config.VolumesDir(config.Dir), c.settings.Defaults)
	for _, err := range problems {
		complain("bad volume file; its volume stays as it is", err)
	}
	if len(declared.Specs) > 0 {
		if stored, _, _ := records.Peek(records.Dir, records.PendingDir); config.Refusals(declared, stored) != nil { // the engine logs each
			trouble = wrong
		}
	}
	if err := c.metrics.Listen(ctx, c.settings.MetricsAddress); err != nil {
		c.log.Error("no metrics until the next reload", "error", err)
		trouble = cmp.Or(trouble, "; metrics cannot be served, see the journal")
	}
	c.metrics.Configured(trouble != wrong)
	c.status.setTrouble(trouble)
	return declared
}
