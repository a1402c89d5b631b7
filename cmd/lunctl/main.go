// Command lunctl attaches, detaches and shows the iSCSI volumes that lund looks after.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lund-storage/lund/daemon/doctor"
	"github.com/lund-storage/lund/daemon/units"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
)

// version is set by the linker.
var version = "unknown"

const (
	exitFailure = 1
	exitUsage   = 2
	// These say that the command worked, and what it saw.
	exitWarning  = 3
	exitCritical = 4
	// readTimeout outlasts the 25 s that the bus allows for starting lund.
	readTimeout = 30 * time.Second
)

// app is what the commands share.
type app struct {
	lund     *client.Client
	stdin    io.Reader
	stdout   io.Writer
	stderr   io.Writer
	progress bool // stderr is a terminal
	terminal bool // stdout is one
	width    int  // of stdout, in columns
	look
	machine func() doctor.Machine

	mountUnitRequires func(ctx context.Context, volume string) (bool, error)

	args         []string
	json, dryRun bool // the flags

	printed   bool // a result has gone to stdout
	stdinUsed bool
	status    int // to exit with, if the command does its work
}

func main() {
	a := &app{
		lund:     client.New(client.Config{AllowPrompt: term.IsTerminal(int(os.Stdin.Fd()))}),
		stdin:    os.Stdin,
		stdout:   os.Stdout,
		stderr:   os.Stderr,
		progress: term.IsTerminal(int(os.Stderr.Fd())),
		terminal: term.IsTerminal(int(os.Stdout.Fd())),
		width:    standardWidth,
		look:     lookOf(term.IsTerminal(int(os.Stdout.Fd())), os.Getenv),
		machine:  doctor.ThisMachine,

		mountUnitRequires: units.System().MountUnitRequires,
	}
	if width, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && width > 0 {
		a.width = width
	}
	os.Exit(a.run(context.Background(), os.Args[1:]))
}

// extraCommands are those that only some builds have.
var extraCommands []*cobra.Command

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "lunctl",
		Short: "Attach, mount and show iSCSI volumes",
		Long: `lunctl controls lund, the service that manages this host's iSCSI volumes.
A volume is one LUN under a name of your choice. lund restores its lost paths
until you detach it.

Results go to standard output, progress and errors to standard error. The exit
status is 1 for a failure and 2 for wrong usage. The commands status and doctor
have further exit codes. For scripts, every command takes --json, and those that
change something take --dry-run.`,
		Example: `  lunctl discover 192.0.2.17
  lunctl attach db --target iqn.2026-01.org.example:db --lun 0 \
      --portal 192.0.2.17 --portal 192.0.2.33
  lunctl status db
  lunctl detach db`,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("lunctl {{.Version}}\n")
	changing := []*cobra.Command{
		a.attachCommand(), a.detachCommand(), a.updateCommand(), a.resizeCommand(), a.repairCommand(),
		a.mountCommand(), a.unmountCommand(), a.recoverCommand(), a.trimCommand(), a.drainCommand(), a.undrainCommand(),
		a.fenceCommand(), a.releaseCommand(), a.qualifyCommand(), a.leaksCommand(), a.adoptCommand(),
	}
	for _, cmd := range changing {
		cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "only say what would change")
	}
	root.AddCommand(changing...)
	root.AddCommand(
		a.discoverCommand(), a.listCommand(), a.statusCommand(), a.watchCommand(), a.topCommand(), a.waitCommand(),
		a.doctorCommand(), a.exportCommand(),
	)
	for _, cmd := range root.Commands() {
		cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	}
	root.AddCommand(extraCommands...)
	a.addCompletions(root)
	return root
}

// run returns the exit status. A failure is a *client.Error; anything else is bad usage.
func (a *app) run(ctx context.Context, args []string) int {
	a.args = args
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return a.status
	}
	failed := a.errorJSON(err)
	// A wrong flag ends the parsing before it comes to --json. A result that is printed already has the error in it.
	wantsJSON := a.json || slices.Contains(args, "--json")
	if wantsJSON && !a.printed {
		_ = a.printJSON(failureJSON{failed}) // standard error has it too
	}
	if client.KindOf(err) != "" {
		a.sayf("%s: %s", failed.Kind, failed.Message)
		return exitFailure
	}
	fmt.Fprintf(a.stderr, "lunctl: %s\nSee '%s --help'.\n", cleanLines(err.Error()), cmd.CommandPath())
	if cmd.Name() == "status" && slices.Contains(args, "--check") { // where 2 means CRITICAL
		return pluginUnknown
	}
	return exitUsage
}

// errorJSON returns nil for nil.
func (a *app) errorJSON(err error) *errorJSON {
	failed, isFailure := errors.AsType[*client.Error](err)
	switch {
	case err == nil:
		return nil
	case isFailure:
		return &errorJSON{failed.Kind, option.WithFlags(failed.Message, a.args)}
	}
	return &errorJSON{"Usage", err.Error()}
}

// sayf writes one line to standard error.
func (a *app) sayf(format string, args ...any) {
	fmt.Fprintf(a.stderr, "lunctl: %s\n", clean(fmt.Sprintf(format, args...)))
}

// print writes a result. A script must not take a lost one for success.
func (a *app) print(text string) error {
	a.printed = true
	if _, err := io.WriteString(a.stdout, text); err != nil {
		return failure(client.Failed, "cannot write the result: %v", err)
	}
	return nil
}

func failure(kind client.Kind, format string, args ...any) error {
	return &client.Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// needs accepts exactly one argument, and says which.
func needs(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one argument, %s, but got %d", cmd.Name(), what, len(args))
		}
		return nil
	}
}
