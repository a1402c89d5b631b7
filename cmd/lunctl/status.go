package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/dbus/client"
)

func (a *app) statusCommand() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "status [NAME... | --label KEY=VALUE]",
		Short: "Show the health and paths of some volumes, or of all",
		Long: `Show a volume with its paths, and with all that is stacked or mounted on it, by
lund or by anyone else. Without a name, show every volume in brief.

The exit status is 0 if all is well, and 3 if a volume is degraded, attaching or
detaching. It is 4 if one is down, fenced (taken by another host) or failed. It
is also 4 if a persistent volume is attaching and has no path, or if the named
volume is dormant (not attached since a reboot). With --json it is 0 whatever
the health.

With --check, lunctl is a monitoring plugin: it prints one line, and exits with
0 for OK, 1 for WARNING, 2 for CRITICAL, or 3 if it cannot tell. It then does
not start a lund that is stopped.`,
		Example: `  lunctl status db
  lunctl status db --json | jq -r .device
  lunctl status --check`,
	}
	cmd.Flags().BoolVar(&check, "check", false, "act as a plugin for Nagios or Icinga")
	chosen := selectionFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if check && a.json {
			return errors.New("--check and --json do not go together")
		}
		volumes, err := a.readSelected(cmd.Context(), chosen, !check)
		if check && err == nil && len(chosen.labels) > 0 && len(volumes) == 0 {
			err = failure(client.NotFound, "no volume has those labels")
		}
		named := len(chosen.names) > 0
		switch {
		case check:
			return a.printCheck(volumes, named, err)
		case err != nil:
			return err
		case !a.json:
			a.status = worst(volumes, named).exitStatus()
		}
		switch {
		case named:
			return a.printInFull(cmd.Context(), volumes)
		case a.json:
			return a.printJSON(newVolumesJSON(volumes))
		}
		return a.print(a.formatOverview(volumes, time.Now()))
	}
	return cmd
}

func (a *app) printInFull(ctx context.Context, volumes []client.Volume) error {
	var rows []statusJSON
	var texts []string
	for _, v := range volumes {
		stack := a.readStack(ctx, v)
		rows = append(rows, statusJSON{newVolumeJSON(v), newStackJSON(stack)})
		texts = append(texts, a.formatVolume(v, time.Now())+a.formatStack(stack))
	}
	switch {
	case !a.json:
		return a.print(strings.Join(texts, "\n"))
	case len(rows) == 1:
		return a.printJSON(rows[0])
	}
	return a.printJSON(rows)
}

// readVolumes returns those that are named, or else all.
func (a *app) readVolumes(ctx context.Context, names []string, mayStart bool) ([]client.Volume, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if !mayStart {
		if running, err := a.lund.Running(ctx); !running {
			return nil, cmp.Or(err, failure(client.Unavailable, "lund is not running"))
		}
	}
	if len(names) == 0 {
		return a.lund.Volumes(ctx)
	}
	volumes := make([]client.Volume, len(names))
	for i, name := range names {
		var err error
		volumes[i], err = a.lund.Volume(ctx, name)
		if err != nil {
			return nil, err
		}
	}
	return volumes, nil
}

func concernOf(v client.Volume) concern {
	switch {
	case v.Health == client.HealthFenced || v.Health == client.HealthFailed:
		return critical
	case v.State == client.StateAttaching && v.Persistent && v.PathsUp == 0: // it has not come back at boot
		return critical
	case v.State == client.StateDormant:
		return noConcern
	case v.State != client.StateAttached || v.Health == client.HealthDegraded:
		return warning
	case v.Health == client.HealthHealthy:
		return fine
	}
	return critical
}

func worst(volumes []client.Volume, named bool) concern {
	most := fine
	for _, v := range volumes {
		most = max(most, concernOf(v))
		if named && v.State == client.StateDormant {
			most = critical
		}
	}
	return most
}

const pluginUnknown = 3

// printCheck follows the Monitoring Plugins' convention.
func (a *app) printCheck(volumes []client.Volume, named bool, err error) error {
	const mostNamed = 5
	// In a plugin's output, a bar begins the performance data.
	line := func(word, text, figures string) error {
		a.status = map[string]int{"OK": 0, "WARNING": 1, "CRITICAL": 2, "UNKNOWN": pluginUnknown}[word]
		return a.print("LUND " + word + ": " + strings.ReplaceAll(clean(text), "|", "/") + figures + "\n")
	}
	kind := client.KindOf(err)
	if kind == client.NotFound || kind == client.Unavailable {
		return line("CRITICAL", err.Error(), "")
	}
	if err != nil {
		return line("UNKNOWN", err.Error(), "")
	}
	most, up, wanted := worst(volumes, named), 0, 0
	var summaries []string
	for _, v := range volumes {
		up += v.PathsUp
		wanted += v.PathsWanted
		amongWorst := most > fine && concernOf(v) == most
		if named || (amongWorst && len(summaries) < mostNamed) {
			summaries = append(summaries, v.Name+" is "+volumeSummary(v))
		}
	}
	if len(summaries) == 0 {
		summaries = []string{"no volume is in trouble"}
	}
	return line(map[concern]string{fine: "OK", warning: "WARNING", critical: "CRITICAL"}[most], strings.Join(summaries, "; "),
		fmt.Sprintf(" | volumes=%d paths_up=%d paths_wanted=%d", len(volumes), up, wanted))
}
