// Package unit is what the programs do alike as systemd services.
package unit

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/lund-storage/lund/daemon/journal"
)

// Main parses the flags that the program has defined, and calls run with a context that SIGTERM ends.
func Main(version, about string, run func(context.Context, *slog.Logger) error) {
	name := filepath.Base(os.Args[0])
	showVersion := flag.Bool("version", false, "print the version")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: %s [flags]\n\n%s systemd runs it.\n", name, about)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *showVersion {
		fmt.Println(name, version)
		return
	}
	log, flush := journal.New(slog.LevelInfo)
	ctx, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := run(ctx, log)
	release()
	if err != nil {
		log.Error("cannot run", "error", err)
		flush()
		os.Exit(1)
	}
	flush()
}

// Ready tells systemd, if it is listening. If the message is lost, systemd's own timeout acts.
func Ready() { _, _ = systemd.SdNotify(false, systemd.SdNotifyReady) }
