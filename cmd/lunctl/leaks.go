package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) leaksCommand() *cobra.Command {
	var r *option.Request
	var remove bool
	cmd := &cobra.Command{
		Use:   "leaks [--remove ID...]",
		Short: "List or remove sessions, disks, maps and records that nothing uses",
		Long: `List the leaks: multipath maps, iSCSI disks, sessions and node records that
belong to no volume and that nothing has open, whoever made them. A leak may
still be wanted, for example by a virtual machine that is switched off.

--remove removes the leaks that you name, and prints their ids. Removing a
session removes its disks, and removing a map's last disk removes the map.
If any of them is in use, nothing is removed.`,
		Example: `  lunctl leaks
  lunctl leaks --remove session:3 session:4`,
		Args: func(_ *cobra.Command, args []string) error {
			if remove != (len(args) > 0) {
				return errors.New("--remove and the ids that lunctl leaks lists go together")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			options := client.LeakOptions{Timeout: request.Timeout(r)}
			if remove {
				return a.removeLeaks(cmd.Context(), args, options)
			}
			return a.listLeaks(cmd.Context(), options)
		},
	}
	r = optionFlags(cmd, option.Leaks)
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the leaks that are named")
	return cmd
}

func (a *app) removeLeaks(ctx context.Context, ids []string, options client.LeakOptions) error {
	var removed []string
	err := a.applyAndReport(func(c *client.Client) (err error) {
		removed, err = c.RemoveLeaks(ctx, ids, options)
		return err
	})
	if err != nil || a.json || a.dryRun {
		return err
	}
	for _, id := range ids {
		if !slices.Contains(removed, id) {
			a.sayf("there is no leak %s; give ids as lunctl leaks lists them", id)
		}
	}
	var b strings.Builder
	for _, id := range removed {
		b.WriteString(clean(id) + "\n")
	}
	return a.print(b.String())
}

func (a *app) listLeaks(ctx context.Context, options client.LeakOptions) error {
	leaks, err := a.lund.Leaks(ctx, options)
	if err != nil {
		return err
	}
	rows := make([]leakJSON, len(leaks))
	var targets []string
	for i, leak := range leaks {
		rows[i] = leakJSON(leak)
		targets = append(targets, leak.Target)
	}
	if a.json {
		return a.printJSON(rows)
	}
	var groups []string
	for _, target := range volume.Unique(targets) {
		its := slices.DeleteFunc(slices.Clone(leaks), func(leak client.Leak) bool { return leak.Target != target })
		groups = append(groups, clean(cmp.Or(target, "(no target)"))+"\n"+a.formatLeaks(its))
	}
	return a.print(strings.Join(groups, "\n") + listed(len(leaks), "leak"))
}

// formatLeaks has columns for disks and sessions only. The other ids are too long for one.
func (a *app) formatLeaks(leaks []client.Leak) string {
	var maps, nodes, middle string
	var rows [][]string
	for _, leak := range leaks {
		id := "  " + clean(leak.ID)
		switch volume.LeakKind(leak.Kind) {
		case volume.LeakedMap:
			maps += id + "\n" + wrap("      ", "WWID "+leak.WWID+", "+leak.Detail, a.width)
		case volume.LeakedNode:
			nodes += id + "\n" + wrap("      ", leak.Detail, a.width)
		default:
			rows = append(rows, []string{id, leak.Portal, leak.Detail})
		}
	}
	if len(rows) > 0 {
		middle = strings.Join(table(rows, math.MaxInt), "")
	}
	return maps + middle + nodes
}
