package main

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) watchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [NAME... | --label KEY=VALUE]",
		Short: "Show volumes, and then every change as it happens",
		Long: `Show every volume, or some, and then each change until interrupted. It carries
on through restarts of lund. With --json, each line is a whole volume, with
"event" (added, changed or removed) and "time".`,
		Example: `  lunctl watch
  lunctl watch db --json | jq -r .health`,
	}
	chosen := selectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.watch(cmd.Context(), chosen) }
	return cmd
}

func (a *app) watch(ctx context.Context, chosen *selection) error {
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
		case !chosen.includes(v):
		case a.json:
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
	width := math.MaxInt // a log keeps each change on one line
	if a.terminal {
		width = a.width
	}
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(wrap(time.Now().Format(time.TimeOnly)+" ", line, width))
	}
	return a.print(b.String())
}

// describeChange has a line for what a person would notice. The steps by which a path returns get none.
// before is zero for a volume not seen yet.
func describeChange(before, now client.Volume) []string {
	var lines []string
	pathsExplain := now.Health == client.HealthDegraded && now.PathsUp < now.PathsWanted
	mayBeReturning := now.Health == client.HealthDown || now.State != client.StateAttached
	switch hasChanged := before.State != now.State || before.Health != now.Health; {
	case pathsExplain && (hasChanged || before.PathsUp != now.PathsUp):
		lines = append(lines, fmt.Sprintf("%s: %s, %s, %s", now.Name, now.State, now.Health, pathsPhrase(now)))
	case hasChanged || (before.Reason != now.Reason && !pathsExplain && !mayBeReturning):
		lines = append(lines, now.Name+": "+volumeSummary(now))
	}
	if before.Size != 0 && now.Size != 0 && now.Size != before.Size {
		lines = append(lines, now.Name+": size is now "+formatSize(now.Size))
	}
	return slices.Concat(lines, describePaths(before, now), describeMounts(before, now))
}

func describePaths(before, now client.Volume) []string {
	var lines []string
	old := map[string]client.Path{}
	for _, path := range before.Paths {
		old[pathName(before, path)] = path
	}
	for _, path := range now.Paths {
		name := pathName(now, path)
		was := old[name]
		switch {
		case was.State != path.State:
			lines = append(lines, now.Name+":   "+name+" "+pathSummary(path))
		case was.SlowRoundTrip == 0 && path.SlowRoundTrip > 0:
			lines = append(lines, now.Name+":   "+name+" "+slowNote(path))
		case was.SlowRoundTrip > 0 && path.SlowRoundTrip == 0:
			lines = append(lines, now.Name+":   "+name+" no longer slow")
		}
		delete(old, name)
	}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		lines = append(lines, now.Name+":   "+name+" removed")
	}
	return lines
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
	summary := fmt.Sprintf("%s, %s, %s", v.State, v.Health, pathsPhrase(v))
	if v.Reason != "" {
		summary += ": " + reasonOf(v)
	}
	return summary
}
