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
		Short: "Have lund manage a disk that was attached by hand",
		Long: `Make a volume of an existing multipath map or iSCSI disk, even while it is in
use. DEVICE is its path, its name in lsblk, or its WWID. lund reads the target,
portals, LUN and credentials from its sessions, and repairs it from then on.
A detach logs out of those sessions, unless they have other disks.

Do not adopt the disk that the host runs from. LVM and RAID on the disk are not
activated at boot once lund makes its sessions.

--ride-out replaces the map's no_path_retry. By default, I/O then fails after
120 s without a path.`,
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
