package main

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lund-storage/lund/daemon/guard"
	"github.com/lund-storage/lund/daemon/linux"
	"github.com/lund-storage/lund/daemon/records"
)

// releaseTimeout stays inside the guard unit's TimeoutStopSec.
const releaseTimeout = 10 * time.Second

// runGuard is lund-guard.service. It ends when lund is back.
func runGuard(log *slog.Logger) error {
	signalled, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	notify(systemd.SdNotifyReady) // SIGTERM is caught by now, so a stop hands the paths back
	post, err := guard.TakePost(guard.LockFile)
	if err != nil {
		return err
	}
	defer post.Leave()
	if post.Relieved() {
		return nil
	}
	stored, _, err := records.Peek(records.Dir, records.PendingDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || len(stored) == 0 {
		return err
	}
	machine, err := linux.New(log)
	if err != nil {
		return err
	}
	g := guard.New(machine, stored, log)
	if g.Volumes() == 0 {
		return nil
	}
	log.Info("guarding paths while lund is stopped", "volumes", g.Volumes())
	guarding, stop := context.WithCancel(signalled)
	go func() {
		post.AwaitRelief(guarding)
		stop()
	}()
	g.Run(guarding)
	if post.Relieved() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	g.Release(ctx)
	machine.RestoreTimers()
	return machine.WithdrawOverrides()
}
