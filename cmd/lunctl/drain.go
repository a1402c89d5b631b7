package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain [PORTAL | --interface DEV]",
		Short: "Take paths out of use before work on a switch or a controller",
		Long: `Take the paths to a portal, or those through a network device, out of use for
every volume, and return once they carry no I/O. That lasts through restarts and
reboots until lunctl undrain. Drained paths do not make a volume degraded.

If a volume would be left without a working path, the command fails and changes
nothing. With no argument, the command lists what is drained.`,
		Example: `  lunctl drain 192.0.2.33
  lunctl drain --interface eth2`,
		Args: cobra.MaximumNArgs(1),
	}
	r := optionFlags(cmd, option.Drain)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if len(args) == 0 && r.Interface == "" {
			return a.listDrains(ctx)
		}
		d, err := drainOf(args, r)
		if err != nil {
			return err
		}
		before := a.countDrainedPaths(ctx)
		err = a.applyAndReport(func(c *client.Client) error {
			return c.Drain(ctx, d, client.MaintenanceOptions{Timeout: request.Timeout(r)})
		})
		// The drain also stands for the volumes to come, so this is no failure. It is more likely a typing mistake, though.
		if err == nil && !a.dryRun && a.countDrainedPaths(ctx) == before {
			a.sayf("the drain is saved, but no path in use goes that way; lunctl drain lists all")
		}
		return err
	}
	return cmd
}

func drainOf(args []string, r *option.Request) (client.Drain, error) {
	if (len(args) > 0) == (r.Interface != "") {
		return client.Drain{}, errors.New("give either a portal or --interface")
	}
	return client.Drain{Portal: strings.Join(args, ""), Interface: r.Interface}, nil
}

func (a *app) countDrainedPaths(ctx context.Context) (count int) {
	volumes, _ := a.readVolumes(ctx, nil, true) // it is only for a warning
	for _, v := range volumes {
		count += drainedPaths(v)
	}
	return count
}

func drainedPaths(v client.Volume) int {
	return len(slices.DeleteFunc(slices.Clone(v.Paths), func(p client.Path) bool { return p.State != client.PathDrained }))
}

func (a *app) listDrains(ctx context.Context) error {
	drains, err := a.lund.Drains(ctx)
	if err != nil {
		return err
	}
	var text string
	rows := make([]drainJSON, len(drains))
	for i, d := range drains {
		rows[i] = drainJSON(d)
		text += clean(d.Portal+d.Interface) + "\n"
	}
	if a.json {
		return a.printJSON(rows)
	}
	return a.print(text + listed(len(drains), "drain"))
}

func (a *app) undrainCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "undrain {PORTAL | --interface DEV | --all}",
		Short: "Put drained paths back in use",
		Long: `End a drain, and return once its paths work again. If one is not back within a
minute, the command fails, the volume is degraded, and lund keeps trying.`,
		Example: "  lunctl undrain 192.0.2.33",
		Args:    cobra.MaximumNArgs(1),
	}
	r := optionFlags(cmd, option.Drain)
	cmd.Flags().BoolVar(&all, "all", false, "end every drain")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		d, err := drainOf(args, r)
		drains := []client.Drain{d}
		switch {
		case all && (len(args) > 0 || r.Interface != ""):
			return errors.New("--all takes neither a portal nor --interface")
		case all:
			drains, err = a.lund.Drains(ctx)
		}
		if err != nil {
			return err
		}
		return a.applyAndReport(func(c *client.Client) (first error) {
			for _, d := range drains {
				first = cmp.Or(first, c.Undrain(ctx, d, client.MaintenanceOptions{Timeout: request.Timeout(r)}))
			}
			return first
		})
	}
	return cmd
}
