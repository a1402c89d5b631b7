// Command lund is the daemon that owns a host's iSCSI volumes.
package main

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/lund-storage/lund/daemon/config"
	"github.com/lund-storage/lund/daemon/journal"
	"github.com/lund-storage/lund/daemon/records"
)

var version = "unknown" // set by the linker

const usage = `Usage: lund [--debug] [--guard]
       lund --check-config [--quiet] [PATH...]
       lund --version

lund manages this host's iSCSI volumes. systemd runs it, and lunctl controls it.

  --check-config   check /etc/lund, or each PATH, and print what it means
  --quiet          with --check-config, print only the mistakes
  --debug          log every step
  --guard          only check the paths that return and keep ride-outs, until
                   lund runs again; lund-guard.service uses this
  --version        print the version
`

func main() {
	showVersion := flag.Bool("version", false, "")
	debug := flag.Bool("debug", false, "")
	guard := flag.Bool("guard", false, "")
	check := flag.Bool("check-config", false, "")
	quiet := flag.Bool("quiet", false, "")
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	switch {
	case *check && *quiet:
		os.Exit(checkConfig(flag.Args(), io.Discard))
	case *check:
		os.Exit(checkConfig(flag.Args(), os.Stdout))
	case flag.NArg() > 0:
		flag.Usage()
		os.Exit(2)
	case *showVersion:
		fmt.Println("lund", version)
		return
	}
	level := slog.LevelInfo
	if *debug {
		level = slog.LevelDebug
	}
	log, flush := journal.New(level)
	serve := run
	if *guard {
		serve = runGuard
	}
	err := serve(log)
	if err != nil {
		log.Error("cannot run", "error", err)
		flush()
		os.Exit(1)
	}
	flush()
}

func checkConfig(paths []string, out io.Writer) (status int) {
	var stored []records.Record
	if len(paths) == 0 {
		paths = []string{config.Dir}
		stored, _, _ = records.Peek(records.Dir, records.PendingDir) // without them, the files are checked by themselves
	}
	for _, path := range paths {
		for _, problem := range config.Check(path, stored, out) {
			fmt.Fprintln(os.Stderr, "lund:", problem)
			status = 1
		}
	}
	return status
}
