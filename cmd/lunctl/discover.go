package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
	"github.com/lund-storage/lund/dbus/request"
)

func (a *app) discoverCommand() *cobra.Command {
	var withLUNs bool
	var only string
	cmd := &cobra.Command{
		Use:   "discover PORTAL [--luns]",
		Short: "List the targets that a portal offers, and their LUNs",
		Long: `List the targets that a portal offers, each with its portals. Nothing is left on
this host.

--luns also logs in to each target and lists its disks: what they hold, who has
reserved them, and which volume has them here. It writes and activates nothing.
--chap-* is then for those logins, and --discovery-chap-* for the discovery, as
with attach. Without --luns, both are for the discovery.`,
		Example: `  lunctl discover 192.0.2.17 --luns
  lunctl discover '[2001:db8::17]:3260' --chap-user me --chap-secret-file -`,
		Args: needs("a portal"),
	}
	cmd.Flags().BoolVar(&withLUNs, "luns", false, "also list each target's LUNs")
	cmd.Flags().StringVar(&only, "target", "", "list only the target `IQN`")
	r := optionFlags(cmd, option.Discover)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if r.HasCHAP() && r.HasDiscoveryCHAP() && !withLUNs {
			return errors.New("--chap-* and --discovery-chap-* mean the same without --luns; give only one set")
		}
		err := r.ReadSecrets(a.readSecret)
		if err != nil {
			return err
		}
		discovery := *r
		if withLUNs {
			discovery.Spec.CHAP = volume.CHAP{} // a portal that needs none may break off a discovery that offers it
		}
		targets, err := a.lund.Discover(cmd.Context(), args[0], request.Discover(&discovery))
		if err != nil {
			return err
		}
		targets = slices.DeleteFunc(targets, func(t client.Target) bool { return only != "" && !volume.SameTarget(t.Name, only) })
		if only != "" && len(targets) == 0 {
			return failure(client.NoSuchTarget, "the portal does not list %q", only)
		}
		rows := newTargetsJSON(targets)
		if withLUNs {
			a.addLUNs(cmd.Context(), rows, args[0], request.LUNs(r))
		}
		return a.printTargets(rows)
	}
	return cmd
}

func (a *app) addLUNs(ctx context.Context, targets []targetJSON, asked string, options client.DiscoverOptions) {
	for i, t := range targets {
		luns, err := a.lund.LUNs(ctx, client.Target{Name: t.Target, Portals: preferring(asked, t.Portals)}, options)
		targets[i].LUNs, targets[i].Error = []lunJSON{}, a.errorJSON(err)
		for _, lun := range luns {
			targets[i].LUNs = append(targets[i].LUNs, lunJSON(lun))
		}
	}
}

// preferring puts the portal that has just answered first. If the target does not list it, as behind NAT, it comes last.
func preferring(asked string, portals []string) []string {
	portal, _ := volume.ParsePortal(asked) // lund has accepted it
	portals = portals[:min(len(portals), volume.MaxPaths-1)]
	if slices.Contains(portals, portal.String()) {
		return volume.Unique(slices.Concat([]string{portal.String()}, portals))
	}
	return slices.Concat(portals, []string{portal.String()})
}

// printTargets fails only if no target has told its LUNs, since a portal often lists some that are for other hosts.
func (a *app) printTargets(targets []targetJSON) (err error) {
	if a.json {
		err = a.printJSON(targets)
	} else {
		err = a.print(a.formatTargets(targets))
	}
	allFailed := len(targets) > 0 && !slices.ContainsFunc(targets, func(t targetJSON) bool { return t.Error == nil })
	if err == nil && allFailed {
		return failure(targets[0].Error.Kind, "%s", targets[0].Error.Message)
	}
	return err
}

// formatTargets gives each name a line, since it is long and must be copied whole.
func (a *app) formatTargets(targets []targetJSON) string {
	const indent = "    "
	var b strings.Builder
	for i, target := range targets {
		if target.LUNs != nil && i > 0 {
			b.WriteString("\n")
		}
		b.WriteString(clean(target.Target) + "\n")
		for _, portal := range target.Portals {
			b.WriteString(indent + clean(portal) + "\n")
		}
		switch {
		case target.Error != nil:
			b.WriteString(wrap(indent, fmt.Sprintf("%s: %s", target.Error.Kind, target.Error.Message), a.width))
		case len(target.LUNs) > 0:
			b.WriteString(a.formatLUNs(indent, target.LUNs))
		case target.LUNs != nil:
			b.WriteString(indent + "It offers no disk to this initiator.\n")
		}
	}
	return b.String() + listed(len(targets), "target")
}

func (a *app) formatLUNs(indent string, luns []lunJSON) string {
	rows := [][]string{{"LUN", "SIZE", "HOLDS", "WWID", "VENDOR AND MODEL"}}
	for _, lun := range luns {
		rows = append(rows, []string{fmt.Sprint(lun.LUN), formatSize(lun.Size), lun.Content, lun.WWID, strings.TrimSpace(lun.Vendor + " " + lun.Model)})
	}
	lines := table(rows, a.width-len(indent))
	text := indent + lines[0]
	for i, lun := range luns {
		text += indent + lines[i+1]
		for _, note := range [][2]string{{"is volume ", lun.Volume}, {"is reserved by ", lun.Holder}, {"cannot be read: ", lun.Problem}} {
			if note[1] != "" {
				text += wrap(indent+"     ", note[0]+note[1], a.width)
			}
		}
	}
	return text
}
