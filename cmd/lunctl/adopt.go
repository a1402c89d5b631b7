package main

import (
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
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "adopt NAME DEVICE",
		Short: "Take a disk that was attached by hand under lund's care",
		Long: `Make a volume of a multipath map or iSCSI disk that is already there, while it
is in use. DEVICE is its path, its name in lsblk, or its WWID. lund reads the
target, portals, LUN and credentials from its sessions, and repairs it from then
on. A detach logs out of those sessions, unless they have other disks.

The map's no_path_retry gives way to --ride-out, which is 120s by default.`,
		Example: `  lunctl adopt db /dev/mapper/mpatha --persistent --ride-out forever`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return fmt.Errorf("adopt takes two arguments, a name and the device, but got %d", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			name, existing := args[0], args[1]
			if strings.Contains(existing, "/") {
				existing, err = filepath.Abs(existing)
				if err != nil {
					return failure(client.Failed, "%v", err)
				}
			}
			device, err := a.lund.Adopt(cmd.Context(), name, existing, request.Adopt(r))
			if err != nil {
				return err
			}
			return a.printAttached(cmd.Context(), name, device, asJSON, func(client.Volume) {})
		},
	}
	r = optionFlags(cmd, option.Adopt)
	jsonFlag(cmd, &asJSON)
	return cmd
}
