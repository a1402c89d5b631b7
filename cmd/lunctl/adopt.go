package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) adoptCommand() *cobra.Command {
	var r *option.Request
	var all bool
	cmd := &cobra.Command{
		Use:   "adopt {NAME DEVICE | --all}",
		Short: "Have lund manage a disk that was attached by hand",
		Long: `Make a volume of an existing multipath map or iSCSI disk, even while it is in
use. DEVICE is its path, its name in lsblk, or its WWID. lund reads the target,
portals, LUN and credentials from its sessions, and repairs it from then on.
A detach logs out of those sessions, unless they have other disks.

If the disk is in an active volume group, the volume gets --activate-lvm. Do not
adopt the disk that the host runs from.

--all adopts every iSCSI disk that is in use, as a persistent volume with the
name of its multipath map. It then lists what is left for you to do before the
next boot. With --dry-run it prints the same, and changes nothing.

--ride-out replaces the map's no_path_retry. Without that flag, the device keeps
the time for which it queues I/O now, or gets lund's default if that is longer.`,
		Example: `  lunctl adopt db /dev/mapper/mpatha --persistent --ride-out forever
  lunctl adopt --all --dry-run`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case all && len(args) > 0:
				return errors.New("adopt --all takes no arguments")
			case !all && len(args) != 2:
				return fmt.Errorf("adopt takes two arguments, a name and the device, but got %d", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if all {
				options := request.Adopt(r)
				options.Persistent = options.Persistent || !r.Has("persistent")
				return a.adoptAll(cmd.Context(), options)
			}
			name, existing := args[0], args[1]
			if strings.Contains(existing, "/") {
				existing, err = filepath.Abs(existing)
				if err != nil {
					return failure(client.Failed, "%v", err)
				}
			}
			var device string
			result, err := a.apply(func(c *client.Client) (err error) {
				device, err = c.Adopt(cmd.Context(), name, existing, request.Adopt(r))
				return err
			})
			if err != nil {
				return err
			}
			return a.printAttached(cmd.Context(), name, device, result, func(client.Volume) {})
		},
	}
	r = optionFlags(cmd, option.Adopt)
	cmd.Flags().BoolVar(&all, "all", false, "adopt every iSCSI disk in use")
	return cmd
}
