package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) watchCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "watch [NAME]",
		Short: "Show volumes, and then every change as it happens",
		Long: `Show every volume, or one, and then each change until interrupted. It carries on
through restarts of lund. With --json, each line is a whole volume, with "event"
(added, changed or removed) and "time".`,
		Example: `  lunctl watch
  lunctl watch db --json | jq -r .health`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.watch(cmd.Context(), strings.Join(args, ""), asJSON)
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

// watch follows the named volume, or all for "".
func (a *app) watch(ctx context.Context, name string, asJSON bool) error {
	shown := map[string]client.Volume{}
	synced := false
	for event := range a.lund.Watch(ctx) {
		var err error
		v := event.Volume
		switch {
		case event.Type == client.Lost && !synced:
			err = event.Err
		case event.Type == client.Lost:
			a.sayf("%v; waiting", event.Err)
		case event.Type == client.Synced:
			if synced {
				a.sayf("lund is back")
			}
			synced = true
		case name != "" && v.Name != name:
		case asJSON:
			err = a.printJSONLine(eventJSON{event.Type, timeJSON(time.Now()), newVolumeJSON(v)})
		case event.Type == client.Removed:
			delete(shown, v.Name)
			err = a.printStamped(v.Name + ": detached")
		default:
			err = a.printStamped(describeChange(shown[v.Name], v)...)
			shown[v.Name] = v
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printStamped(lines ...string) error {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(time.Now().Format(time.TimeOnly) + " " + clean(line) + "\n")
	}
	return a.print(b.String())
}

// describeChange has a line for what a person would notice; a new retry time gets none.
// before is zero for a volume not seen yet.
func describeChange(before, now client.Volume) []string {
	var lines []string
	if summary := volumeSummary(now); summary != volumeSummary(before) {
		lines = append(lines, now.Name+": "+summary)
	}
	if before.Size != 0 && now.Size != 0 && now.Size != before.Size {
		lines = append(lines, now.Name+": size is now "+formatSize(now.Size))
	}
	old := map[string]string{}
	for _, path := range before.Paths {
		old[pathName(before, path)] = pathSummary(path)
	}
	for _, path := range now.Paths {
		name, summary := pathName(now, path), pathSummary(path)
		if old[name] != summary {
			lines = append(lines, now.Name+":   "+name+" "+summary)
		}
		delete(old, name)
	}
	for _, path := range before.Paths {
		if name := pathName(before, path); old[name] != "" {
			lines = append(lines, now.Name+":   "+name+" removed")
		}
	}
	return append(lines, describeMounts(before, now)...)
}

func describeMounts(before, now client.Volume) []string {
	var lines []string
	old := map[string]string{}
	for _, m := range before.Mounts {
		old[m.Directory] = mountSummary(m)
	}
	for _, m := range now.Mounts {
		if summary := mountSummary(m); old[m.Directory] != summary {
			lines = append(lines, now.Name+":   "+m.Directory+" "+summary)
		}
		delete(old, m.Directory)
	}
	for _, m := range before.Mounts {
		if old[m.Directory] != "" {
			lines = append(lines, now.Name+":   "+m.Directory+" unmounted")
		}
	}
	return lines
}

func volumeSummary(v client.Volume) string {
	summary := fmt.Sprintf("%s, %s, %s paths", v.State, v.Health, pathCount(v))
	if v.Reason != "" {
		summary += ": " + v.Reason
	}
	return summary
}
