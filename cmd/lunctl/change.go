package main

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) detachCommand() *cobra.Command {
	var o client.DetachOptions
	cmd := &cobra.Command{
		Use:   "detach NAME",
		Short: "Detach a volume, leaving nothing of it on this host",
		Long: `Flush a volume, remove its device and log out of the sessions that nothing else
needs. A volume that is mounted or in use is refused as Busy. An unknown name is
success.

An exclusive volume's LUN stays reserved, unless you give --release. Do so only
once no host that was evicted from it can still have writes queued.`,
		Example: `  lunctl detach db
  lunctl detach db --force    # the array is gone for good`,
		Args: needs("the volume's name"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.Force {
				a.sayf("warning: detaching %s by force; writes may be lost", args[0])
			}
			// A script may well detach twice, but a person has more likely mistyped.
			if o.Release || a.progress {
				switch _, err := a.lund.Volume(cmd.Context(), args[0]); {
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
	flags := newFlags(cmd)
	flags.BoolVar(&o.Force, "force", false, "go on if it is in use or cannot be flushed;\nwrites may be lost")
	flags.BoolVar(&o.Release, "release", false, "then free the LUN for other software")
	timeoutFlag(flags, &o.Timeout)
	return cmd
}

func (a *app) updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a volume while it is in use",
		Long: `Change a volume's portals, credentials, ride-out, persistence or labels under
I/O. What you leave out stays as it is. What you give replaces the old value
whole: all portals, all labels, all four CHAP values. An empty --label,
--extra-path or --chap-user clears them. --portal also drops the portals that
were discovered, unless you give --discover with it.`,
		Example: `  lunctl update db --portal 192.0.2.33 --portal 192.0.2.49
  lunctl update db --chap-user db --chap-secret-file /root/new.secret
  lunctl update db --ride-out forever --persistent=false --label ''`,
		Args: needs("the volume's name"),
	}
	var o client.UpdateOptions
	var persistent, discover bool
	flags := newFlags(cmd)
	flags.StringArrayVar(&o.Portals, "portal", nil, "`ADDRESS`[:PORT]; repeatable")
	flags.BoolVar(&discover, "discover", false, "add the portals the target lists;\nor =false")
	extraPathFlag(flags, &o.ExtraPaths)
	flags.BoolVar(&persistent, "persistent", false, "return after a reboot; or =false")
	rideOutFlag(flags, &o.RideOut)
	labelFlag(flags, &o.Labels)
	chap, discoveryCHAP := newCHAPFlags(flags, ""), newCHAPFlags(flags, "discovery-")
	timeoutFlag(flags, &o.Timeout)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if flags.Changed("persistent") {
			o.Persistent = &persistent
		}
		if flags.Changed("discover") {
			o.Discover = &discover
		}
		if o.CHAP, err = a.readCHAP(chap); err != nil {
			return err
		}
		if o.DiscoveryCHAP, err = a.readCHAP(discoveryCHAP); err != nil {
			return err
		}
		if reflect.DeepEqual(o, client.UpdateOptions{Timeout: o.Timeout}) {
			return errors.New("no flag says what to change")
		}
		return a.lund.Update(cmd.Context(), args[0], o)
	}
	return cmd
}

func (a *app) resizeCommand() *cobra.Command {
	var o client.ResizeOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "resize NAME",
		Short: "Follow a LUN that has grown, and print its size",
		Long: `Grow the LUN on the array first. This makes every path, the device and a mounted
filesystem follow, and prints the size in bytes. A volume never shrinks.`,
		Example: "  lunctl resize db",
		Args:    needs("the volume's name"),
		RunE: func(cmd *cobra.Command, args []string) error {
			size, err := a.lund.Resize(cmd.Context(), args[0], o)
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(sizeJSON{args[0], size})
			}
			return a.print(fmt.Sprintln(size))
		},
	}
	flags := newFlags(cmd)
	timeoutFlag(flags, &o.Timeout)
	jsonFlag(flags, &asJSON)
	return cmd
}

func (a *app) repairCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "repair [NAME]",
		Short: "Retry missing paths now",
		Long: `Make lund look at one volume, or at all, now rather than at its next try. It
does so by itself; this saves the wait. The command does not wait for results.`,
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
