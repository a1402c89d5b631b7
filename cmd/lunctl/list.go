package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [NAME... | --label KEY=VALUE]",
		Short: "List the volumes",
		Long: `List the volumes. STATE is what lund is doing with the volume, and HEALTH says
whether it works. PATHS is the number of working paths, out of those wanted.`,
		Example: `  lunctl list
  lunctl list --json | jq -r '.[] | select(.health != "healthy") | .name'`,
	}
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		volumes, err := a.readSelected(cmd.Context(), chosen, true)
		switch {
		case err != nil:
			return err
		case a.json:
			return a.printJSON(newVolumesJSON(volumes))
		}
		return a.print(a.formatList(volumes))
	}
	return cmd
}

func (a *app) formatList(volumes []client.Volume) string {
	if len(volumes) == 0 {
		return listed(0, "volume")
	}
	rows := [][]string{{"NAME", "STATE", "HEALTH", "PATHS", "SIZE", "TARGET"}}
	for _, v := range volumes {
		rows = append(rows, []string{v.Name, string(v.State), string(v.Health), pathCount(v), formatSize(v.Size), v.Target})
	}
	const healthColumn = 2
	lines := paintedTable(rows, a.width, func(row, column int, cell string) string {
		if row == 0 || column != healthColumn {
			return cell
		}
		return a.paint(concernOf(volumes[row-1]), cell)
	})
	return strings.Join(lines, "") + listed(len(volumes), "volume")
}

func pathCount(v client.Volume) string { return fmt.Sprintf("%d/%d", v.PathsUp, v.PathsWanted) }
