// Command lund is the daemon that owns a host's iSCSI volumes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/engine"
	"github.com/lund-storage/lund/daemon/journal"
	"github.com/lund-storage/lund/daemon/linux"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/dbus/service"
)

var version = "unknown" // set by the linker

const (
	settingsFile = "/etc/lund/lund.toml"
	volumesDir   = "/etc/lund/volumes.d"
	stateDir     = "/var/lib/lund"
	// stopTimeout stays inside the unit's TimeoutStopSec.
	stopTimeout = 45 * time.Second
)

func main() {
	showVersion := flag.Bool("version", false, "print the version")
	debug := flag.Bool("debug", false, "log every step")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: lund [--debug] [--version]\n\nlund owns this host's iSCSI volumes. systemd runs it; use lunctl to talk to it.")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *showVersion {
		fmt.Println("lund", version)
		return
	}
	level := slog.LevelInfo
	if *debug {
		level = slog.LevelDebug
	}
	log := journal.New(level)
	if err := run(log); err != nil {
		log.Error("cannot run", "error", err)
		os.Exit(1)
	}
}

func run(log *slog.Logger) error {
	if os.Geteuid() != 0 {
		return errors.New("lund must run as root")
	}
	signalled, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)

	store, err := records.Open(stateDir)
	if err != nil {
		return err
	}
	defer store.Close()
	machine, err := linux.New(log)
	if err != nil {
		return err
	}
	// A typing mistake must not leave attached volumes uncared for, so this is no reason to exit.
	settings, declared := readConfig(log, config.Default(), "using the defaults")
	volumes := engine.New(machine, store, settings, log)
	bus := service.New(volumes, version, log)
	if err := volumes.Start(signalled, declared, bus.Changed); err != nil {
		return err
	}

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

	for {
		select {
		case <-reloads:
			notify(systemd.SdNotifyReloading)
			settings, declared = readConfig(log, settings, "keeping the old one")
			volumes.Configure(settings)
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

func readConfig(log *slog.Logger, fallback engine.Settings, consequence string) (engine.Settings, engine.Declarations) {
	status := ""
	settings, err := config.Settings(settingsFile)
	if err != nil {
		log.Error("bad configuration; "+consequence, "error", err)
		settings, status = fallback, "lund.toml is wrong; see the journal"
	}
	declared, problems := config.Volumes(volumesDir, settings.Defaults)
	for _, err := range problems {
		log.Error("bad volume file; its volume stays as it is", "error", err)
		status = "a configuration file is wrong; see the journal"
	}
	notify("STATUS=" + status)
	return settings, declared
}

// notify tells systemd, if it is listening. If the message is lost, systemd's own timeouts act.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }

func feedWatchdog(ctx context.Context, volumes *engine.Engine, log *slog.Logger) {
	limit, err := systemd.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	for tick := time.Tick(limit / 4); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if err := volumes.Alive(); err != nil {
			log.Error("not feeding the watchdog", "error", err)
		} else {
			notify(systemd.SdNotifyWatchdog)
		}
	}
}
