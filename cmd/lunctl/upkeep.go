package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover {NAME... | --label KEY=VALUE | --all}",
		Short: "Mount a filesystem that has died again, and restart its services",
		Long: `A filesystem goes read-only or shuts down if an outage outlasts the ride-out.
Once the paths are back, this stops the units that require lund-volume@NAME,
unmounts the filesystem, checks it, mounts it again, and starts those units.
It does nothing to a filesystem that works.

lund does the same by itself for a volume that has --auto-recover.`,
		Example: "  lunctl recover db",
	}
	r := optionFlags(cmd, option.Recover)
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := chosen.require(cmd)
		if err != nil {
			return err
		}
		work := func(ctx context.Context, v *report) error {
			var recovered bool
			err := a.change(v, "nothing to recover", func(c *client.Client) (err error) {
				recovered, err = c.Recover(ctx, v.Name, client.MaintenanceOptions{Timeout: request.Timeout(r)})
				return err
			})
			if recovered { // the call's own check may have been the first to see it
				v.Changed, v.done = true, "recovered"
			}
			return err
		}
		return a.each(cmd.Context(), chosen, batch{work: work, needsAttached: true, alone: printDone})
	}
	return cmd
}

func (a *app) trimCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trim [NAME... | --label KEY=VALUE]",
		Short: "Return the free space of filesystems to the array",
		Long: `Discard the free space of the filesystems that lund has mounted, one volume at a
time, so that a thin-provisioned array gets it back. Without a name, this trims
every volume that can be trimmed. lund-trim.timer does that once a week.`,
		Example: "  lunctl trim db",
	}
	r := optionFlags(cmd, option.Trim)
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		work := func(ctx context.Context, v *report) error {
			var bytes uint64
			err := a.change(v, "", func(c *client.Client) (err error) {
				bytes, err = c.Trim(ctx, v.Name, client.MaintenanceOptions{Timeout: request.Timeout(r)})
				return err
			})
			v.Changed = v.Changed && (a.dryRun || bytes > 0)
			v.Trimmed, v.done = volume.IfGiven(err == nil && !a.dryRun, bytes), cmp.Or(formatSize(bytes), "nothing")+" trimmed"
			return err
		}
		return a.each(cmd.Context(), chosen, batch{work: work, needsAttached: true, oneAtATime: true, alone: printDone})
	}
	return cmd
}
