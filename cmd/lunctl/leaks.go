package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) leaksCommand() *cobra.Command {
	var options client.LeakOptions
	var remove, asJSON bool
	cmd := &cobra.Command{
		Use:   "leaks [--remove ID...]",
		Short: "List or remove sessions, disks, maps and records that nothing uses",
		Long: `List the multipath maps, iSCSI disks, sessions and node records that belong to
no volume and that nothing has open, whoever made them.

--remove removes those that you name. A session takes its disks with it, and the
last disk its map. If one of them is in use, nothing is removed.`,
		Example: `  lunctl leaks
  lunctl leaks --remove session:3 session:4`,
		Args: func(_ *cobra.Command, args []string) error {
			if remove != (len(args) > 0) {
				return errors.New("--remove and the ids that lunctl leaks lists go together")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if remove {
				return a.lund.RemoveLeaks(cmd.Context(), args, options)
			}
			return a.listLeaks(cmd.Context(), options, asJSON)
		},
	}
	flags := newFlags(cmd)
	flags.BoolVar(&remove, "remove", false, "remove the leaks that are named")
	timeoutFlag(flags, &options.Timeout)
	jsonFlag(flags, &asJSON)
	cmd.MarkFlagsMutuallyExclusive("remove", "json")
	return cmd
}

func (a *app) listLeaks(ctx context.Context, options client.LeakOptions, asJSON bool) error {
	leaks, err := a.lund.Leaks(ctx, options)
	if err != nil {
		return err
	}
	rows := make([]leakJSON, len(leaks))
	var targets []string
	for i, leak := range leaks {
		rows[i], targets = leakJSON(leak), append(targets, leak.Target)
	}
	if asJSON {
		return a.printJSON(rows)
	}
	var groups []string
	for _, target := range volume.Unique(targets) {
		var cells [][]string
		var nodes string // their ids are too long for a column
		for _, leak := range leaks {
			switch {
			case leak.Target != target:
			case leak.Kind == string(volume.LeakedNode):
				nodes += "  " + clean(leak.ID) + "\n" + wrap("      ", leak.Detail, a.width)
			default:
				cells = append(cells, []string{"  " + leak.ID, cmp.Or(leak.Portal, leak.WWID), leak.Detail})
			}
		}
		text := clean(cmp.Or(target, "(no target)")) + "\n"
		if len(cells) > 0 {
			text += strings.Join(table(cells, math.MaxInt), "")
		}
		groups = append(groups, text+nodes)
	}
	return a.print(strings.Join(groups, "\n") + listed(len(leaks), "leak"))
}
