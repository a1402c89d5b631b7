package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) detachCommand() *cobra.Command {
	var r *option.Request
	cmd := &cobra.Command{
		Use:   "detach NAME",
		Short: "Detach a volume from this host",
		Long: `Flush a volume, remove its device, and log out of the sessions that nothing else
needs. If the volume is mounted or in use, the command fails with Busy. It
succeeds for an unknown name.

An exclusive volume's LUN stays reserved unless you give --release. Release it
only once every host that was evicted from it has detached or been switched off.
Otherwise such a host's queued writes could still reach the LUN.`,
		Example: `  lunctl detach db
  lunctl detach db --force    # the array is gone for good`,
		Args: needs("the volume's name"),
		RunE: func(cmd *cobra.Command, args []string) error {
			o := client.DetachOptions{Force: r.Force, Release: r.Release, Timeout: request.Timeout(r)}
			if o.Force {
				a.sayf("warning: detaching %s by force; writes may be lost", args[0])
			}
			// A script may well detach twice, but a person has more likely mistyped.
			if o.Release || a.progress {
				_, err := a.lund.Volume(cmd.Context(), args[0])
				switch {
				case client.KindOf(err) != client.NotFound:
				case o.Release:
					a.sayf("warning: %s is not attached, so nothing is released; see lunctl release", args[0])
				default:
					a.sayf("there is no volume %s, so there is nothing to detach", args[0])
				}
			}
			return a.lund.Detach(cmd.Context(), args[0], o)
		},
	}
	r = optionFlags(cmd, option.Detach)
	return cmd
}

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a volume while it is in use",
		Long: `Change a volume's portals, credentials, ride-out, persistence or labels while it
is in use. Settings that you leave out stay as they are. A flag replaces the
whole of the old value: all portals, all labels, or all four CHAP values. An
empty --label, --extra-path or --chap-user clears the value. --portal also drops
the portals that were discovered, unless you give --discover with it.

--passphrase-file adds a passphrase to an encrypted volume's disk, and then
removes the old one. Put the new passphrase in a new file.`,
		Example: `  lunctl update db --portal 192.0.2.33 --portal 192.0.2.49
  lunctl update db --chap-user db --chap-secret-file /root/new.secret
  lunctl update db --ride-out forever --persistent=false --label ''`,
		Args: needs("the volume's name"),
	}
	r := optionFlags(cmd, option.Update)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !r.HasAny(func(o *option.Option) bool { return o.Name != "timeout" }) {
			return errors.New("no flag says what to change")
		}
		err := a.readSecrets(r)
		if err != nil {
			return err
		}
		return a.lund.Update(cmd.Context(), args[0], request.Update(r))
	}
	return cmd
}

func (a *app) resizeCommand() *cobra.Command {
	var r *option.Request
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "resize NAME",
		Short: "Grow a volume to its LUN's new size",
		Long: `Grow the LUN on the array first. This command then grows every path, the device
and a mounted filesystem, and prints the size in bytes. A volume never shrinks.`,
		Example: "  lunctl resize db",
		Args:    needs("the volume's name"),
		RunE: func(cmd *cobra.Command, args []string) error {
			size, err := a.lund.Resize(cmd.Context(), args[0], client.ResizeOptions{Timeout: request.Timeout(r)})
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(sizeJSON{args[0], size})
			}
			return a.print(fmt.Sprintln(size))
		},
	}
	r = optionFlags(cmd, option.Resize)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) repairCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "repair [NAME]",
		Short: "Retry missing paths now",
		Long: `Retry the missing paths of one volume, or of all, now. lund also retries by
itself on a timer. The command does not wait for the result.`,
		Example: "  lunctl repair db && lunctl watch db",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.lund.Repair(cmd.Context(), "")
			}
			return a.lund.Repair(cmd.Context(), args[0])
		},
	}
}
