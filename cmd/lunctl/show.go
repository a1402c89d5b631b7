package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the volumes",
		Long: `List the volumes. STATE is what lund is doing, HEALTH is how the volume is, and
PATHS is how many work of those wanted.`,
		Example: `  lunctl list
  lunctl list --json | jq -r '.[] | select(.health != "healthy") | .name'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), readTimeout)
			defer cancel()
			volumes, err := a.lund.Volumes(ctx)
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(newVolumesJSON(volumes))
			}
			return a.print(formatList(volumes, a.width))
		},
	}
	jsonFlag(cmd.Flags(), &asJSON)
	return cmd
}

func (a *app) statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status NAME",
		Short: "Show a volume, its mounts and its paths",
		Example: `  lunctl status db
  lunctl status db --json | jq -r .device`,
		Args: needs("the volume's name"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), readTimeout)
			defer cancel()
			v, err := a.lund.Volume(ctx, args[0])
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(newVolumeJSON(v))
			}
			return a.print(formatStatus(v, time.Now(), a.width))
		},
	}
	jsonFlag(cmd.Flags(), &asJSON)
	return cmd
}

func formatList(volumes []client.Volume, width int) string {
	if len(volumes) == 0 {
		return listed(0, "volume")
	}
	rows := [][]string{{"NAME", "STATE", "HEALTH", "PATHS", "SIZE", "TARGET"}}
	for _, v := range volumes {
		rows = append(rows, []string{v.Name, string(v.State), string(v.Health), pathCount(v), formatSize(v.Size), v.Target})
	}
	return strings.Join(table(rows, width), "") + listed(len(volumes), "volume")
}

func pathCount(v client.Volume) string { return fmt.Sprintf("%d/%d", v.PathsUp, v.PathsWanted) }

func formatStatus(v client.Volume, now time.Time, width int) string {
	var b strings.Builder
	field := func(name, value string) {
		if value != "" {
			b.WriteString(wrap(fmt.Sprintf("%10s: ", name), value, width))
		}
	}
	field("Name", v.Name)
	field("State", string(v.State))
	field("Health", string(v.Health))
	field("Reason", v.Reason)
	field("Device", v.Device)
	if v.Size > 0 {
		field("Size", fmt.Sprintf("%s (%d bytes)", formatSize(v.Size), v.Size))
	}
	field("WWID", v.WWID)
	field("Target", v.Target)
	field("LUN", fmt.Sprint(v.LUN))
	field("Portals", strings.Join(v.Portals, " "))
	field("Read-only", yesNo(v.ReadOnly))
	field("Exclusive", yesNo(v.Exclusive))
	field("Holder", v.Holder)
	field("Keys", strings.Join(v.Keys, " "))
	field("Persistent", yesNo(v.Persistent))
	field("Ride-out", fmt.Sprintf("%s (in force: %s)", v.RideOut, cmp.Or(v.RideOutInForce, "unknown")))
	for _, key := range slices.Sorted(maps.Keys(v.Labels)) {
		field("Label", key+"="+v.Labels[key])
	}
	for _, m := range v.Mounts {
		field("Mount", m.Directory+" "+mountSummary(m))
	}
	if v.AutoDetach {
		field("Detach", "when the last mount goes")
	}
	field("Paths", pathCount(v)+" up")
	if len(v.Paths) == 0 {
		return b.String()
	}

	rows := [][]string{{"PORTAL", "STATE", "DISK", "FOR", "INTERFACE"}}
	for _, path := range v.Paths {
		age := ""
		if !path.Since.IsZero() {
			age = formatSpan(now.Sub(path.Since))
		}
		rows = append(rows, []string{path.Portal, string(path.State), path.Disk, age, path.Interface})
	}
	lines := table(rows, width)
	b.WriteString("\n" + lines[0])
	for i, path := range v.Paths {
		b.WriteString(lines[i+1])
		for _, note := range pathNotes(v, path, now) {
			b.WriteString(wrap("    ", note, width))
		}
	}
	return b.String()
}

func pathNotes(v client.Volume, path client.Path, now time.Time) []string {
	var notes []string
	if other := otherTarget(v, path); other != "" {
		notes = append(notes, "target "+other)
	}
	if path.CurrentPortal != "" && path.CurrentPortal != path.Portal {
		notes = append(notes, "connected to "+path.CurrentPortal)
	}
	if path.LastError != "" {
		notes = append(notes, "last error: "+path.LastError)
	}
	if !path.NextTry.IsZero() {
		notes = append(notes, "next try in "+formatSpan(path.NextTry.Sub(now)))
	}
	return notes
}
